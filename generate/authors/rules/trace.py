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

from ....schemas import Device
from ....schemas.varying import varying_sizes
from .elementwise import ignores_shapes
from .graph import UNTRACED, Buffer, Call, Plan, Unsupported
from .recorder import Recorder, dtype_name, order_of
from .reference import constructor_of
from .signature import Leaves, argument_names, leaves_of, read_sizes
from .survey import Note, SizeSurvey, aligned, points

NO_WORK = (
    "it has no floating-point pointwise operation or reduction, and the rules leave products and copies to PyTorch"
)


def trace(code: str, device: Device, training: bool) -> Plan:
    if "from_pretrained" in code:
        return Plan(device, nothing="it loads a pretrained model, which cannot be built on fake tensors")
    problem = sys.modules["traced_problem"] = types.ModuleType("traced_problem")
    fake_log = logging.getLogger("torch._subclasses.fake_tensor")
    try:
        with (
            mock.patch.object(fake_log, "disabled", True),
            mock.patch.object(torch.utils, "swap_tensors", _take_over),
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


def _take_over(weight: torch.Tensor, converted: torch.Tensor) -> None:
    """`Module.to` swaps a fake weight for its conversion, which fails since the fake mode refers to both."""
    weight.data = converted


def _trace(problem: types.ModuleType, code: str, device: Device, training: bool) -> Plan:
    settings = problem.get_init_inputs()
    try:
        model = problem.Model(*settings).train(training)
    except DataDependentOutputException:  # the constructor computes with its tensors, so it gets real ones
        with unset_fake_temporarily():
            model = problem.Model(*problem.get_init_inputs()).train(training)
    surveyed = points(varying_sizes(code))
    inputs = [problem.get_inputs(**sizes) for sizes in surveyed]
    names = argument_names(model, len(inputs[0]))
    leaves = [leaves_of(names, each) for each in inputs]
    tensors = {source: leaf for source, leaf in leaves[0].items() if isinstance(leaf, torch.Tensor)}
    others = {source: leaf for source, leaf in leaves[0].items() if source not in tensors}
    if not tensors:
        raise Unsupported("it takes no tensor")
    again = problem.get_inputs(**surveyed[0])
    if any(leaves_of(names, again)[source] != leaf for source, leaf in others.items()):
        raise Unsupported("an argument that is no tensor changes from call to call")

    device_source = f"{next(iter(tensors))}.device"
    scouted: list[list[Note]] = []
    traces = []
    for sizes, each in zip(surveyed, inputs, strict=True) if len(surveyed) > 1 else ():
        scout = Recorder(device_source)
        _record(scout, model, names, each, {})
        scouted.append(scout.notes)
        traces.append(aligned(scouted[0], scout.notes, sizes))
    recorder = Recorder(device_source)
    survey = SizeSurvey(recorder.graph, traces, set(names))
    recorder.survey = survey if traces else None
    lines, described = read_sizes(survey, surveyed, leaves)
    steps = recorder.graph.needed(_record(recorder, model, names, again, described))
    if all(isinstance(step, Call) for step in steps):
        raise Unsupported(NO_WORK)

    lines += [f"expect_tensor({source}, {described[source]}, {tensor.dtype})" for source, tensor in tensors.items()]
    lines += [f"expect({source}, {recorder.spell(described[source], [])})" for source in others]
    if any(re.search("dropout|batch_norm|instance_norm", name) for name in recorder.operators):
        lines.append(f"expect(self.training, {training})")
    opening = [f"def forward(self, {', '.join(names)}):", *(f"    {line}" for line in lines)]
    bound = inspect.signature(problem.Model).bind(*settings)
    bound.apply_defaults()
    imports, definitions = constructor_of(code, bound.arguments)
    any_shape = ignores_shapes(recorder.operators, code)
    return Plan(device, None, steps, imports, definitions, tuple(opening), device_source, ignores_shapes=any_shape)


def _record(recorder: Recorder, model: torch.nn.Module, names: list[str], inputs: list[Any], shapes: Leaves) -> Call:
    """Run the model once, and give its `return`. `shapes` has those of the inputs, where they are not as given."""
    tensors = {source: leaf for source, leaf in leaves_of(names, inputs).items() if isinstance(leaf, torch.Tensor)}
    is_hurried = recorder.survey is not None  # At the least sizes, the host's time is all that counts.
    weights, taken = dict(_weights(model, is_hurried)), set(names)
    for source, tensor in (tensors | weights).items():
        name = re.sub(
            r"\W+", "_", re.sub(r"^self\b|get_submodule|\b_(modules|parameters|buffers)\b", "", source)
        ).strip("_")
        name = f"in_{name}" if source in tensors else f"w_{name}"
        name += f"_{len(taken)}" * (name in taken)
        taken.add(name)
        buffer = Buffer(name, shapes.get(source, tuple(tensor.shape)), dtype_name(tensor), source, order_of(tensor))
        recorder.bind(tensor, recorder.graph.stored(buffer), name)
    with recorder:
        result = model(*inputs)
    if any(weights.get(source) is not tensor for source, tensor in _weights(model, is_hurried)):
        raise Unsupported("it keeps state from one call to the next")
    return recorder.returning(result)


def _weights(model: torch.nn.Module, is_hurried: bool) -> Iterator[tuple[str, torch.Tensor]]:
    """Every tensor that the model holds, by the expression that finds it.

    `self.norm.weight` fails twice as an ordinary attribute first, so a hurried one goes straight to the dicts.
    """
    for path, module in model.named_modules():
        parts = path.split(".") if path else []
        owner = ".".join(["self", *parts])
        if is_hurried:
            owner = "self" + "".join(f'._modules["{part}"]' for part in parts)
        elif not all(part.isidentifier() for part in parts):
            owner = f'self.get_submodule("{path}")'
        for kind in ("_parameters", "_buffers"):
            for name, tensor in getattr(module, kind).items():
                if tensor is not None:
                    is_plain = name.isidentifier() and not is_hurried
                    yield f"{owner}.{name}" if is_plain else f'{owner}.{kind}["{name}"]', tensor
        for name, tensor in vars(module).items():
            if isinstance(tensor, torch.Tensor):
                yield f"{owner}.{name}", tensor
