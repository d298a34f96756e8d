"""Read the files that people bring: text as any editor saved it, and tables as JSON Lines, JSON or parquet."""

import codecs
import io
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from ..schemas import InputError

TABLE_SUFFIXES = (".jsonl", ".ndjson", ".json", ".parquet")
MAX_WHOLE_BYTES = 256 * 2**20
"""Of a file that must be held at once. JSON Lines and parquet are streamed, so they have no limit."""


@dataclass(frozen=True)
class Row:
    """One row of a table: its fields, or why it has none."""

    place: str
    fields: dict[str, Any] | None = None
    error: str | None = None


def read_text(path: Path | str) -> str:
    """The file's text with plain newlines, whichever of UTF-8, UTF-16 or Windows-1252 it was saved in."""
    path = Path(path)
    with _open_text(path) as file:
        if path.stat().st_size > MAX_WHOLE_BYTES:
            raise InputError(f"{path} is larger than {MAX_WHOLE_BYTES >> 20} MiB; only JSON Lines and parquet may be")
        text = file.read()
    if "\0" in text:
        raise InputError(f"{path} is not a text file")
    return _mend_legacy_bytes(text)


def read_rows(path: Path | str) -> Iterator[Row]:
    """Each row in turn. A bad row carries its error; only a file that cannot be read at all raises `InputError`."""
    path = Path(path)
    if path.suffix.lower() == ".parquet":
        return _parquet_rows(path)
    return _json_rows(path) if path.suffix.lower() == ".json" or _is_one_document(path) else _line_rows(path)


def _open_text(path: Path) -> TextIO:
    try:
        file = path.open("rb")
        start = file.peek(4)[:4]
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return io.TextIOWrapper(file, "utf-16", "replace")
    for encoding, high_bytes in (("utf-16-le", start[1::2]), ("utf-16-be", start[::2])):
        if high_bytes == b"\0\0":
            return io.TextIOWrapper(file, encoding, "replace")
    return io.TextIOWrapper(file, "utf-8-sig", "surrogateescape")


def _mend_legacy_bytes(text: str) -> str:
    try:
        text.encode("utf-8")
    except UnicodeEncodeError:
        return text.encode("utf-8", "surrogateescape").decode("cp1252", "replace")
    return text


def _is_one_document(path: Path) -> bool:
    """An array, or an indented object, that was saved under a JSON Lines name."""
    with _open_text(path) as file:
        first = next((line.strip() for line in file if line.strip()), "")
    return first == "{" or (first.startswith("[") and first[1:].lstrip()[:1] in ("", "{"))


def _line_rows(path: Path) -> Iterator[Row]:
    with _open_text(path) as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            place = f"{path}, line {number}"
            try:
                yield _row(place, json.loads(_mend_legacy_bytes(line).lstrip("\ufeff")))
            except (ValueError, RecursionError) as error:
                yield Row(place, error=f"it is not JSON ({getattr(error, 'msg', error)})")


def _json_rows(path: Path) -> Iterator[Row]:
    """An array of rows, or objects one after another."""
    text, values, position = read_text(path), [], 0
    decoder = json.JSONDecoder()
    try:
        while (position := _skip_space(text, position)) < len(text):
            value, position = decoder.raw_decode(text, position)
            values.extend(value if isinstance(value, list) else [value])
    except (ValueError, RecursionError) as error:
        if values:  # JSON Lines under this name, with one bad line
            yield from _line_rows(path)
            return
        raise InputError(f"{path} is not JSON: {error}") from None
    for number, value in enumerate(values, 1):
        yield _row(f"{path}, row {number}", value)


def _skip_space(text: str, position: int) -> int:
    while position < len(text) and text[position].isspace():
        position += 1
    return position


def _parquet_rows(path: Path) -> Iterator[Row]:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as table:
            rows = (fields for batch in table.iter_batches(256) for fields in batch.to_pylist())
            for number, fields in enumerate(rows, 1):
                yield Row(f"{path}, row {number}", fields)
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(f"cannot read {path} as parquet: {error}") from None


def _row(place: str, value: object) -> Row:
    return Row(place, value) if isinstance(value, dict) else Row(place, error="it is not a JSON object")
