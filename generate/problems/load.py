"""Choose, check and label the problems of several sources."""

import ast
import importlib.util
import re
import warnings
from collections.abc import Collection, Sequence

from ...schemas import InputError, Problem
from .shrink import shrink_all
from .sources import Found, Warn, find, find_starters, to_stderr

MAX_CODE_BYTES = 2**20
REQUIRED = ("Model", "get_inputs", "get_init_inputs")
NEEDS_TRANSFORMERS = "transformers is not installed (install the `transformers` extra, or that package)"


def load_problems(
    sources: Sequence[str],
    levels: Collection[int] | None = None,
    ids: Collection[int] | None = None,
    max_bytes: int | None = None,
    warn: Warn = to_stderr,
) -> list[Problem]:
    """The distinct problems of the sources; the starters if there is none.

    A broken problem is passed to `warn` and left out. A source that cannot be read, or a choice that leaves no
    problem at all, raises `InputError`.
    """
    found = [] if sources else list(find_starters("starters"))
    for source in sources:
        of_source = list(find(str(source), warn))
        if not of_source:
            raise InputError(f"{source} holds no problem: that is a Python file with {', '.join(REQUIRED)}")
        found += of_source

    problems: dict[str, Problem] = {}
    skipped: dict[str, list[str]] = {}
    for each in _choose(found, levels, ids):
        if fault := _fault(each.code):
            skipped.setdefault(fault, []).append(each.place)
        else:
            problem = Problem.from_code(**{key: value for key, value in vars(each).items() if key != "place"})
            problems.setdefault(problem.id, problem)
    notes = [f"{_first_of(places)}: {fault}" for fault, places in skipped.items()]
    if not problems and len(notes) == 1:
        raise InputError(notes[0])
    for note in notes:
        warn(f"skipped {note}")

    kept = list(problems.values())
    if max_bytes is not None and kept:
        kept = list({problem.id: problem for problem in shrink_all(kept, max_bytes, warn)}.values())
    if not kept:
        raise InputError("every problem was skipped")
    return kept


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


def _fault(code: str) -> str | None:
    """What is wrong with a problem, as far as can be told without running it."""
    if len(code) > MAX_CODE_BYTES:
        return f"it is larger than {MAX_CODE_BYTES >> 20} MiB"
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(code.removeprefix("\ufeff"))
    except SyntaxError as error:
        return f"it is not Python ({error.msg}, line {error.lineno})"
    except (ValueError, RecursionError, MemoryError):
        return "it is not Python"
    if missing := [name for name in REQUIRED if name not in _bound_names(tree)]:
        return f"it does not define {' or '.join(missing)}"
    if re.search(r"^(from|import) transformers\b", code, re.MULTILINE) and not importlib.util.find_spec("transformers"):
        return NEEDS_TRANSFORMERS
    return None


def _bound_names(tree: ast.Module) -> set[str]:
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef | ast.FunctionDef):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    return names
