"""Find the text and labels of problems in a checkout, a folder, a file, a table, or a dataset here or on the Hub."""

import itertools
import os
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unittest import mock

from ...schemas import InputError, Problem
from ...schemas.graphs import is_graph_id
from ...schemas.runlog import is_run
from .definitions import as_code, credit, is_definition
from .tables import TABLE_SUFFIXES, TableRow, read_rows, read_text

STARTERS = Path(__file__).parent / "starters"
CODE_COLUMNS = ("code", "problem_code", "pytorch_code", "python_code", "problem")
NUMBER_COLUMNS = ("problem_id", "number", "task_id")
OUR_SUMMARY, OUR_CONFIG = "kernelgrove.json", "rl"
"""What marks a dataset that we exported, and its config that holds each verifiable problem."""
NO_PROBLEMS = "holds no problems"
_WRITTEN_BY_A_RUN = ("log", "batch", "dataset", "kernels", "libraries", "rl")
Warn = Callable[[str], None]


def to_stderr(message: str) -> None:
    print(f"kernelgrove: {message}", file=sys.stderr)


@dataclass(frozen=True)
class Found:
    """What may be a problem. Nothing has looked at its code yet."""

    place: str
    code: str
    name: str
    level: int | None
    number: int | None
    origin: str | None
    license: str | None = None
    folder: str | None = None
    graph: str | None = None
    entry_point: str | None = None
    is_row: bool = False
    is_definition: bool = False
    fault: str | None = None
    """Why a definition makes no problem."""


def find(source: str, warn: Warn, split: str | None = None) -> Iterator[Found]:
    path = Path(os.path.expanduser(source))
    if os.path.isfile(path / OUR_SUMMARY):
        return _our_dataset(path, warn, split)
    if not os.path.exists(path) and _could_be_hub_id(source):
        return _hub(source, warn, split)
    if split and (os.path.exists(path) or source in ("starters", "crfm")):
        raise InputError(f"{source} has no splits: --split chooses within an exported dataset or one on the Hub")
    # A user's own folder of that name wins, unless it is the run, as with `--out crfm`.
    if source in ("starters", "crfm") and (not os.path.exists(path) or is_run(path)):
        return find_starters(source)
    if os.path.isdir(path):
        return _folder(path, warn)
    if os.path.exists(path):
        return _file(path, warn)
    raise InputError(f"{source} does not exist. A source is a file, a folder, a Hub dataset id, `starters` or `crfm`")


def find_starters(name: str) -> Iterator[Found]:
    for path in sorted(STARTERS.glob("crfm/*.py" if name == "crfm" else "level*/*.py"), key=_natural):
        yield replace(_python_file(path, "kernelgrove"), folder=None)


def _could_be_hub_id(source: str) -> bool:
    """A mistyped path must not become a request."""
    shaped = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source)
    return bool(shaped) and not source.endswith((".py", *TABLE_SUFFIXES)) and not os.path.isdir(source.split("/")[0])


def _folder(folder: Path, warn: Warn) -> Iterator[Found]:
    # A checkout also holds examples and old copies of its problems, which nobody means.
    levels = [path for pattern in ("KernelBench/level*", "level*") for path in folder.glob(pattern) if _level_of(path)]
    is_checkout = any(level.parent.name == "KernelBench" or folder.resolve().name == "KernelBench" for level in levels)
    files = [file for root in (levels if is_checkout else [folder]) for file in _walk(root)]
    notes: list[str] = []
    has_definitions = False
    for path in sorted(files, key=_natural):
        try:
            for found in _file(path, notes.append):
                has_definitions |= found.is_definition
                if found.is_definition or re.search(r"\bget_inputs\b|\bclass Model\b", found.code):
                    yield found
        except InputError as error:
            notes.append(f"skipped: {error}")
    for note in notes:
        if not (has_definitions and NO_PROBLEMS in note):  # Beside definitions lie their workloads and solutions.
            warn(note)


