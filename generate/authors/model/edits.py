"""Reads the SEARCH/REPLACE blocks in a reply, and applies them to the file that its request showed."""

import difflib
import re
from collections.abc import Sequence
from typing import NamedTuple

from ....verify.replies import extract_code, without_reasoning

MOST_FAULTS = 4
MOST_QUOTED_LINES = 12
_OPENS = re.compile(r"^[ \t]*<{4,9} *SEARCH\b.*\n", re.MULTILINE | re.IGNORECASE)
_DIVIDES = re.compile(r"^[ \t]*={5,9}[ \t]*\n", re.MULTILINE)
_CLOSES = re.compile(r"^[ \t]*>{4,9} *REPLACE\b.*\n?", re.MULTILINE | re.IGNORECASE)


class KernelReply(NamedTuple):
    """What a reply comes to."""

    code: str | None
    edits: str = ""
    """Its blocks, if it gave any in place of a whole file."""
    fault: str | None = None
    """Why they do not apply."""


class _MisfitError(Exception):
    pass


def read_kernel(reply: str, shown: str | None, cut_off: bool = False) -> KernelReply:
    """A whole file after the last edit wins. Edits after a whole file mend that file, if they fit it."""
    answer = without_reasoning(reply.replace("\r\n", "\n"))
    starts = [opening.start() for opening in _OPENS.finditer(answer)]
    if not starts:
        return KernelReply(extract_code(reply))
    blocks = [answer[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]
    if code := extract_code(_CLOSES.split(blocks[-1])[-1]):
        return KernelReply(code)
    if cut_off:
        return KernelReply(None)  # Some of the edits are missing.
    blocks = [block[: closing.end()] if (closing := _CLOSES.search(block)) else block for block in blocks]
    own = extract_code(answer[: starts[0]])
    if own and (mended := _apply(blocks, own)).code:
        return KernelReply(mended.code)
    if shown is None:
        return KernelReply(None, fault="The reply gives edits, but there is no file to edit. Give the whole file.")
    return _apply(blocks, shown)


def _apply(blocks: Sequence[str], original: str) -> KernelReply:
    code, faults, edits = original, [], "\n".join(block.rstrip("\n") for block in blocks)
    for number, block in enumerate(blocks, 1):
        try:
            code = _replace(code, *_sides(block))
        except _MisfitError as misfit:
            faults.append(f"Edit {number} of {len(blocks)}: {misfit}")
            if len(faults) == MOST_FAULTS:
                break
    if faults:
        return KernelReply(None, edits, "\n".join(["No edit was applied.", *faults]))
    return KernelReply(code, edits) if code != original else KernelReply(None, edits, "The edits change nothing.")


def _sides(block: str) -> tuple[str, str]:
    inside, *after = _CLOSES.split(block.partition("\n")[2])
    sides = _DIVIDES.split(inside)
    if not after or len(sides) != 2:
        raise _MisfitError("it needs exactly one line `=======`, and must end with a line `>>>>>>> REPLACE`.")
    if not sides[0].strip():
        raise _MisfitError("its SEARCH part is empty. To add lines, search for a line next to them, and repeat it.")
    return sides[0], sides[1]


def _replace(code: str, search: str, replacement: str) -> str:
    """Whole lines are tried first, then lines that are all indented otherwise, then part of a line."""
    lines, wanted, new = code.split("\n"), search.split("\n")[:-1], replacement.split("\n")[:-1]
    for tidy in (str.rstrip, str.strip):
        have, want = [*map(tidy, lines)], [*map(tidy, wanted)]
        places = [at for at, line in enumerate(have) if line == want[0] and have[at : at + len(want)] == want]
        if places:
            at = _only(places)
            found = lines[at : at + len(wanted)]
            return "\n".join([*lines[:at], *_indented_like(found, wanted, new), *lines[at + len(wanted) :]])
    part = search.removesuffix("\n")
    # It must not cut a word: `N = 1` is no part of `BN = 16`.
    pattern = r"(?<!\w)" * bool(re.match(r"\w", part)) + re.escape(part) + r"(?!\w)" * bool(re.match(r"\w", part[-1]))
    if matches := list(re.finditer(pattern, code)):
        _only([code.count("\n", 0, match.start()) for match in matches[:9]])
        return code[: matches[0].start()] + replacement.removesuffix("\n") + code[matches[0].end() :]
    raise _MisfitError(f"its SEARCH part is not in the file.{_nearest(lines, wanted)}")


def _only(places: list[int]) -> int:
    if len(places) > 1:
        numbers = ", ".join(str(at + 1) for at in places[:8]) + ", ..." * (len(places) > 8)
        raise _MisfitError(f"its SEARCH part matches at lines {numbers}. Add lines around it, so that it matches once.")
    return places[0]


def _indented_like(found: list[str], wanted: list[str], new: list[str]) -> list[str]:
    first = next(at for at, line in enumerate(wanted) if line.strip())
    theirs, ours = (line[: len(line) - len(line.lstrip())] for line in (wanted[first], found[first]))
    return [ours + line.removeprefix(theirs) if line.strip() and line.startswith(theirs) else line for line in new]


def _nearest(lines: list[str], wanted: list[str]) -> str:
    """Where the longest beginning of the SEARCH part stops matching, or else the line most like its first."""
    have, want = [line.strip() for line in lines], [line.strip() for line in wanted]
    begins = next(at for at, line in enumerate(want) if line)

    def run(at: int) -> int:
        pairs = zip(have[at:], want[begins:], strict=False)
        return next((n for n, (one, other) in enumerate(pairs) if one != other), min(len(have) - at, len(want)))

    close = difflib.get_close_matches(want[begins][:200], [line[:200] for line in have], n=1)
    at = max((at for at, line in enumerate(have) if [line[:200]] == close), key=run, default=None)
    if at is None:
        return ""
    differs = wanted[min(begins + run(at), len(wanted) - 1)].strip()[:200]
    start = at + max(0, run(at) - 2)
    quoted = "\n".join(line[:200] for line in lines[start : start + min(len(wanted) + 2, MOST_QUOTED_LINES)])
    return f" It first differs at `{differs}`. From line {start + 1}, the file has:\n{quoted}"
