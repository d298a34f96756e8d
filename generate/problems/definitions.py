"""Rewrite a definition of SOL-ExecBench or flashinfer-bench, with its workloads, as an ordinary problem.

A definition names its axes and inputs, and has a reference function `run`. Each workload gives the variable axes a
value. Nothing here runs the reference.
"""

import keyword
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field, NonNegativeInt, ValidationError

from ...schemas import InputError
from ...schemas.problem import EVALUATION_ONLY
from .tables import read_rows

_DRAWS = {
    **{name: f"torch.randn({{}}, dtype=torch.{name})" for name in ("float64", "float32", "float16", "bfloat16")},
    **{name: f"torch.randn({{}}).to(torch.{name})" for name in ("float8_e4m3fn", "float8_e5m2")},
    "int8": "torch.randint(-128, 128, {}, dtype=torch.int8)",
    "bool": "torch.rand({}) < 0.5",
}
"""Wider integers are missing: they are mostly indices, and a definition does not say into what."""
_OURS = r"\b(Model|get_inputs|get_init_inputs|VARYING)\b"


def _python_name(name: str) -> str:
    if not name.isidentifier() or keyword.iskeyword(name) or name in ("self", "run", "torch"):
        raise ValueError(f"{name!r} cannot be the name of a variable")
    return name


Name = Annotated[str, AfterValidator(_python_name)]


class _Constant(BaseModel):
    type: Literal["const"]
    value: NonNegativeInt


class _Variable(BaseModel):
    type: Literal["var"]


class _Derived(BaseModel):
    type: Literal["expr"]
    expression: str = Field(pattern=r"^[\w +*/%()-]+$")


class _Tensor(BaseModel):
    shape: list[str] | None
    dtype: str


class _Definition(BaseModel):
    axes: dict[Name, Annotated[_Constant | _Variable | _Derived, Field(discriminator="type")]]
    inputs: dict[Name, _Tensor]
    reference: str
    description: str | None = None
    constraints: list[str] | None = None
    custom_inputs_entrypoint: Name | None = None


class _Source(BaseModel):
    type: Literal["random", "scalar", "safetensors", "custom"] = "random"
    value: bool | int | float | None = None


class _Workload(BaseModel):
    axes: dict[str, NonNegativeInt]
    inputs: dict[str, _Source] = {}


def is_definition(fields: Mapping[str, Any] | None) -> bool:
    return {"axes", "inputs", "reference"} <= set(fields or ())


def credit(path: Path) -> tuple[str | None, str | None]:
    """The origin and the licence, which only the folders above a definition tell."""
    for folder in path.resolve().parents:
        name = re.sub(r"\W|_", "", folder.name.lower())
        if name.startswith(("flashinfertrace", "flashinferbench")):
            return "flashinfer-bench", "apache-2.0"
        if name.startswith("solexecbench") or (folder / "src/sol_execbench").is_dir():
            is_example = path.resolve().is_relative_to(folder / "examples")
            return "SOL-ExecBench", "apache-2.0" if is_example else EVALUATION_ONLY
    return None, None


def as_code(fields: Mapping[str, Any], path: Path) -> str:
    """Raises `InputError`, with a reason that names no file, so that like refusals are reported together."""
    try:
        definition = _Definition.model_validate(fields)
        return _write(definition, _workloads(path))
    except ValidationError as error:
        first = error.errors()[0]
        what = "a workload" if error.title == _Workload.__name__ else "the definition"
        raise InputError(f"{what} is wrong at {'.'.join(map(str, first['loc']))}: {first['msg']}") from None


def _workloads(definition: Path) -> list[_Workload]:
    """SOL-ExecBench keeps them beside the definition, and flashinfer-bench in a tree like that of the definitions."""
    definition = definition.resolve()
    trees = (folder for folder in definition.parents if folder.name == "definitions")
    places = [folder.with_name("workloads") / definition.relative_to(folder).with_suffix(".jsonl") for folder in trees]
    path = next((place for place in (*places, definition.with_name("workload.jsonl")) if place.is_file()), None)
    found = []
    for row in read_rows(path) if path else ():
        if row.fields is None:
            raise InputError(f"{row.place}: {row.error}")
        found.append(_Workload.model_validate(row.fields.get("workload", row.fields)))
    return found