def _walk(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        not_meant = ("__MACOSX", "site-packages", *(_WRITTEN_BY_A_RUN if is_run(Path(parent)) else ()))
        folders[:] = [name for name in folders if name[0] != "." and name not in not_meant]
        for path in (Path(parent, name) for name in names if name[0] != "."):
            if path.suffix.lower() in (".py", *TABLE_SUFFIXES):
                yield path


def _file(path: Path, warn: Warn) -> Iterator[Found]:
    resolved = path.resolve()
    is_table = path.suffix.lower() in TABLE_SUFFIXES
    named = resolved.parts[-3:] if is_table else resolved.parts[-3:-2] if _level_of(resolved.parent) else ()
    origin = "KernelBench" if any("kernelbench" in part.lower() for part in named) else None
    if not is_table:
        yield _python_file(path, origin)
        return
    rows = read_rows(path)
    first = list(itertools.islice(rows, 1))
    if first and is_definition(first[0].fields) and path.suffix.lower() == ".json":
        yield from (_definition(path, row.fields or {}) for row in (*first, *rows))
    else:
        yield from _table(str(path), itertools.chain(first, rows), _level_in(path.stem), origin, warn)


def _definition(path: Path, fields: dict[str, Any]) -> Found:
    origin, licence = credit(path)
    found = Found(str(path), "", str(fields.get("name") or path.stem), None, None, origin, licence, is_definition=True)
    try:
        return replace(found, code=as_code(fields, path))
    except InputError as error:
        return replace(found, fault=str(error))


def _python_file(path: Path, origin: str | None) -> Found:
    level = _level_of(path.resolve().parent)
    parent = path.resolve().parent
    # Its code may read what lies beside it, but not a whole home folder.
    folder = None if Path.home().resolve().is_relative_to(parent) or not path.is_file() else str(parent)
    return Found(str(path), read_text(path), path.stem, level, _number_in(path.stem), origin, folder=folder)


def _our_dataset(folder: Path, warn: Warn, split: str | None) -> Iterator[Found]:
    shards = sorted(folder.glob(f"{OUR_CONFIG}/*.parquet"))
    splits = {shard: shard.name.partition("-")[0] for shard in shards}
    _require_split(str(folder), split, set(splits.values()))
    for shard in shards:
        if split in (None, splits[shard]):
            yield from _table(str(shard), read_rows(shard), None, None, warn)


def _require_split(source: str, split: str | None, splits: Collection[str]) -> None:
    if split is not None and split not in splits:
        raise InputError(
            f"{source} has no problem in a split {split!r} (it has: {', '.join(sorted(splits)) or 'none'})"
        )


def _hub(dataset_id: str, warn: Warn, split: str | None) -> Iterator[Found]:
    import datasets

    origin = "KernelBench" if dataset_id.lower() == "scalingintelligence/kernelbench" else dataset_id
    try:
        # Ask no host but the Hub itself: neither its dataset viewer nor its download counter, which mirrors lack.
        with mock.patch.multiple(
            datasets.config, create=True, USE_PARQUET_EXPORT=False, HF_UPDATE_DOWNLOAD_COUNTS=False
        ):
            is_ours = {OUR_CONFIG, "attempts"} <= set(datasets.get_dataset_config_names(dataset_id))
            splits = datasets.load_dataset(dataset_id, OUR_CONFIG if is_ours else None)
    except Exception as error:  # datasets passes on whatever its HTTP client and its readers raise
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(f"{dataset_id} is no file or folder here, and the Hub did not serve it: {cause}") from None
    _require_split(dataset_id, split, set(map(str, splits)))
    for name in [split] if split else splits:
        place = f"{dataset_id}, split {name}"
        rows = (TableRow(f"{place}, row {number}", fields) for number, fields in enumerate(splits[name], 1))
        yield from _table(place, rows, _level_in(str(name)), None if is_ours else origin, warn)


def _table(place: str, rows: Iterable[TableRow], level: int | None, origin: str | None, warn: Warn) -> Iterator[Found]:
    faults, any_code = [], False
    for row in rows:
        fields = {str(key).strip().lower(): value for key, value in (row.fields or {}).items() if value is not None}
        code = next((fields[column] for column in CODE_COLUMNS if column in fields), None)
        if not isinstance(code, str):
            columns = ", ".join(fields) or "nothing"
            faults.append(f"{row.place}: {row.error or f'it has no text under `code` (it has {columns})'}")
            continue
        any_code = True
        yield _found(row.place, code, fields, level, origin)
    if not any_code:
        raise InputError(f"{place} {NO_PROBLEMS}" + (f": {faults[0].removeprefix(place + ', ')}" if faults else ""))
    for fault in faults:
        warn(f"skipped {fault}")


def _found(place: str, code: str, fields: dict[str, Any], level: int | None, origin: str | None) -> Found:
    def text(*columns: str) -> str | None:
        values = (fields.get(column, "") for column in columns)
        texts = (", ".join(map(str, value)) if isinstance(value, list) else str(value).strip() for value in values)
        return next(filter(None, texts), None)

    name = (text("name", "problem_name", "module_name") or "").removesuffix(".py")
    numbers = (_whole(fields.get(column)) for column in NUMBER_COLUMNS)
    stated, origin = _whole(fields.get("level")), text("origin", "repo_name") or origin
    # A graph is believed only beside the id of this very code, which an edit would have changed.
    graph = next(filter(is_graph_id, map(fields.get, ("graph", "family"))), None)
    is_current = graph and Problem.from_code(code).id in (fields.get("id"), fields.get("problem_id"))
    return Found(
        place,
        code,
        name,
        level=level if stated is None else stated,
        number=next((number for number in numbers if number is not None), _number_in(name)),
        origin=origin,
        license=text("license", "licence", "licenses", "problem_license"),
        graph=graph if is_current else None,
        entry_point=text("entry_point"),
        is_row=True,
    )


def _whole(value: object) -> int | None:
    """3, 3.0, "3" and "level_3" are all 3."""
    match = re.fullmatch(r"(?:level[ _-]?|l)?([0-9]{1,12})(?:\.0*)?", str(value).strip().lower())
    return int(match[1]) if match else None


def _level_of(folder: Path) -> int | None:
    return _whole(folder.name) if folder.name.lower().startswith("level") else None


def _level_in(name: str) -> int | None:
    match = re.search(r"level[_-]?([0-9]{1,6})", name.lower())
    return int(match[1]) if match else None


def _number_in(name: str) -> int | None:
    match = re.match(r"([0-9]{1,12})(?:[_ -]|$)", name)
    return int(match[1]) if match else None


def _natural(path: Path) -> list[str]:
    return [piece.zfill(20) if piece.isdigit() else piece for piece in re.split(r"([0-9]+)", str(path))]
