"""Rewrite a module in KernelBook's style as an ordinary problem, so that nothing after loading knows of that style.

There the class has its own name, and `get_init_inputs` returns `[args, kwargs]`.
"""

import ast
import itertools
import keyword
import sys

from ...schemas.python_source import bound_names, parse_python

_HELPERS_MODULE = "_paritybench_helpers"
# What the modules' constructors were given in place of a configuration, and of a layer.
_HELPERS = {
    "_mock_config": """
class _mock_config(dict):
    def __getattr__(self, name):
        if name not in self:
            raise AttributeError(name)
        return self[name]
""",
    "_mock_layer": """
def _mock_layer(in_features=None, out_features=None, *_, **options):
    import torch
    layer = torch.nn.Linear(in_features, out_features, **options) if in_features and out_features else torch.nn.ReLU()
    layer.expansion = 1
    return layer
""",
}
Keywords = dict[str, ast.expr]


def as_problem(code: str, tree: ast.Module, entry_point: str | None) -> tuple[str, str] | None:
    """The rewritten code and the class's own name, or None if there is nothing to rewrite. `tree` is used up."""
    classes = {node.name: node for node in tree.body if isinstance(node, ast.ClassDef)}
    functions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
    # A module comes after the classes that it uses.
    name = entry_point or ("Model" if "Model" in classes else next(reversed(classes), None))
    if name not in classes or "get_init_inputs" not in functions:
        return None
    entry, settings = classes[name], functions["get_init_inputs"]
    pair = _args_and_kwargs(settings, entry)
    if pair is None and (entry_point is None or name == "Model"):
        return None

    if pair is None or list(pair[1]) == _parameters(entry)[len(pair[0]) :][: len(pair[1])]:
        _rename(tree, {"Model": "InnerModel", name: "Model"})
    else:
        _rename(tree, {"Model": "InnerModel"})
        tree.body.insert(tree.body.index(entry) + 1, _positional_subclass(entry.name, *pair))
    if pair:
        settings.body[-1:] = _named_arguments(*pair)
    tree.body = _without_needless_imports(tree)
    header = itertools.takewhile(lambda line: line.startswith("#"), code.splitlines())  # It may hold the licence.
    return "\n".join([*header, ast.unparse(ast.fix_missing_locations(tree))]), name


def _args_and_kwargs(settings: ast.FunctionDef, entry: ast.ClassDef) -> tuple[list[ast.expr], Keywords] | None:
    match settings.body[-1]:
        case ast.Return(
            ast.List([ast.List(args) | ast.Tuple(args), ast.Dict(keys, values)])
            | ast.Tuple([ast.List(args) | ast.Tuple(args), ast.Dict(keys, values)])
        ):
            names = [str(key.value) if isinstance(key, ast.Constant) else "" for key in keys]
            if not all(name.isidentifier() and not keyword.iskeyword(name) for name in names):
                return None
            parameters, constructor = _parameters(entry), _constructor(entry)
            required = parameters[: len(parameters) - len(constructor.defaults)] if constructor else []
            # A KernelBench model may well take a list and a dict.
            fits = set(required[len(args) :]) <= set(names) and (
                not constructor
                or constructor.kwarg is not None
                or set(names) <= {*parameters, *(one.arg for one in constructor.kwonlyargs)}
            )
            return (args, dict(zip(names, values, strict=True))) if fits else None
    return None


def _constructor(entry: ast.ClassDef) -> ast.arguments | None:
    return next((one.args for one in entry.body if isinstance(one, ast.FunctionDef) and one.name == "__init__"), None)


def _parameters(entry: ast.ClassDef) -> list[str]:
    constructor = _constructor(entry)
    return [one.arg for one in (*constructor.posonlyargs, *constructor.args)][1:] if constructor else []


def _rename(tree: ast.Module, names: dict[str, str]) -> None:
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = names.get(node.id, node.id)
        elif isinstance(node, ast.ClassDef):
            node.name = names.get(node.name, node.name)


def _positional_subclass(base: str, args: list[ast.expr], kwargs: Keywords) -> ast.stmt:
    positional = [f"arg{number}" for number in range(len(args))]
    passed = [*positional, *(f"{name}={name}" for name in kwargs)]
    return parse_python(
        f"class Model({base}):\n"
        f"    def __init__({', '.join(['self', *positional, *kwargs])}):\n"
        f"        super().__init__({', '.join(passed)})"
    ).body[0]


def _named_arguments(args: list[ast.expr], kwargs: Keywords) -> list[ast.stmt]:
    """The keywords live on as local names, which tell a reader, and resizing, what each number is."""
    used = {node.id for value in (*args, *kwargs.values()) for node in ast.walk(value) if isinstance(node, ast.Name)}
    names = {name + "_" * (name in used): value for name, value in kwargs.items()}
    lines = [f"{name} = {ast.unparse(value)}" for name, value in names.items()]
    return parse_python("\n".join([*lines, f"return [{', '.join([*map(ast.unparse, args), *names])}]"])).body


def _without_needless_imports(tree: ast.Module) -> list[ast.stmt]:
    """A module keeps the imports of the whole file that it was cut from, and their packages may be missing here."""
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    body: list[ast.stmt] = []
    for node in tree.body:
        if isinstance(node, ast.ImportFrom) and node.module == _HELPERS_MODULE:
            body += [
                parse_python(_HELPERS[one.name]).body[0] for one in node.names if one.name in used & _HELPERS.keys()
            ]
            continue
        if isinstance(node, ast.Import | ast.ImportFrom):
            module = getattr(node, "module", None) or ""
            if module.partition(".")[0] not in sys.stdlib_module_names:
                node.names = [one for one in node.names if one.name == "*" or bound_names(one) & used]
            if not node.names:
                continue
        body.append(node)
    return body
