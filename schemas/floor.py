"""The least time that a problem's memory traffic takes: the one definition, for prompts and for searches."""

from .problem import Qualification
from .verdict import Hardware, Timing

READING_OVER_COPYING = 1.2
"""At most. It stands in where a run did not measure reading."""


def moved_bytes(facts: Qualification) -> int:
    return (facts.floor_bytes or 0) - facts.unread_bytes


def floor_ms(facts: Qualification, hardware: Hardware) -> float | None:
    """At the usual sizes. A GPU is timed with a cold L2 cache, so reads come from memory, but writes may end in L2."""
    read = moved_bytes(facts) - facts.output_bytes
    written = max(0, facts.output_bytes - (hardware.l2_bytes or 0))
    one_way_gb_s = max(hardware.bandwidth_gb_s, hardware.read_gb_s or READING_OVER_COPYING * hardware.bandwidth_gb_s)
    return (2 * min(read, written) / hardware.bandwidth_gb_s + abs(read - written) / one_way_gb_s) / 1e6 or None


def usual_ms(facts: Qualification, timing: Timing) -> float | None:
    """A kernel's time at the sizes that the floor and the FLOPs are counted for."""
    if not timing.by_size:
        return timing.candidate_ms
    usual = {name: each.usual for name, each in facts.varying.items()}
    return next((one.candidate_ms for one in timing.by_size if one.sizes == usual), None)