def _write(definition: _Definition, workloads: Sequence[_Workload]) -> str:
    variable = [name for name, axis in definition.axes.items() if isinstance(axis, _Variable)]
    if missing := [name for name in variable for workload in workloads if name not in workload.axes]:
        raise InputError(f"a workload has no value for the axis {missing[0]}")
    # An empty tensor is no size to tune for.
    workloads = [workload for workload in workloads if all(workload.axes[name] for name in variable)]
    if variable and not workloads:
        raise InputError("it has no workloads to give its sizes, in workload.jsonl beside it or under workloads/")
    by_size = sorted(workloads, key=lambda workload: math.prod(workload.axes[name] for name in variable))
    usual = by_size[len(by_size) // 2] if by_size else _Workload(axes={})
    values = {name: [workload.axes[name] for workload in workloads] for name in variable}
    ranges = {name: (min(each), max(each)) for name, each in values.items() if min(each) < max(each)}

    entry = definition.custom_inputs_entrypoint and re.sub(_OURS, r"their_\1", definition.custom_inputs_entrypoint)
    sources = {
        name: usual.inputs.get(name, _Source(type="custom" if entry else "random")) for name in definition.inputs
    }
    if any(source.type == "safetensors" for workload in workloads for source in workload.inputs.values()):
        raise InputError("some inputs are recorded in safetensors files, and cannot be drawn at other sizes")
    draws = [f"        {_draw(definition, name, source)},  # {name}" for name, source in sources.items()]
    for constraint in definition.constraints or ():
        if set(re.findall(r"\w+", constraint)) & set(ranges):
            raise InputError(f"its sizes could not vary freely, because of the constraint {constraint!r}")

    lines = []
    for name, axis in definition.axes.items():
        if name not in ranges and not isinstance(axis, _Derived):
            lines.append(f"{name} = {axis.value if isinstance(axis, _Constant) else usual.axes[name]}")
    derived = {name: axis.expression for name, axis in definition.axes.items() if isinstance(axis, _Derived)}
    lines += [f"{name} = int({expression})" for name, expression in derived.items()]
    if any(source.type == "custom" for source in sources.values()):
        given = [f"{name}={name}" for name in definition.axes]
        given += [f"{name}={_draw(definition, name, one)}" for name, one in sources.items() if one.type == "scalar"]
        lines.append(f"custom = {entry}(dict({', '.join(given)}), torch.get_default_device())")
    names = ", ".join(definition.inputs)
    reference = re.sub(_OURS, r"their_\1", definition.reference).strip()
    return "\n".join(
        [
            *(f"# {line}" for line in (definition.description or "").splitlines()),
            reference + "\n\n\nimport torch" * (not re.search(r"^import torch$", reference, re.MULTILINE)),
            f"\n\nclass Model(torch.nn.Module):\n    def forward(self, {names}):\n        return run({names})",
            *([f"\n\nVARYING = {ranges}".replace("'", '"')] if ranges else []),
            f"\n\ndef get_inputs({', '.join(f'{name}={usual.axes[name]}' for name in ranges)}):",
            *(f"    {line}" for line in lines),
            "    return [",
            *draws,
            "    ]\n\n\ndef get_init_inputs():\n    return []\n",
        ]
    )


def _draw(definition: _Definition, name: str, source: _Source) -> str:
    tensor = definition.inputs[name]
    if source.type == "custom":
        if not definition.custom_inputs_entrypoint:
            raise InputError(f"its input {name} is custom, and it names no custom_inputs_entrypoint")
        return f'custom["{name}"]'
    if source.type == "scalar" and source.value is not None:
        return repr(source.value) if math.isfinite(source.value) else f'float("{source.value}")'
    if tensor.shape is None:
        raise InputError(f"its workloads give no value for the scalar {name}")
    if unknown := [axis for axis in tensor.shape if axis not in definition.axes and not axis.isdecimal()]:
        raise InputError(f"its input {name} has the axis {unknown[0]!r}, which it does not define")
    if tensor.dtype not in _DRAWS:
        why = "may hold indices, whose limits it does not state" if "int" in tensor.dtype else "cannot be drawn"
        raise InputError(f"its input {name} of dtype {tensor.dtype!r} {why}")
    return _DRAWS[tensor.dtype].format(f"({', '.join(tensor.shape)}{',' * (len(tensor.shape) == 1)})")
