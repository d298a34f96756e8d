"""Choose, check and label the problems of several sources."""

import importlib.util
import re
from collections.abc import Collection, Sequence

from ...schemas import InputError, Problem
from ...schemas.python_source import NOT_PYTHON, bound_names, parse_python
from ...schemas.varying import varying_sizes
from .modules import as_problem
from .sources import Found, Warn, find, find_starters, to_stderr
from .variants import resize_all

MAX_CODE_BYTES = 2**20
REQUIRED = ("Model", "get_inputs", "get_init_inputs")
NEEDS_TRANSFORMERS = "transformers is not installed (install the `transformers` extra, or that package)"
_CALLS = re.compile(r"\b(?:nn|F|torch)\.(?!Module|Parameter|Sequential|rand|zeros|ones|tensor|empty)(\w+)\(")


class Broken(Exception):
    """What is wrong with a problem, as far as can be told without running it."""


def load_problems(
    sources: Sequence[str],
    levels: Collection[int] | None = None,
    ids: Collection[int] | None = None,
    max_bytes: int | None = None,
    warn: Warn = to_stderr,
    *,
    min_bytes: int | None = None,
    split: str | None = None,
    allow_unconfined: bool = False,
) -> list[Problem]:
    """The distinct problems of the sources; the starters if there is none.

    `split` chooses within datasets. Problems over `max_bytes` or under `min_bytes` become variants of that size.
    A broken problem is passed to `warn` and left out. A source that cannot be read, or a choice that leaves no
    problem at all, raises `InputError`.
    """
    if min_bytes and max_bytes and min_bytes > max_bytes:
        raise InputError("--min-bytes is larger than --max-bytes")
    if split and not sources:
        raise InputError("--split chooses within a dataset, and no source was named")
    found = [] if sources else list(find_starters("starters"))
    for source in sources:
        of_source = list(find(str(source), warn, split))
        if not of_source:
            raise InputError(f"{source} holds no problem: that is a Python file with {', '.join(REQUIRED)}")
        found += of_source

    problems: dict[str, Problem] = {}
    skipped: dict[str, list[str]] = {}
    for each in _choose(found, levels, ids):
        try:
            problem = read_problem(each)
            if re.search(r"^(from|import) transformers\b", problem.code, re.MULTILINE) and not _has_transformers():
                raise Broken(NEEDS_TRANSFORMERS)
        except Broken as fault:
            skipped.setdefault(str(fault), []).append(each.place)
            continue
        problems.setdefault(problem.id, problem)
    notes = [f"{_first_of(places)}: {fault}" for fault, places in skipped.items()]
    if not problems and len(notes) == 1:
        raise InputError(notes[0])
    for note in notes:
        warn(f"skipped {note}")

    kept = list(problems.values())
    if min_bytes or max_bytes is not None:
        kept = list(
            {
                problem.id: problem for problem in resize_all(kept, min_bytes, max_bytes, warn, None, allow_unconfined)
            }.values()
        )
    if not kept:
        raise InputError("every problem was skipped")
    return kept


def read_problem(found: Found) -> Problem:
    """Raises `Broken`."""
    code, name, module = found.code.removeprefix("\ufeff"), found.name, None
    if found.fault:
        raise Broken(found.fault)
    if len(code) > MAX_CODE_BYTES:
        raise Broken(f"it is larger than {MAX_CODE_BYTES >> 20} MiB")
    if found.graph is None:  # One that was traced has run, and parsing 100,000 of those would take minutes.
        try:
            tree = parse_python(code)
            defined = bound_names(tree)
            if module := as_problem(code, tree, found.entry_point):
                code, name, defined = module[0], name or module[1], defined | {"Model"}
        except SyntaxError as error:
            raise Broken(f"it is not Python ({error.msg}, line {error.lineno})") from None
        except NOT_PYTHON:
            raise Broken("it is not Python") from None
        if missing := [required for required in REQUIRED if required not in defined]:
            raise Broken(f"it does not define {' or '.join(missing)}")
        try:
            varying_sizes(code)
        except ValueError as error:
            raise Broken(str(error)) from None
    labels = {key: getattr(found, key) for key in ("level", "number", "origin", "license", "folder", "graph")}
    problem = Problem.from_code(code, name, **labels, has_toy_sizes=found.is_row and module is not None)
    if name in ("", "Model") and found.is_row:
        problem = problem.model_copy(update={"name": _name_for(problem)})
    return problem


def _name_for(problem: Problem) -> str:
    """From its number, or else from what it calls, such as `Conv2d_relu_3fa9c1`."""
    if problem.number is not None:
        return f"problem_{problem.number}"
    calls = list(dict.fromkeys(_CALLS.findall(problem.code.partition("def get_inputs")[0])))
    return "_".join([*(calls[:4] or ["problem"]), problem.id[:6]])


def _has_transformers() -> bool:
    return importlib.util.find_spec("transformers") is not None


def _choose(found: list[Found], levels: Collection[int] | None, ids: Collection[int] | None) -> list[Found]:
    levels, ids = set(levels or ()), set(ids or ())
    chosen = [each for each in found if (not levels or each.level in levels) and (not ids or each.number in ids)]
    if not chosen:
        has_levels = ", ".join(map(str, sorted({each.level for each in found if each.level is not None}))) or "none"
        numbers = [each.number for each in found if each.number is not None]
        has_numbers = f"{min(numbers)} to {max(numbers)}" if numbers else "none"
        raise InputError(f"no problem has that level and number (levels: {has_levels}; numbers: {has_numbers})")
    return chosen


def _first_of(places: list[str]) -> str:
    return ", ".join(places) if len(places) <= 3 else f"{places[0]} and {len(places) - 1} more"
