"""A draft as text: the file that the user gets, and a bare one at toy size for the probe."""

import re
import textwrap
from itertools import accumulate

from ....schemas.varying import SizeRange
from .draft import Draft, Value, as_tuple

WIDTH = 110
_NAME_CHARACTERS = 72
_IMPORTS = "import torch\nimport torch.nn as nn\nimport torch.nn.functional as F\n"
ROTATE = '''def rotate(x, angles):
    """Rotary embedding: turns each pair of features (i, i + half) by its angle."""
    first, second = x.chunk(2, dim=-1)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([first * cos - second * sin, first * sin + second * cos], dim=-1)
'''


def name_of(draft: Draft) -> str:
    words = [word for part, _ in draft.story for word in part.split("_")]
    if draft.title:
        words = [draft.title, *dict.fromkeys(word for word in words if word != "Residual")]
    while len("_".join(words)) > _NAME_CHARACTERS:
        words.pop()
    return "_".join(words)


def for_probe(draft: Draft, result: Value) -> str:
    """Sizes are globals here, and lines marked with @ are kept."""
    body = [line.removeprefix("@") for line in draft.lines]
    members = [f"self.{name} = {constructor}" for name, constructor in draft.members.items()]
    members += [f"self.{name} = {name}" for name in _settings(draft, "\n".join(body), r"self\.(\w+)")]
    return "\n".join(
        [
            "def build(self):",
            *_indent([*members, *_initialisation(draft), "pass"]),
            f"def forward({', '.join(['self', *(one.name for one in draft.inputs)])}):",
            *_indent([*body, f"return {', '.join([result.name, *draft.other_outputs])},"]),
            f"def get_inputs(): return [{', '.join(_typed(one.expression, 'float32') for one in draft.inputs)}]",
        ]
    )


def sizes_of_the_model(draft: Draft, result: Value) -> list[str]:
    """The constructor's arguments."""
    kept = _settings(draft, "\n".join(_forward_body(draft, result)), r"self\.(\w+)")
    return _settings(draft, " ".join([*draft.members.values(), *kept]))


def for_user(draft: Draft, result: Value, ranges: dict[str, SizeRange] | None = None) -> str:
    ranges = ranges or {}
    body = _forward_body(draft, result)
    members = [f"self.{name} = {constructor}" for name, constructor in draft.members.items()]
    kept = _settings(draft, "\n".join(body), r"self\.(\w+)")
    arguments = sizes_of_the_model(draft, result)
    members += [*(f"self.{name} = {name}" for name in kept), *_initialisation(draft)]
    if draft.members and draft.dtype != "float32":
        members.append(f"self.to(torch.{draft.dtype})")
    inputs = [one.name for one in draft.inputs]
    draws = [f"{one.name} = {_typed(one.expression, draft.dtype)}" for one in draft.inputs]
    constructor = [*_call("def __init__(", ["self", *arguments], "):"), *_indent(["super().__init__()", *members]), ""]
    model = [
        *_summary(draft),
        "",
        *(constructor if members else []),
        *_call("def forward(", ["self", *inputs], "):"),
        *_indent([*_signature(draft, result), *body]),
    ]
    constants = [name for name in _settings(draft, " ".join([*draws, *arguments])) if name not in ranges]
    varying = ", ".join(f'"{name}": {one[:2]}' for name, one in ranges.items())
    defaults = ", ".join(f"{name}={one.usual}" for name, one in ranges.items())
    parts = [
        "\n".join(["class Model(nn.Module):", *_indent(model)]),
        "\n".join([f"{name} = {draft.full[name]}" for name in constants] + [f"VARYING = {{{varying}}}"] * bool(ranges)),
        "\n".join([f"def get_inputs({defaults}):", *_indent([*draws, *_call("return [", inputs, "]")])]),
        "\n".join(["def get_init_inputs():", *_indent(_call("return [", arguments, "]"))]),
    ]
    code = "\n\n\n".join([ROTATE.rstrip()] * any("rotate(" in line for line in body) + parts)
    imports = _IMPORTS if "F." in code else _IMPORTS.replace("import torch.nn.functional as F\n", "")
    code = _renamed(draft, "import math\n\n" * ("math." in code) + f"{imports}\n\n{code}\n", result)
    return "\n".join(map(_folded, code.split("\n")))


def _initialisation(draft: Draft) -> list[str]:
    """PyTorch's default weights shrink the signal in each layer: a branch would vanish, and attention be uniform."""
    layers = re.findall(r"nn\.(?:Linear|Conv\dd)", " ".join(draft.members.values()))
    if len(layers) < 2:
        return []
    kinds = sorted(set(layers))
    return [
        "for layer in self.children():",
        f"    if isinstance(layer, {kinds[0] if len(kinds) == 1 else as_tuple(tuple(kinds))}):",
        "        nn.init.kaiming_normal_(layer.weight)",
    ]


