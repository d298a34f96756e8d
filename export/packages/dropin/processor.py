"""The instructions that this machine's CPU has. Packaging records them, and a package checks them."""

import re
from pathlib import Path

_X86_INSTRUCTIONS = re.compile(
    r"s?sse|pni|avx|amx|apx|fma|f16c|bmi|abm|adx|v?aes|sha|sm[34]|gfni|v?pclmul|popcnt|movbe|movdir|cx16|xop|tbm"
)
"""The other flags, such as those of a hypervisor, mean nothing to a compiler."""


def cpu_model() -> str | None:
    return _field("model name")


def instruction_sets() -> list[str]:
    x86 = filter(_X86_INSTRUCTIONS.match, (_field("flags") or "").split())
    return sorted([*x86, *(_field("Features") or "").split()])


def _field(name: str) -> str | None:
    info = Path("/proc/cpuinfo")
    found = re.search(rf"^{name}\s*:(.*)", info.read_text() if info.exists() else "", re.MULTILINE)
    return found[1].strip() if found else None
