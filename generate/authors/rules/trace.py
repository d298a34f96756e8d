"""Run a problem on fake tensors, which cost no memory at any size, and make a `Plan` of what it did."""

import contextlib
import inspect
import io
import logging
import re
import sys
import types
import warnings
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensorMode,
    unset_fake_temporarily,
)
from torch.utils._pytree import keystr, tree_flatten_with_path

from ....schemas import Device
from .elementwise import ignores_shapes
from .graph import UNTRACED, Buffer, Call, Plan, Unsupported
from .recorder import Recorder, dtype_name
from .reference import constructor_of

NO_WORK = "it has no float32 pointwise operation or reduction, and the rules leave products and copies to PyTorch"


def trace(code: str, device: Device, training: bool) -> Plan:
    if "from_pretrained" in code:
        return Plan(device, nothing="it loads a pretrained model, which cannot be built on fake tensors")
    problem = sys.modules["traced_problem"] = types.ModuleType("traced_problem")
    fake_log = logging.getLogger("torch._subclasses.fake_tensor")
    try:
        with (
            mock.patch.object(fake_log, "disabled", True),
            contextlib.redirect_stdout(io.StringIO()),
            warnings.catch_warnings(action="ignore"),
            torch.inference_mode(),
            FakeTensorMode(allow_non_fake_inputs=True),
        ):
            exec(compile(code, "problem", "exec"), problem.__dict__)
            return _trace(problem, code, device, training)
    except Unsupported as error:
        return Plan(device, nothing=str(error))
    except (DataDependentOutputException, DynamicOutputShapeException):
        return Plan(device, nothing="it reads a tensor's values to decide what to do, or how large a result is")
    except (Exception, SystemExit) as error:
        return Plan(device, nothing=f"{UNTRACED} ({type(error).__name__}: {str(error).partition(chr(10))[0]})")


def _trace(problem: types.ModuleType, code: str, device: Device, training: bool) -> Plan:
    settings, inputs = problem.get_init_inputs(), problem.get_inputs()
    try:
        model = problem.Model(*settings).train(training)
    except DataDependentOutputException:  # the constructor computes with its tensors, so it gets real ones
        with unset_fake_temporarily():
            model = problem.Model(*problem.get_init_inputs()).train(training)
    names = _argument_names(model, len(inputs))
    leaves = _leaves(names, inputs)
    tensors = {source: leaf for source, leaf in leaves.items() if isinstance(leaf, torch.Tensor)}
    others = {source: leaf for source, leaf in leaves.items() if source not in tensors}
    if not tensors:
        raise Unsupported("it takes no tensor")
    if any(_leaves(names, problem.get_inputs())[source] != leaf for source, leaf in others.items()):
        raise Unsupported("an argument that is no tensor changes from call to call")

    device_source = f"{next(iter(tensors))}.device"
    recorder, weights = Recorder(device_source), dict(_weights(model))
    taken: set[str] = set()
    for source, tensor in (tensors | weights).items():
        name = re.sub(r"\W+", "_", re.sub(r"^self\W+|get_submodule", "", source)).strip("_")
        name = f"in_{name}" if source in tensors else f"w_{name}"
        name += f"_{len(taken)}" * (name in taken)
        taken.add(name)
        recorder.bind(tensor, recorder.graph.stored(Buffer(name, tuple(tensor.shape), dtype_name(tensor), source)))
    with recorder:
        result = model(*inputs)
    if any(weights.get(source) is not tensor for source, tensor in _weights(model)):
        raise Unsupported("it keeps state from one call to the next")

    returned: list[Buffer] = []
    text = recorder.spell(result, returned)
    steps = recorder.graph.needed(Call(f"return {text}", tuple(returned), ()))
    if all(isinstance(step, Call) for step in steps):
        raise Unsupported(NO_WORK)

    fixed = {
        f"[{name}.shape, {name}.dtype, {name}.device.type]": f'[{tuple(tensor.shape)}, {tensor.dtype}, "{device}"]'
        for name, tensor in tensors.items()
    }
    fixed |= {source: recorder.spell(leaf, []) for source, leaf in others.items()}
    if any(re.search("dropout|batch_norm|instance_norm", name) for name in recorder.operators):
        fixed["self.training"] = str(training)
    opening = [f"def forward(self, {', '.join(names)}):", *(f"    expect({k}, {v})" for k, v in fixed.items())]
    bound = inspect.signature(problem.Model).bind(*settings)
    bound.apply_defaults()
    imports, definitions = constructor_of(code, bound.arguments)
    any_shape = ignores_shapes(recorder.operators, code)
    return Plan(device, None, steps, imports, definitions, tuple(opening), device_source, ignores_shapes=any_shape)


def _argument_names(model: torch.nn.Module, count: int) -> list[str]:
    parameters = inspect.signature(model.forward).parameters.values()
    names = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    names += [f"input{number}" for number in range(len(names), count)]
    # Steps are named like relu_1, and the file has functions of its own.
    return [name + "_" * bool(re.search(r"_\d+$|^(launch|expect|torch)$", name)) for name in names[:count]]


def _leaves(names: list[str], inputs: list[Any]) -> dict[str, Any]:
    return {
        name + keystr(path): leaf
        for name, argument in zip(names, inputs, strict=True)
        for path, leaf in tree_flatten_with_path(argument)[0]
    }


def _weights(model: torch.nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    """Every tensor that the model holds, by the expression that finds it."""
    for path, module in model.named_modules():
        plain = all(part.isidentifier() for part in path.split("."))
        owner = "self" if not path else f"self.{path}" if plain else f'self.get_submodule("{path}")'
        for name, tensor in (module._parameters | module._buffers).items():
            if tensor is not None:
                yield f"{owner}.{name}" if name.isidentifier() else f'self.get_parameter("{path}.{name}")', tensor
        for name, tensor in vars(module).items():
            if isinstance(tensor, torch.Tensor):
                yield f"{owner}.{name}", tensor
