"""Reads what the compilers print."""

import re

_ERROR = re.compile(r"\berror\b|\bfatal\b|undefined reference|cannot find -l", re.I)
_NOISE = re.compile(r"^(\[\d+/\d+\] |FAILED: |ninja: |ptxas info|\s*\d+ bytes stack frame)|-DTORCH_EXTENSION_NAME=")
_FOLDERS = re.compile(r"(?<![\w.>)\]])/(?:[\w.+-]+/)+(?=[\w.+-]+\.(?:cu|cpp|cuh|h|hpp|o|so)\b)")
_SPILLS = re.compile(r"Function properties for (\S+)\n\s*\d+ bytes stack frame, (\d+) bytes spill stores")
_MACHINE_FAULT = re.compile(r"No space left on device|Killed signal|Cannot allocate memory|Disk quota exceeded")


def first_errors(log: str, most: int = 6) -> str:
    """The first errors, each with the source line that the compiler quotes below it."""
    lines = [_FOLDERS.sub("", line)[:300] for line in log.splitlines() if line.strip() and not _NOISE.search(line)]
    errors = [index for index, line in enumerate(lines) if _ERROR.search(line)][:most]
    shown = sorted({index for error in errors for index in range(error, min(error + 3, len(lines)))})
    return "\n".join([lines[index] for index in shown] or lines[-15:])


def spill_bytes(log: str) -> dict[str, int]:
    return {name: int(stored) for name, stored in _SPILLS.findall(log)}


def is_machine_fault(log: str) -> bool:
    return _MACHINE_FAULT.search(log) is not None
