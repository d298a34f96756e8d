"""Read the files that people bring: text as any editor saved it, and tables as JSON Lines, JSON, CSV or parquet."""

import contextlib
import csv
import io
import itertools
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

import charset_normalizer

from ...schemas import InputError

TABLE_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")
MAX_WHOLE_BYTES = 256 * 2**20
"""Of a file that must be held at once. JSON Lines, CSV and parquet are streamed, so they have no limit."""
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # UTF-16 has its byte-order mark; guessing it would misread some UTF-8.
_SAMPLE_BYTES = 16 * 2**20


@dataclass(frozen=True)
class TableRow:
    """One row of a table: its fields, or why it has none."""

    place: str
    fields: dict[str, Any] | None = None
    error: str | None = None


def read_text(path: Path | str) -> str:
    """The file's text with plain newlines, whichever of UTF-8, UTF-16 or Windows-1252 it was saved in."""
    path = Path(path)
    with _open_text(path) as file:
        if path.stat().st_size > MAX_WHOLE_BYTES:
            raise InputError(f"{path} is larger than {MAX_WHOLE_BYTES >> 20} MiB; JSON Lines, CSV and parquet may be")
        text = file.read()
    if "\0" in text:
        raise InputError(f"{path} is not a text file; save it as UTF-8")
    return text


def read_rows(path: Path | str) -> Iterator[TableRow]:
    """Each row in turn. A bad row carries its error; only a file that cannot be read at all raises `InputError`."""
    path = Path(path)
    if path.suffix.lower() == ".parquet":
        return _parquet_rows(path)
    if path.suffix.lower() in (".csv", ".tsv"):
        return _csv_rows(path)
    return _json_rows(path) if path.suffix.lower() == ".json" or _is_one_document(path) else _line_rows(path)


@contextlib.contextmanager
def _open_text(path: Path) -> Iterator[TextIO]:
    try:
        with path.open("rb") as file:
            sample = file.read(_SAMPLE_BYTES)
            if len(sample) < _SAMPLE_BYTES:  # All of it, so a pipe need not be read twice.
                yield io.TextIOWrapper(io.BytesIO(sample), _encoding(sample))
            else:
                file.seek(0)
                yield io.TextIOWrapper(file, _encoding(sample[: sample.rfind(b"\n") & ~1]))  # whole characters
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except UnicodeError:
        raise InputError(f"{path} is not a text file in one encoding; save it as UTF-8") from None


def _encoding(sample: bytes) -> str:
    """The first of `_ENCODINGS` that fits. Code is not prose, so no reading is ranked or refused for looking odd."""
    fits = charset_normalizer.from_bytes(sample, cp_isolation=_ENCODINGS, threshold=100, preemptive_behaviour=False)
    encoding = min((fit.encoding for fit in fits), key=_ENCODINGS.index, default="utf_8")
    return "utf_8_sig" if encoding == "utf_8" else encoding


def _is_one_document(path: Path) -> bool:
    """An array, or an indented object, that was saved under a JSON Lines name."""
    with _open_text(path) as file:
        first = next((line.strip() for line in file if line.strip()), "")
    return first == "{" or (first.startswith("[") and first[1:].lstrip()[:1] in ("", "{"))


def _line_rows(path: Path) -> Iterator[TableRow]:
    with _open_text(path) as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            place = f"{path}, line {number}"
            try:
                yield _row(place, json.loads(line.lstrip("\ufeff")))
            except (ValueError, RecursionError) as error:
                yield TableRow(place, error=f"it is not JSON ({getattr(error, 'msg', error)})")


def _json_rows(path: Path) -> Iterator[TableRow]:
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


def _csv_rows(path: Path) -> Iterator[TableRow]:
    """The first row names the columns. Rows are numbered as a spreadsheet shows them."""
    csv.field_size_limit(MAX_WHOLE_BYTES)
    with _open_text(path) as file:
        first = next((line for line in file if line.strip()), "")
        # Only the header can tell the delimiter: the code below it is full of all three.
        table = csv.reader(itertools.chain([first], file), delimiter=max(",;\t", key=first.count), strict=True)
        number = 0
        try:
            columns = [name.strip() for name in next(table, [])]
            for number, cells in enumerate(table, 2):
                if any(cells[len(columns) :]):
                    yield TableRow(f"{path}, row {number}", error="it has more cells than the header; quote the code")
                elif fields := {name: cell for name, cell in zip(columns, cells, strict=False) if cell.strip()}:
                    yield TableRow(f"{path}, row {number}", dict.fromkeys(filter(None, columns)) | fields)
        except csv.Error as error:
            raise InputError(f"{path} is not CSV after row {max(number, 1)}: {error}") from None


def _parquet_rows(path: Path) -> Iterator[TableRow]:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as table:
            rows = (fields for batch in table.iter_batches(256) for fields in batch.to_pylist())
            for number, fields in enumerate(rows, 1):
                yield TableRow(f"{path}, row {number}", fields)
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(f"cannot read {path} as parquet: {error}") from None


def _row(place: str, value: object) -> TableRow:
    return TableRow(place, value) if isinstance(value, dict) else TableRow(place, error="it is not a JSON object")
