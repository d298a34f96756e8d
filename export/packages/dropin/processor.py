"""The instructions that a CPU has. A package records those of its builder, and checks this machine's."""

import re
from pathlib import Path

_X86_INSTRUCTIONS = re.compile(
    r"s?sse|pni|avx|amx|apx|fma|f16c|bmi|abm|adx|v?aes|sha|sm[34]|gfni|v?pclmul|popcnt|movbe|movdir|cx16|xop|tbm"
)
"""The other flags, such as those of a hypervisor, mean nothing to a compiler."""


def instruction_sets(cpu_flags: str) -> list[str]:
    """From the line of /proc/cpuinfo that lists them, which an Arm processor calls "Features"."""
    label, _, flags = cpu_flags.partition(":")
    return sorted({flag for flag in flags.split() if label.startswith("Features") or _X86_INSTRUCTIONS.match(flag)})


def own_instruction_sets() -> list[str]:
    info = Path("/proc/cpuinfo")
    found = re.search(r"^(flags|Features)\s*:.*", info.read_text() if info.exists() else "", re.MULTILINE)
    return instruction_sets(found[0]) if found else []
