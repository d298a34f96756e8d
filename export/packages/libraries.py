"""The libraries that a run built for a winner."""

import struct
from pathlib import Path

from ..attempts import Attempt

_ELF_HEADER = struct.Struct("<4s36xQ10xHH2x")
"""Of a 64-bit file: the magic number, and the place, entry size and length of the section table."""


def built_libraries(winner: Attempt) -> dict[str, Path]:
    """A run may have been copied without them, or in part. A log from elsewhere gets no file from outside its run."""
    run = winner.final.run
    paths = {library.sources_id: (run / library.file).resolve() for library in winner.final.libraries}
    return {key: path for key, path in paths.items() if key.isalnum() and path.is_relative_to(run) and _is_whole(path)}


def _is_whole(path: Path) -> bool:
    """Linkers put the section table last. Loading a library that was cut short kills the process."""
    if not path.is_file() or (size := path.stat().st_size) < _ELF_HEADER.size:
        return False
    with path.open("rb") as file:
        magic, start, entry_size, entries = _ELF_HEADER.unpack(file.read(_ELF_HEADER.size))
    return bool(magic == b"\x7fELF" and 0 < start + entry_size * entries <= size)
