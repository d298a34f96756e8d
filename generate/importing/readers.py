"""Reads kernels that were made elsewhere: tables, KernelBench's runs/ folders, and our own datasets."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...schemas import InputError, Problem
from ...schemas.graphs import is_graph_id
from ...schemas.python_source import NOT_PYTHON, parse_python
from ...verify import extract_code
from ..problems import load_problems
from ..problems.tables import TABLE_SUFFIXES, read_rows, read_text

MAX_FILE_BYTES = 2**31
MAX_CODE_BYTES = 2**20
MAX_KERNELS = 100_000
MOST_COMPLAINTS = 50
NO_ANSWER = "(no answer)"
KERNELBENCH_FILE = re.compile(r"level_(\d+)_problem_(\d+)_sample_\d+_kernel\.py")


@dataclass(frozen=True)
class ImportedKernel:
    problem: Problem
    text: str
    credit: str
    """The model that wrote it, or else where it came from."""
    is_sample: bool = False
    """It is one of a model's independent answers, which all count: copies, and those with no code."""
    sample: int | None = None

    @property
    def code(self) -> str | None:
        """A Python file is taken as it is; anything else as a model's reply."""
        try:
            parse_python(self.text)
        except NOT_PYTHON:
            return extract_code(self.text)
        return self.text or None


def read_kernels(
    source: Path, columns: tuple[str, str], problems: Sequence[str], say: Callable[[str], None]
) -> dict[Problem, list[ImportedKernel]]:
    """By problem. A bad row is reported by its place and skipped; a source with no good one raises `InputError`."""
    found: dict[Problem, list[ImportedKernel]] = defaultdict(list)
    known: dict[str, Problem] = {}
    complaints: list[str] = []
    seen = Counter[tuple[str, str]]()
    for count, entry in enumerate(_entries(source, columns, problems, say), 1):
        if count > MAX_KERNELS:
            raise InputError(f"{source} holds more than {MAX_KERNELS:,} kernels: import it in parts")
        if isinstance(entry, str):
            complaints.append(entry)
        else:
            problem = known.setdefault(entry.problem.id, entry.problem)
            sample = seen[problem.id, entry.credit] if entry.is_sample and entry.sample is None else entry.sample
            seen[problem.id, entry.credit] += entry.is_sample
            found[problem].append(replace(entry, problem=problem, sample=sample))
    if not found:
        raise InputError(f"{source} holds no kernel to import" + "".join(f". {first}" for first in complaints[:1]))
    for complaint in complaints[:MOST_COMPLAINTS]:
        say(f"Skipped {complaint}")
    if len(complaints) > MOST_COMPLAINTS:
        say(f"Skipped {len(complaints) - MOST_COMPLAINTS} more")
    return found


def _entries(
    source: Path, columns: tuple[str, str], problems: Sequence[str], say: Callable[[str], None]
) -> Iterator[ImportedKernel | str]:
    if not source.exists():
        raise InputError(f"{source} does not exist")
    if source.is_file() and source.suffix == ".py" and not KERNELBENCH_FILE.fullmatch(source.name):
        raise InputError(f"{source} names no problem: use `kernelgrove verify PROBLEM {source}`, or `run --start`")
    everything = sorted(source.rglob("*")) if source.is_dir() else [source]
    if kernels := [path for path in everything if KERNELBENCH_FILE.fullmatch(path.name)]:
        yield from _kernelbench_files(kernels, problems, say)
        return
    tables = [path for path in everything if path.suffix.lower() in TABLE_SUFFIXES or path == source]
    # In a dataset of ours, the other configs only repeat the steps.
    tables = [path for path in tables if path.parent.name == "steps" and path.suffix == ".parquet"] or tables
    for path in tables:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than {MAX_FILE_BYTES >> 30} GiB: import it in parts")
    for path in tables:
        for row in read_rows(path):
            entry = row.error or _from_row(row.fields or {}, columns, path.stem)
            yield f"{row.place}: {entry}" if isinstance(entry, str) else entry


