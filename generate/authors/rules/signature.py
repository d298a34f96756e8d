"""The first lines of a candidate's `forward`: they read the sizes off its arguments, and refuse other inputs."""

import inspect
import re
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._pytree import keystr, tree_flatten_with_path

from ....schemas.varying import Sizes
from .graph import Unsupported
from .layout import Shape
from .sizes import Dim
from .survey import SizeSurvey

Leaves = dict[str, Any]
"""The arguments' tensors and other values, by the expression that finds each."""

# Steps are named like relu_1, and the file has functions of its own.
_IN_USE = re.compile(r"_\d+$|^(expect|expect_tensor|as_dense|with_strides|check_launch|lib|stream|torch)$")


def argument_names(model: torch.nn.Module, count: int) -> list[str]:
    parameters = inspect.signature(model.forward).parameters.values()
    names = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    names += [f"input{number}" for number in range(len(names), count)]
    return [name + "_" * bool(_IN_USE.search(name)) for name in names[:count]]


def leaves_of(names: list[str], inputs: list[Any]) -> Leaves:
    return {
        name + keystr(path): leaf
        for name, argument in zip(names, inputs, strict=True)
        for path, leaf in tree_flatten_with_path(argument)[0]
    }


def read_sizes(survey: SizeSurvey, points: Sequence[Sizes], leaves: Sequence[Leaves]) -> tuple[list[str], Leaves]:
    """The lines that define the first symbols; and each leaf's shape, or its value, in terms of those."""
    numbers = [_numbers(each) for each in leaves]
    if any(list(each) != list(numbers[0]) for each in numbers):
        raise Unsupported("the number of its inputs, or of their axes, depends on the sizes")
    columns = {source: tuple(each[source] for each in numbers) for source in numbers[0]}
    lines = []

    def define(label: str, samples: tuple[int, ...], text: str) -> Dim:
        size = survey.define(label if label.isascii() else "size", samples)
        low, high = min(samples), max(samples)
        refusal = f'raise ValueError(f"these kernels were written for sizes from {low} to {high}, not {{{size}}}")'
        lines.extend([f"{size} = {text}", f"if not {low} <= {size} <= {high}:", f"    {refusal}"])
        return size

    for name in points[0]:
        values = tuple(point[name] for point in points)
        multiples = {
            column[0] // values[0]: source
            for source, column in reversed(columns.items())
            if column[0] >= values[0] and column == tuple(column[0] // values[0] * value for value in values)
        }
        if multiples:
            factor = min(multiples)
            define(name, values, multiples[factor] + f" // {factor}" * (factor > 1))
    dims: dict[str, Dim] = {}
    for source, column in columns.items():
        known = survey.monomial(column)
        dims[source] = define("size", column, source) if known is None else known

    def described(source: str, leaf: Any) -> Shape | Any:
        if isinstance(leaf, torch.Tensor):
            return tuple(dims[f"{source}.shape[{axis}]"] for axis in range(leaf.dim()))
        if source not in dims and any(each[source] != leaf for each in leaves):
            raise Unsupported("an argument that is no tensor changes from call to call")
        return dims.get(source, leaf)

    return lines, {source: described(source, leaf) for source, leaf in leaves[0].items()}


def _numbers(leaves: Leaves) -> dict[str, int]:
    found: dict[str, int] = {}
    for source, leaf in leaves.items():
        if isinstance(leaf, torch.Tensor):
            found |= {f"{source}.shape[{axis}]": size for axis, size in enumerate(leaf.shape)}
        elif type(leaf) is int:
            found[source] = leaf
    return found
