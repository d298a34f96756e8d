"""The append-only run log: JSON Lines under `RUN/log/`, one file for each command that wrote to the run."""

import contextlib
import fcntl
import functools
import io
import json
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, NamedTuple, Self

import jsonlines
from pydantic import Field, TypeAdapter, ValidationError

from .base import FORMAT_VERSION
from .errors import InputError, Paused
from .problem import Problem, Qualification
from .references import References
from .search import (
    Candidate,
    Claim,
    Failure,
    Idea,
    Judged,
    Rechecked,
    Reply,
    Request,
    RequestFile,
    Search,
    SearchEnded,
    Started,
    Stopped,
)
from .verdict import Hardware

Record = (
    Started
    | Stopped
    | Hardware
    | Problem
    | Qualification
    | Search
    | SearchEnded
    | Request
    | RequestFile
    | Claim
    | Failure
    | Reply
    | Idea
    | Candidate
    | Judged
    | Rechecked
)
RECORD: TypeAdapter[Record] = TypeAdapter(Annotated[Record, Field(discriminator="kind")])


class RunLog:
    """The one writer of a run. A record is on disk when `append` returns."""

    def __init__(self, run: Path) -> None:
        self._folder = run / "log"
        self._file: io.FileIO | None = None
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            self._lock = io.FileIO(self._folder / "lock", "a")
        except OSError as error:
            raise InputError(f"cannot write a run to {run}: {error.strerror}") from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock.close()
            raise InputError(f"another kernelgrove is writing to {run}; wait for it, or choose another --out") from None

    def append(self, *records: Record) -> None:
        if self._lock.closed:
            raise ValueError("the run log is closed")
        lines = io.StringIO()
        # ASCII escapes keep even a lone surrogate from a model's reply.
        writer = jsonlines.Writer(lines, dumps=json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode)
        writer.write_all({"format": FORMAT_VERSION, **record.model_dump()} for record in records)
        try:
            self._write(lines.getvalue().encode("ascii"))
        except OSError as error:
            # The torn line stays the last of its file, where readers expect one.
            self._close_segment()
            raise Paused(
                f"cannot write to {self._folder}: {error.strerror}. Mend that, then run the same command again"
            ) from None

    def close(self) -> None:
        self._close_segment()
        self._lock.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _write(self, data: bytes) -> None:
        if self._file is None:
            number = max((int(path.stem) for path in _segments(self._folder)), default=0) + 1
            self._file = io.FileIO(self._folder / f"{number:06d}.jsonl", "x")
            folder = os.open(self._folder, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
        rest = memoryview(data)
        while rest:
            rest = rest[self._file.write(rest) :]
        os.fdatasync(self._file.fileno())

    def _close_segment(self) -> None:
        if self._file is not None:
            with contextlib.suppress(OSError):
                self._file.close()
            self._file = None


class Position(NamedTuple):
    """Where a record stands. The log only grows, so a reader can keep this instead of a large record."""

    segment: Path
    offset: int

    def read(self) -> Record:
        with self.segment.open("rb") as lines:
            lines.seek(self.offset)
            return _parse(lines.readline(), str(self.segment))


def is_run(folder: Path) -> bool:
    """For a folder that nobody has called a run, where a `log/` alone may be the user's own."""
    return os.path.isfile(folder / "log/000001.jsonl")


def read_run(run: Path) -> Iterator[Record]:
    """Every record in order. Safe during a run: a last line that is torn, or still being written, is passed over.

    So is a damaged line, with a warning to the `kernelgrove` logger.
    """
    return (record for _, record in _read_segments(run))


def locate_records(run: Path) -> Iterator[tuple[Position, Record]]:
    """As `read_run`, but each record comes after those that it refers to. One whose reference is lost is set aside."""
    references = References[tuple[Position, Record]]()
    for position, record in _read_segments(run):
        yield from references.admit(record, (position, record))
    warn_of_set_aside(run, references.set_aside)


def warn_of_set_aside(run: Path, count: int) -> None:
    if count:
        _warn_once(
            f"{run}: set aside {count} records that build on a line which the log has lost."
            " The command that made the run makes that line again, and they count once more"
        )


def _read_segments(run: Path) -> Iterator[tuple[Position, Record]]:
    if not (run / "log").is_dir():
        raise InputError(f"{run} is not a run: it has no log folder")
    for segment in _segments(run / "log"):
        try:
            yield from _read_segment(segment)
        except OSError as error:
            raise InputError(f"cannot read {segment}: {error.strerror}") from None


def _read_segment(segment: Path) -> Iterator[tuple[Position, Record]]:
    end = 0
    with segment.open("rb", buffering=1 << 20) as lines:
        for number, line in enumerate(lines, 1):
            start, end = end, end + len(line)
            if line.isspace():
                continue
            try:
                yield Position(segment, start), _parse(line, f"{segment}, line {number},")
            except DamagedLineError as damage:
                if not line.endswith(b"\n"):
                    break
                _warn_once(f"{damage}. It is set aside, and the rest is used")


class DamagedLineError(InputError):
    """A line of the log is no record."""


def _parse(line: bytes, place: str) -> Record:
    try:
        fields = json.loads(line)
    except (ValueError, RecursionError):
        raise DamagedLineError(f"{place} is damaged: it is not JSON") from None
    version = fields.pop("format", None) if isinstance(fields, dict) else None
    if not isinstance(version, int):
        raise DamagedLineError(f"{place} is damaged: it has no format version")
    if version > FORMAT_VERSION:
        raise InputError(f"{place} has format {version}, and this kernelgrove reads up to {FORMAT_VERSION}: upgrade it")
    try:
        return RECORD.validate_python(fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise DamagedLineError(f"{place} is damaged: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None


@functools.cache
def _warn_once(message: str) -> None:
    """A command reads its log several times."""
    logging.getLogger("kernelgrove").warning(message)


def _segments(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*.jsonl") if path.stem.isdigit())
