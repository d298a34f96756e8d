"""Which of a draft's sizes vary. Each range ends at the size that was drawn, so verifying costs little more for it."""

from ....schemas.varying import SizeRange
from .draft import Draft, Value
from .probe import Probe
from .render import sizes_of_the_model
from .sizes import BATCH

SEQUENCE = "seq_len"
LEAST_SHARED_BATCH = 8
"""For a problem that mixes its samples, as a batch norm does. With fewer, its output is mostly noise."""


def ranges_for(draft: Draft, result: Value, probe: Probe) -> dict[str, SizeRange]:
    """The batch and the sequence, unless the model is built for one size or makes no sense at others."""
    fixed, ranges = sizes_of_the_model(draft, result), {}
    if BATCH not in fixed:
        high = int(draft.full[BATCH])
        takes_one = draft.least_batch <= 2 and probe.works_at({BATCH: 1})
        low = 1 if takes_one else max(draft.least_batch, LEAST_SHARED_BATCH)
        if 2 * low <= high:
            ranges[BATCH] = SizeRange(low, high, min(high, max(low, 2, high // 2) | draft.odd))
    if SEQUENCE in draft.full and SEQUENCE not in fixed:
        low = 2 if any(one.name == "mask" for one in draft.inputs) else 1  # Half of a sequence may be padding.
        least_batch = {BATCH: 1} if BATCH in ranges and ranges[BATCH].low == 1 else {}
        if all(map(probe.works_at, [{SEQUENCE: low, **least_batch}, {SEQUENCE: 3}, {SEQUENCE: 23}])):
            high = int(draft.full[SEQUENCE])
            ranges[SEQUENCE] = SizeRange(low, high, high)
    return ranges
