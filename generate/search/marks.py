"""Reads and rewrites the constants that a kernel marks for tuning: `constexpr int TILE = 64;  // tune: 32, 128`."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

MOST_CONSTANTS = 8
MOST_VALUES = 8
LONGEST_LINE = 400

_NUMBER = re.compile(r"-?(?:0x[\da-f]+|\d+\.?\d*(?:e-?\d+)?)(?=[ulf]*$)", re.IGNORECASE | re.ASCII)
_WORD = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_MARK = re.compile(r"(?://|#) *tune *:", re.IGNORECASE)
_DEFINITION = re.compile(
    r"\s*(?:#\s*(?:define|pragma)\s+(?P<macro>\w+)\s+|(?:[\w:]+\s+)*?(?P<name>[\w.]+)\s*(?::\s*[\w.]+\s*)?=\s*)"
    r"(?P<value>-?[\w.-]+)\s*[;,]?\s*(?:(?://|#).*)?",
    re.ASCII,
)
_LIST = re.compile(r"[\s\[({]*(?P<values>-?[\w.-]+(?:\s*(?:[,|]|\bor\b)\s*-?[\w.-]+| +-?\d[\w.]*)*)", re.ASCII)
_ARITHMETIC = re.compile(r"\s*(?:[*+^]|<<|/(?!/))")
_SEPARATOR = re.compile(r"[\s,|]+(?:or\s+)?")


class Constant(NamedTuple):
    name: str
    value: str
    choices: tuple[str, ...]
    """With its own value, and in order of size if they are numbers."""
    lines: tuple[int, ...]
    """Marks with one name and one value change together, as a kernel and its launcher may need."""


class _Mark(NamedTuple):
    name: str
    value: str
    others: list[str]
    value_span: tuple[int, int]
    list_span: tuple[int, int]


def read_constants(code: str) -> list[Constant]:
    """The first `MOST_CONSTANTS`. A mark that cannot be read is only a comment."""
    groups: dict[tuple[str, str], dict[int, _Mark]] = {}
    for number, _, mark in _marked_lines(code):
        if mark:
            groups.setdefault((mark.name, mark.value), {})[number] = mark
    constants: dict[str, Constant] = {}
    for (name, value), marks in list(groups.items())[:MOST_CONSTANTS]:
        choices = [*dict.fromkeys([value, *(other for mark in marks.values() for other in mark.others)])][:MOST_VALUES]
        name = f"{name} in line {min(marks) + 1}" if name in constants else name
        constants[name] = Constant(name, value, tuple(sorted(choices, key=_size)), tuple(marks))
    return list(constants.values())


def unread_marks(code: str) -> list[str]:
    """The lines whose marks no sweep follows."""
    read = {number for constant in read_constants(code) for number in constant.lines}
    return [line.strip() for number, line, _ in _marked_lines(code) if number not in read]


def with_values(code: str, values: Mapping[str, str]) -> str:
    """The old value takes the new one's place in the mark, so that a later sweep can go back to it."""
    lines = code.split("\n")
    for constant in read_constants(code):
        value = values.get(constant.name, constant.value)
        others = ", ".join(choice for choice in constant.choices if choice != value)
        for number in constant.lines if value != constant.value else ():
            line, mark = lines[number], _read(lines[number])
            assert mark
            (start, end), (list_start, list_end) = mark.value_span, mark.list_span
            lines[number] = line[:start] + value + line[end:list_start] + others + line[list_end:]
    return "\n".join(lines)


def _marked_lines(code: str) -> Iterator[tuple[int, str, _Mark | None]]:
    return ((number, line, _read(line)) for number, line in enumerate(code.split("\n")) if _MARK.search(line))


def _read(line: str) -> _Mark | None:
    mark = _MARK.search(line) if len(line) <= LONGEST_LINE else None
    definition = mark and _DEFINITION.fullmatch(line, 0, mark.start())
    listed = mark and _LIST.match(line, mark.end())
    if not definition or not listed or _ARITHMETIC.match(line, listed.end()):
        return None
    value = definition["value"]
    kind = _NUMBER.match if _NUMBER.match(value) else _WORD.fullmatch
    others = [other for other in _SEPARATOR.split(listed["values"].rstrip(".")) if other != value and kind(other)]
    if not others or not kind(value):
        return None
    name = definition["macro"] or definition["name"]
    return _Mark(name, value, others, definition.span("value"), listed.span("values"))


def _size(value: str) -> tuple[float, str]:
    number = _NUMBER.match(value)
    if number is None:
        return 0.0, value
    return (int(number[0], 16) if "x" in number[0].lower() else float(number[0])), value