def _settings(draft: Draft, text: str, pattern: str = r"(?<![.\w])\w+\b(?!=)") -> list[str]:
    """The named sizes and constants that the text uses, in the order in which they were made."""
    used = set(re.findall(pattern, text))
    return [name for name in draft.full if name in used and name not in draft.derived]


def _forward_body(draft: Draft, result: Value) -> list[str]:
    text = re.sub(r"\n{3,}", "\n\n", "\n".join(line for line in draft.lines if not line.startswith("@")))
    *lines, last = text.strip("\n").split("\n")
    if not draft.other_outputs and last.startswith(f"{result} = "):
        return [*lines, f"return {last.removeprefix(f'{result} = ')}"]
    return [*lines, last, f"return {', '.join([result.name, *draft.other_outputs])}"]


def _summary(draft: Draft) -> list[str]:
    steps = [phrase for _, phrase in draft.story]
    if not draft.title and len(steps) <= 3 and sum(map(len, steps)) < 130 and "," not in "".join(steps):
        sentence = ", then ".join(steps)
        lines = textwrap.wrap(f"{sentence[0].upper()}{sentence[1:]}.", WIDTH - 14)
        return [f'"""{lines[0]}"""'] if len(lines) == 1 else ['"""', *lines, '"""']
    kind = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=LN)", " ", draft.title).lower().replace("ada ln", "adaptive-norm")
    lines = [f"{'An' if kind[0] in 'ae' else 'A'} {kind}:" if kind else "Applies, in order:"]
    for number, step in enumerate(steps, 1):
        lines += textwrap.wrap(f"{number}. {step}", WIDTH - 14, break_on_hyphens=False, subsequent_indent="   ")
    return ['"""', *lines, '"""']


def _signature(draft: Draft, result: Value) -> list[str]:
    inputs = [f"{one.name}: {as_tuple(one.shape)}{one.note and f', {one.note}'}" for one in draft.inputs]
    outputs = " and ".join(map(as_tuple, [result.shape, *draft.other_outputs.values()]))
    return ['"""', "Args:", *_indent(inputs), "", "Returns:", f"    {outputs}", '"""']


def _renamed(draft: Draft, code: str, result: Value) -> str:
    """Give the names that depend on the whole: `conv1` beside a `conv2`, and `out_channels` for the last width."""
    names = {f"self.{name}": f"self.{name}1" for name in draft.members if f"{name}2" in draft.members}
    widths = [width for width in draft.widths if width in code]
    last = [width for width in widths[-1:] if any(width in axis for axis in result.shape) or len(widths) == 1]
    inner = widths[: len(widths) - len(last)]
    for width in last:
        names[width] = f"out_{width.partition('_')[0]}"
    for number, width in enumerate(inner, 1):
        names[width] = f"mid_{width.partition('_')[0]}{number if len(inner) > 1 else ''}"
    if widths:
        names |= {"num_features": "in_features", "channels": "in_channels"}
    for name in draft.derived:  # Docstrings name only the sizes of the outputs.
        names[name] = name.rstrip("0123456789")
    pieces = re.split(r'(class Model.*?""".*?""")', code, maxsplit=1, flags=re.DOTALL)
    pieces[2] = re.sub(r"#.*|(?:self\.)?\w+", lambda match: names.get(match[0], match[0]), pieces[2])
    return "".join(pieces)


def _typed(expression: str, dtype: str) -> str:
    expression = expression.replace(".to(torch.<name>)", ".float()" if dtype == "float32" else f".to(torch.{dtype})")
    return expression.replace("<dtype>", "" if dtype == "float32" else f", dtype=torch.{dtype}")


def _call(opening: str, arguments: list[str], closing: str) -> list[str]:
    joined = ", ".join(arguments)
    if len(opening + joined + closing) <= WIDTH - 10:
        return [opening + joined + closing]
    return [opening, *_indent(textwrap.wrap(joined, WIDTH - 14)), closing]


def _folded(line: str) -> str:
    """A long line that ends in a call gets that call's arguments on a line of their own."""
    if len(line) <= WIDTH + 10 or not line.endswith(")"):
        return line
    depths = accumulate((character == ")") - (character == "(") for character in reversed(line))
    start = len(line) - next(position for position, depth in enumerate(depths) if depth == 0)
    margin = line[: len(line) - len(line.lstrip())]
    return f"{line[:start]}\n{margin}    {line[start:-1]}\n{margin})" if len(line) - start > 20 else line


def _indent(lines: list[str]) -> list[str]:
    return [line and f"    {line}" for line in lines]
