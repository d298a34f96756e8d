"""Reads what the compilers print."""

import re

_ERROR = re.compile(r"\berror\b|\bfatal\b|undefined reference|cannot find -l", re.I)
_NOISE = re.compile(r"^(\[\d+/\d+\] |FAILED: |ninja: |ptxas info|\s*\d+ bytes stack frame)|-DTORCH_EXTENSION_NAME=")
_FOLDERS = re.compile(r"(?<![\w.>)\]])/(?:[\w.+-]+/)+(?=[\w.+-]+\.(?:cu|cpp|cuh|h|hpp|o|so)\b)")
_FRAMES = re.compile(r"Function properties for (\S+)\n\s*(\d+) bytes stack frame, (\d+) bytes spill stores")
# Waits that ptxas adds around wgmma, and a setmaxnreg that it ignores. An added fence costs nothing.
_LOSSES = re.compile(r"(?:\(C75\d\d\)|Potential Performance Loss:) (?!warpgroup\.arrive)(.+)")
_MACHINE_FAULT = re.compile(
    r"No space left on device|Killed signal|Cannot allocate memory|Disk quota exceeded|cannot find -lcudart\b"
)


def first_errors(log: str, most: int = 6) -> str:
    """The first errors, each with the source line that the compiler quotes below it."""
    lines = [_FOLDERS.sub("", line)[:300] for line in log.splitlines() if line.strip() and not _NOISE.search(line)]
    errors = [index for index, line in enumerate(lines) if _ERROR.search(line)][:most]
    shown = sorted({index for error in errors for index in range(error, min(error + 3, len(lines)))})
    return "\n".join([lines[index] for index in shown] or lines[-15:])


def spill_bytes(log: str) -> dict[str, int]:
    return {name: int(stored) for name, _, stored in _FRAMES.findall(log)}


def speed_notes(log: str) -> tuple[str, ...]:
    """What ptxas knows to be slow, and no timing would explain."""
    in_memory = [
        f"{name} keeps {frame} bytes a thread in local memory, as an array with a run-time index does"
        for name, frame, spilled in _FRAMES.findall(log)
        if int(frame) and not int(spilled)
    ]
    losses = [re.sub(r" in around line \d+", "", loss) for loss in _LOSSES.findall(log)]  # Lines of the PTX.
    return tuple(dict.fromkeys(note[:400] for note in losses + in_memory))


def is_machine_fault(log: str) -> bool:
    return _MACHINE_FAULT.search(log) is not None
