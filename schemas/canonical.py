"""A candidate's tokens without its comments, layout and choice of names, in the Python and the embedded C++.

Only names that the file declares are blanked: `expf` against `__expf`, or `.x` against `.y`, is a real difference.
The C++ is split by one regular expression, because Pygments' lexer would take longer than the whole export.
"""

import ast
import re
from collections.abc import Iterable
from dataclasses import dataclass

from .base import content_id
from .python_source import NOT_PYTHON, parse_python

_CPP_TOKEN = re.compile(
    r"""\s*(?: //[^\n]* | /\*.*?(?:\*/|\Z) | \\\n
    | ( \w+ | (?:\.|->|::)\w+ | [=!<>]= | && | "(?:[^"\\\n]|\\.)*" | '(?:[^'\\\n]|\\.)'
      | \#(?:pragma(?:[ \t]+\w+)*|\w+) | \S ) | \Z )""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_DIRECTIVE = re.compile(r"\n[ \t]*#(?:[^\\\n]+|\\.)*", re.DOTALL)
_CPP_TYPE = re.compile(
    r"(?:unsigned|signed|void|bool|auto|const|volatile|dim3|Tensor|u?(?:char|short|int|long)\d?|(?:float|double|half)\d?"
    r"|__\w+|\w+_t|::\w+|[*>])"
)
_NOT_A_TYPE = frozenset({*"([{}]);=+-/<", "return", "else", "case", "do", "new", "delete", "throw", "namespace"})
_NO_NAME = frozenset({"if", "for", "while", "switch", "constexpr", "sizeof", "asm", "operator", "noexcept", "else"})
_PUNCTUATION = frozenset("=,;()[{}:>")  # what can follow a declared name, or end a scope
_FIELDS_WITHOUT_EFFECT = frozenset({"ctx", "annotation", "returns", "type_comment", "type_ignores", "kind", "simple"})


@dataclass(frozen=True)
class Canonical:
    tokens: list[str]
    """With every declared name blanked."""
    id: str
    """Equal for files that differ only in comments, layout and a consistent renaming."""


def canonical(code: str) -> Canonical:
    walk = Walk()
    try:
        walk.visit(parse_python(code))
    except NOT_PYTHON:
        # Such as the syntax of a newer Python. Only an equal text is known to be the same.
        return Canonical(code.split(), content_id(code))
    return walk.canonical()


class Walk:
    """Flattens a syntax tree. A name that may be the file's own is marked with its name space, as in "py x"."""

    def __init__(self) -> None:
        self.tokens: list[str] = []
        self.declared: set[str] = set()
        self.imported: set[str] = set()
        self.aliases: dict[str, str] = {}

    def canonical(self) -> Canonical:
        declared = self.declared
        # A C++ function is one name wherever Python refers to it, and a method or attribute likewise.
        tokens = [self.aliases.get(token, token) for token in self.tokens] if self.aliases else self.tokens
        order = [token for token in dict.fromkeys(tokens) if token in declared]
        numbers = {name: f"${number}" for number, name in enumerate(order)}
        blanks = dict.fromkeys(order, "$")
        return Canonical(list(map(blanks.get, tokens, tokens)), content_id("\0".join(map(numbers.get, tokens, tokens))))

    def visit(self, node: ast.AST) -> None:
        add = self.tokens.append
        if isinstance(node, ast.Name):
            self._name("py " + node.id, declares=isinstance(node.ctx, ast.Store))
        elif isinstance(node, ast.Constant):
            self.constant(node.value)
        elif isinstance(node, ast.Attribute):
            self._attribute(node)
        elif isinstance(node, ast.Call):
            self._call(node)
        elif isinstance(node, ast.arg):
            self._name("py " + node.arg, declares=True)
        elif isinstance(node, ast.JoinedStr):
            self.constant("".join(str(part.value) if isinstance(part, ast.Constant) else " @ " for part in node.values))
            self._visit_all(part for part in node.values if not isinstance(part, ast.Constant))
        elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):  # a docstring
            if isinstance(node, ast.alias):
                self.imported.add(node.asname or node.name.partition(".")[0])
            add(type(node).__name__)
            self._fields(node)

    def constant(self, value: object) -> None:
        if not isinstance(value, str):
            self.tokens.append(repr(value))
        elif ";" in value or "#include" in value:
            self._cpp(value)
        else:
            self.tokens.append(f'"{value}"')

    def _fields(self, node: ast.AST) -> None:
        for field in node._fields:
            if field in _FIELDS_WITHOUT_EFFECT:
                continue
            value = getattr(node, field, None)
            if isinstance(value, ast.AST):
                self.visit(value)
            elif isinstance(value, list):
                if value:
                    self._visit_all(value)
            elif field == "name" and isinstance(node, ast.FunctionDef | ast.ClassDef):
                self._name("py " + node.name, declares=node.name != "forward" and not node.name.startswith("__"))
                self.aliases["self " + node.name] = "py " + node.name
            elif value is not None:
                self.tokens.append(f"{field}={value}")

    def _visit_all(self, items: Iterable[object]) -> None:
        for item in items:
            if isinstance(item, ast.AST):
                self.visit(item)
            else:
                self.tokens.append(f"py {item}")  # a name after `global`, or the key of `**`
        self.tokens.append(")")

    def _name(self, name: str, declares: bool) -> None:
        self.tokens.append(name)
        if declares:
            self.declared.add(name)

    def _attribute(self, node: ast.Attribute) -> None:
        owner = node.value.id if isinstance(node.value, ast.Name) else None
        space = "self " if owner == "self" else "module " if owner in self.imported else "member "
        self._name(space + node.attr, declares=owner == "self" and isinstance(node.ctx, ast.Store))
        self.visit(node.value)

    def _call(self, node: ast.Call) -> None:
        self.tokens.append("(")
        self.visit(node.func)
        called = getattr(node.func, "id", None) or getattr(node.func, "attr", None)
        if called != "super":  # `super(ModelNew, self)` is `super()`
            unread = ("name", "verbose") if called == "load_inline" else ()
            self._visit_all([*node.args, *(keyword for keyword in node.keywords if keyword.arg not in unread)])

    def _cpp(self, source: str) -> None:
        # A directive ends with its line, the one place where layout counts.
        tokens = list(filter(None, _CPP_TOKEN.findall(_DIRECTIVE.sub("\\g<0>\n;", "\n" + source))))
        depth = start = 0
        local: dict[str, str] = {}
        for at, token in enumerate(tokens):
            if token not in _PUNCTUATION:
                if token == "#define":
                    self.declared.update(tokens[at + 1 : at + 2])
                continue
            name, before = tokens[at - 1], tokens[at - 2] if at > 1 else ";"
            if before not in _NOT_A_TYPE and name.isidentifier() and _declares(tokens[at - 3], before, name, token):
                if depth:
                    local[name] = f"{len(self.tokens)} {name}"
                else:
                    self.declared.add(name)
                    self.aliases.update(dict.fromkeys((f'"{name}"', f"member {name}"), name) if token == "(" else {})
            if token in "({":
                depth += 1
            elif token in ")}":
                depth = max(0, depth - 1)
            if not depth and token in ";}":
                self._scope(tokens[start : at + 1], local)
                start, local = at + 1, {}
        self._scope(tokens[start:], local)

    def _scope(self, tokens: list[str], local: dict[str, str]) -> None:
        """Each function, and each prototype, has a name space of its own."""
        self.tokens += map(local.get, tokens, tokens)
        self.declared.update(local.values())


def _declares(earlier: str, before: str, name: str, after: str) -> bool:
    if before in "*&":
        # `T* p,` declares; `N * expf(x)` and `N * FLT_MAX;` do not.
        typed = after != "(" and bool(_CPP_TYPE.fullmatch(earlier) or (earlier == "T" and name.islower()))
    elif before in ",>":
        typed = after == "="
    else:
        typed = before.lstrip(":").isidentifier() and earlier != "#define"
    if not typed or name in _NO_NAME:
        return False
    return not _CPP_TYPE.fullmatch(name) or (name.endswith("_t") and after in "=,;[")
