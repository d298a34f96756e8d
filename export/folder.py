"""Writes an output folder, replacing only files that we wrote and the user has not changed.

A hidden manifest holds the digest of each file that we wrote. Any other file is the user's, and stays where it is.
"""

import contextlib
import fcntl
import hashlib
import itertools
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePosixPath

from pydantic import TypeAdapter

from ..schemas import InputError

MANIFEST = ".kernelgrove-files.json"
NEWER = "newer"
"""Holds our version of each file whose place the user's has taken."""
_STAGING = ".partial"
_MOST_NAMED = 5

Digests = dict[str, list[str]]
"""By relative path: how the SHA-256 of our version begins. None is listed for a file whose content is unknown."""
_DIGESTS = TypeAdapter(Digests)


def check_folder(out: Path, marker: str) -> None:
    """`marker` is the file by which an earlier export of the same kind is known."""
    if out.is_file() or (any(out.glob("[!.]*")) and not (out / marker).is_file()):
        raise InputError(f"{out} is neither an empty folder nor an earlier export; move it, or choose another --out")


class OutputFolder:
    """Write into `staging`, then `publish`. Until then the folder is untouched, so a failure leaves it whole."""

    def __init__(self, out: Path, marker: str, infer: Callable[[Path], Digests]) -> None:
        """`infer` says what we wrote into a folder that has no manifest, as those of release 0.1 have none."""
        self.out, self.staging, self._marker = out, out / _STAGING, marker
        try:
            written = _DIGESTS.validate_json((out / MANIFEST).read_bytes())
        except (FileNotFoundError, ValueError):
            written = infer(out) if (out / marker).is_file() else {}
        self._written = {name: digests for name, digests in written.items() if _is_inside(name)}

    def is_theirs(self, name: str) -> bool:
        """Whether something of the user's stands at this path."""
        path = self.out / name
        if path.is_symlink() or any((self.out / above).is_file() for above in PurePosixPath(name).parents):
            return True
        if not path.exists():
            return False
        if not path.is_file() or name not in self._written:
            return True
        return bool(self._written[name]) and not digest(path).startswith(tuple(self._written[name]))

    def changed_under(self, folder: str) -> bool:
        return any(name.startswith(f"{folder}/") and self.is_theirs(name) for name in self._written)

    def publish(self, hold: Iterable[str] = ()) -> list[str]:
        """Returns what the user should be told. The folders in `hold` stay as they are, unchanged files and all."""
        held = tuple(f"{folder}/" for folder in hold)
        moves: dict[str, Path] = {}
        current: Digests = {}
        kept = [folder for folder in held if (self.out / folder).is_dir()]
        for path in sorted(path for path in self.staging.rglob("*") if path.is_file()):
            name, new = path.relative_to(self.staging).as_posix(), digest(path)
            if not name.startswith(held) and (self.out / name).is_file() and digest(self.out / name) == new:
                current[name] = [new]
                continue
            while name.startswith(held) or self.is_theirs(name):
                kept += [] if name.startswith(held) else [name]
                name = f"{NEWER}/{name}"
                if (self.out / NEWER).is_file():
                    raise InputError(f"{self.out / NEWER} is in the way: move it, and run the command again")
            moves[name], current[name] = path, [new]

        left = [name for name in self._written if name not in current and os.path.lexists(self.out / name)]
        spared = {name: self._written[name] for name in left if name.startswith(held) or self.is_theirs(name)}
        kept += [name for name in spared if not name.startswith(held)]
        stale = [name for name in left if name not in spared]
        notes = self._back_up([name for name in (*moves, *stale) if self._written.get(name) == []])

        # Should we die half way, both versions of each file are known to be ours.
        self._record(self._written | {name: self._written.get(name, []) + new for name, new in current.items()})
        # The marker makes the folder ours, and a README names other files, so they go first and last.
        for name in sorted(moves, key=lambda name: (name != self._marker, name == "README.md")):
            (self.out / name).parent.mkdir(parents=True, exist_ok=True)
            moves[name].replace(self.out / name)
        for name in stale:
            self._remove(name)
        self._record(current | spared)
        if kept:
            where = f"; ours are in {self.out / NEWER}" if any(name.startswith(f"{NEWER}/") for name in current) else ""
            notes.append(f"Kept your own {_listed(kept)} in {self.out}{where}. Delete yours to have them replaced")
        return notes

    def _back_up(self, names: list[str]) -> list[str]:
        names = [name for name in names if (self.out / name).is_file()]
        if not names:
            return []
        choices = (self.out / f"previous{f'-{number}' * (number > 1)}" for number in itertools.count(1))
        backup = next(path for path in choices if not os.path.lexists(path))
        for name in names:
            (backup / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(self.out / name, backup / name)
        return [f"{self.out} had no record of whether you changed {_listed(names)}, so copies are in {backup}"]

    def _record(self, digests: Digests) -> None:
        (self.staging / MANIFEST).write_bytes(_DIGESTS.dump_json(dict(sorted(digests.items())), indent=1))
        (self.staging / MANIFEST).replace(self.out / MANIFEST)

    def _remove(self, name: str) -> None:
        path = self.out / name
        path.unlink()
        for compiled in path.parent.glob(f"__pycache__/{path.stem}.*.pyc"):
            compiled.unlink()
        for folder in (path.parent / "__pycache__", *(self.out / above for above in PurePosixPath(name).parents[:-1])):
            with contextlib.suppress(OSError):  # It is not empty.
                folder.rmdir()


@contextlib.contextmanager
def output_folder(out: Path, marker: str, infer: Callable[[Path], Digests]) -> Iterator[OutputFolder]:
    check_folder(out, marker)
    out.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as cleanup:
        lock = os.open(out, os.O_RDONLY)
        cleanup.callback(os.close, lock)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another kernelgrove is exporting to {out}; wait, or choose another --out") from None
        folder = OutputFolder(out, marker, infer)
        shutil.rmtree(folder.staging, ignore_errors=True)
        folder.staging.mkdir()
        cleanup.callback(shutil.rmtree, folder.staging, ignore_errors=True)
        yield folder


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _is_inside(name: str) -> bool:
    """A folder from elsewhere must not get a file outside it deleted."""
    return not name.startswith("/") and ".." not in PurePosixPath(name).parts


def _listed(names: list[str]) -> str:
    names = sorted(set(names))
    return ", ".join(names[:_MOST_NAMED]) + f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