def _from_row(written: dict[str, Any], columns: tuple[str, str], credit: str) -> ImportedKernel | str:
    fields = {name.strip().lower(): value for name, value in written.items()} | written
    model = _label(fields, "model") or _label(fields, "model_name")
    sample = _label(fields, "sample") or _label(fields, "sample_id")
    is_sample = bool(model or sample)
    if is_sample and not str(fields.get(columns[1], "missing") or "").strip():
        fields[columns[1]] = NO_ANSWER  # To skip it would flatter the model.
    texts = []
    for column, option in zip(columns, ("--problem-column", "--kernel-column"), strict=True):
        if column not in fields:
            return f"it has no column {column!r}; name one of {', '.join(list(written)[:12])} with {option}"
        if not isinstance(text := fields[column], str) or not text.strip():
            return f"its {column!r} is not source code"
        if len(text) > MAX_CODE_BYTES:
            return f"its {column!r} is larger than {MAX_CODE_BYTES >> 20} MiB"
        texts.append(text.removeprefix("\ufeff").replace("\r\n", "\n").encode(errors="replace").decode())
    if "get_inputs" not in texts[0]:
        return f"its {columns[0]!r} is not the code of a problem, with Model and get_inputs"
    name = _label(fields, "problem_name") or _label(fields, "name")
    level = re.fullmatch(r"(?:level.?)?(\d{1,4})(?:\.0)?", _label(fields, "level") or "", re.IGNORECASE)
    problem = Problem.from_code(texts[0], level=int(level[1]) if level else None, origin=_label(fields, "origin"))
    author = fields["author"] if isinstance(fields.get("author"), dict) else {}
    labels = {"name": name or f"problem_{problem.id[:8]}", "license": _label(fields, "problem_license")}
    has_graph = is_graph_id(fields.get("family")) and fields.get("problem_id") == problem.id
    problem = problem.model_copy(update=labels | {"graph": fields["family"] if has_graph else None})
    number = re.fullmatch(r"(\d{1,9})(?:\.0)?", sample or "")
    credit = model or _label(author, "name") or credit
    return ImportedKernel(problem, texts[1], credit, is_sample, int(number[1]) if number else None)


def _label(fields: dict[str, Any], name: str) -> str | None:
    value = fields.get(name)
    return str(value).strip()[:200].encode(errors="replace").decode() if isinstance(value, str | int | float) else None


def _kernelbench_files(
    files: list[Path], sources: Sequence[str], say: Callable[[str], None]
) -> Iterator[ImportedKernel | str]:
    """Their names give only a level and a number, so the problems come from the checkout that holds them."""
    checkouts = [str(folder) for folder in files[0].resolve().parents[:3] if (folder / "KernelBench/level1").is_dir()]
    if not sources and not checkouts:
        raise InputError(f"{files[0].parent} is in no KernelBench checkout: say where its problems are with --problems")
    numbers = {path: tuple(map(int, re.findall(r"\d+", path.name)[:2])) for path in files}
    levels, ids = zip(*numbers.values(), strict=True)
    problems = {
        (each.level, each.number): each for each in load_problems(sources or checkouts[:1], levels, ids, None, say)
    }
    for path, (level, number) in numbers.items():
        if (level, number) not in problems:
            yield f"{path}: there is no problem {number} of level {level}"
        elif not path.is_file():
            yield f"{path}: it is a link to nothing, or not a file"
        elif path.stat().st_size > MAX_CODE_BYTES:
            yield f"{path}: it is larger than {MAX_CODE_BYTES >> 20} MiB"
        else:
            sample = int(re.findall(r"\d+", path.name)[2])
            try:
                yield ImportedKernel(problems[level, number], read_text(path), path.resolve().parent.name, True, sample)
            except InputError as error:
                yield str(error)
