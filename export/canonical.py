"""A candidate's tokens without its comments, layout and choice of names, in the Python and the embedded C++.

Only names that the file declares are blanked: `expf` against `__expf`, or `.x` against `.y`, is a real difference.
The C++ is split by one regular expression, because a lexer such as Pygments' takes many times the whole export.
"""

import ast
import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass

from ..schemas import content_id

_CPP_TOKEN = re.compile(
    r"""\s*(?: //[^\n]* | /\*.*?(?:\*/|\Z) | \\\n
    | ( \w+ | (?:\.|->|::)\w+ | [=!<>]= | "(?:[^"\\\n]|\\.)*" | '(?:[^'\\\n]|\\.)'
      | \#(?:pragma(?:[ \t]+\w+)*|\w+) | \S ) | \Z )""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_CPP_TYPE = re.compile(
    r"(?:unsigned|signed|void|bool|auto|const|volatile|dim3|Tensor|u?(?:char|short|int|long)\d?|(?:float|double|half)\d?"
    r"|__\w+|\w+_t|::\w+|[A-Z]|[*&>])"
)
_BEFORE_NO_DECLARATION = frozenset({"return", "else", "case", "do", "new", "delete", "goto", "throw", "namespace"})
_NO_NAME = frozenset({"if", "for", "while", "switch", "constexpr", "sizeof", "asm", "operator", "noexcept", "else"})
_AFTER_DECLARATION = frozenset("=,;()[{:>")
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
        walk.visit(parse(code))
    except (SyntaxError, ValueError, RecursionError):
        # Such as the syntax of a newer Python. Only an equal text is known to be the same.
        return Canonical(code.split(), content_id(code))
    return walk.canonical()


def parse(code: str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # invalid escapes in C++ strings
        return ast.parse(code)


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
                self.tokens.append(str(value))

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
        tokens = list(filter(None, _CPP_TOKEN.findall(source)))
        self.tokens += tokens
        for earlier, before, name, after in zip(["", *tokens], tokens, tokens[1:], [*tokens[2:], ""], strict=False):
            if before == "#define":
                self.declared.add(name)
            elif after in _AFTER_DECLARATION and name.isidentifier() and _declares(earlier, before, name, after):
                self.declared.add(name)
                if after == "(":
                    self.aliases.update(dict.fromkeys((f'"{name}"', f"member {name}"), name))


def _declares(earlier: str, before: str, name: str, after: str) -> bool:
    if before in "*&":
        typed = bool(_CPP_TYPE.fullmatch(earlier))
    elif before in ",>":
        typed = after == "="
    else:
        typed = before.lstrip(":").isidentifier() and before not in _BEFORE_NO_DECLARATION and earlier != "#define"
    return typed and name not in _NO_NAME and (len(name) == 1 or not _CPP_TYPE.fullmatch(name))
