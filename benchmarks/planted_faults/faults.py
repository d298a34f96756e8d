"""Plants one small fault in the C++ or CUDA source that a candidate holds."""

import ast
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

Change = str | Callable[[re.Match[str]], str]
_TERM = r"[A-Za-z_]\w*(?:\[[^][]*\]|\([^()]*\))?"
_FLOAT = r"(?<![\w.])(?:\d+\.\d*(?:e[-+]?\d+)?|\d+e[-+]?\d+)(?=f?\b|f?\W)"


def _other_float(found: re.Match[str]) -> str:
    """An epsilon is wrong by a factor, and other constants by a tenth."""
    value = float(found[0])
    return repr(0.1 if value == 0 else value * (10 if value < 1e-3 else 1.1))


CHANGES: dict[str, list[tuple[str, Change]]] = {
    "bound": [
        (r"(?<=\w) < (\w+)(?=[;)]| &&)", r" < \1 - 1"),
        (r"(?<=\w) < (?=\w+[;)])", " <= "),
        (r"(?<=\w) >= (?=\w+\))", " > "),
        (r"(for \(\w+ \w+ = [^;,]+);", r"\1 + 1;"),
    ],
    "index": [
        (r"(?<=\w)\[([^][]*[a-z][^][]*)\]", r"[(\1) + 1]"),
        (r"(?<=\w)\[([^][]*[a-z][^][]*)\]", r"[(\1) ^ 1]"),
        (r"(?<=\w)\[([^][]*[a-z][^][]*)\]", "[0]"),
        (r" % ", " / "),
    ],
    "constant": [
        (_FLOAT, _other_float),
        (r"-INFINITY", "0.f"),
        (r"(?<=[*/%+] )\d+(?![\w.])", lambda found: str(int(found[0]) + 1)),
    ],
    "operator": [
        (r" \+ ", " - "),
        (r" - ", " + "),
        (r"(?<=[\w)\]]) \* ", " + "),
        (r" / ", " * "),
        (r" \+= ", " = "),
        (r"\bfmax(?=f?\()", "fmin"),
        (r"\bfmin(?=f?\()", "fmax"),
        (r" < (?=[^;?]*\?)", " > "),
        (r" > (?=[^;?]*\?)", " < "),
    ],
    "dropped term": [
        (rf" [-+*] (?:{_TERM}|{_FLOAT}f?)(?=[;),]| [-+])", ""),
        (r"\b(?:__)?(?:exp|sqrt|rsqrt|tanh|fabs|log|erf)f?(?=\()", ""),
    ],
    "barrier": [(r"__syncthreads\(\);", ";")],
}
_NOT_CODE = re.compile(r"\s*(#|//|/\*|\*|template|typedef|using|static_assert|asm|\")")


@dataclass(frozen=True)
class Fault:
    kind: str
    line: int
    before: str
    after: str

    def planted_in(self, code: str) -> str:
        lines = code.split("\n")
        lines[self.line] = self.after
        return "\n".join(lines)


def faults_for(code: str) -> list[Fault]:
    lines = code.split("\n")
    found = (
        Fault(kind, number, lines[number], after)
        for number in _source_lines(code)
        for kind, changes in CHANGES.items()
        for after in _changed(lines[number], changes)
    )
    return list(dict.fromkeys(found))


def _changed(line: str, changes: list[tuple[str, Change]]) -> Iterator[str]:
    for pattern, change in changes if not _NOT_CODE.match(line) else ():
        for match in re.finditer(pattern, line.partition("//")[0]):
            yield (
                line[: match.start()]
                + (change(match) if callable(change) else match.expand(change))
                + line[match.end() :]
            )


def _source_lines(code: str) -> Iterator[int]:
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value.count(";") > 1:
            yield from range(node.lineno, (node.end_lineno or node.lineno) - 1)
