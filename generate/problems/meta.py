"""Run a problem on meta tensors, which cost no memory at any size: for its graph, and for its size."""

import os
import sys
import types
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.fx.experimental._config
from torch.overrides import TorchFunctionMode

from ...schemas.varying import Sizes, varying_sizes
from ...verify.device.models import seed_everything
from .graph import Tracer, Watcher, tensors_in

_READS_A_VALUE = ("item", "_local_scalar_dense", "is_nonzero")
_RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")
_pretrained: dict[str, torch.nn.Module] = {}


class _Results(Watcher):
    """Notes the size of every tensor that is computed."""

    def __init__(self) -> None:
        super().__init__()
        self.sizes = [0]
        self.calls = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func._opname in _READS_A_VALUE and args[0].is_meta:  # Any value serves.
            return False if func._opname == "is_nonzero" else 0.0 if args[0].is_floating_point() else 0
        if func._opname in _RECURRENT and func._overloadname == "input" and args[0].is_meta:
            return _one_step(func, *args)
        if func._opname == "convolution" and args[6] and args[0].shape[1] != args[1].shape[0]:
            raise RuntimeError("a transposed convolution got other channels")  # The meta kernel lets that pass.
        result = func(*args, **(kwargs or {}))
        if not func.is_view:
            self.sizes.append(_bytes(result))
            self.calls += func._opname != "clone"  # Whether a reshape copies depends on the sizes.
        return result


class _Here(TorchFunctionMode):
    """Whatever device the problem asks for, it gets this one. The sandbox has no GPU."""

    def __init__(self, device: str) -> None:
        super().__init__()
        self._device = device

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def here(value: Any) -> Any:
            is_device = isinstance(value, torch.device) or (isinstance(value, str) and value.startswith("cuda"))
            return torch.device(self._device) if is_device else value

        if func is torch.Tensor.cuda:
            return args[0]
        return func(*map(here, args), **{name: here(value) for name, value in (kwargs or {}).items()})


def _one_step(func: Any, sequence: torch.Tensor, *rest: Any) -> tuple[torch.Tensor, ...]:
    """One step gives the shapes, and all of them would take a minute."""
    output, *states = func(sequence.narrow(1 if rest[-1] else 0, 0, 1), *rest)
    return output.new_empty(*sequence.shape[:2], output.shape[2]), *states


def _construct(code: str, device: str, sizes: Sizes) -> tuple[torch.nn.Module, list[Any]]:
    torch.fx.experimental._config.meta_nonzero_assume_all_nonzero = True
    seed_everything(0)  # A model that picks a branch at random must still have one graph.
    problem = sys.modules["problem"] = types.ModuleType("problem")
    problem.__file__ = os.path.abspath("problem.py")
    with torch.device(device), _Here(device), _Results():
        exec(compile(code, "problem", "exec"), problem.__dict__)
        settings, inputs = problem.get_init_inputs(), list(problem.get_inputs(**sizes))
        if "from_pretrained" not in code:
            return problem.Model(*settings).to(device), inputs
    if (key := repr(settings)) not in _pretrained:  # It refuses the meta device, so the weights are loaded, once.
        _pretrained[key] = problem.Model(*settings).to(device)
    return _pretrained[key], inputs


def trace(code: str, devices: Sequence[str] = ("meta", "cpu")) -> dict[str, Any]:
    """The graph's id, and the facts by which sets of problems are compared."""
    try:
        return _trace_on(code, devices[0])
    except Exception:  # It may need its tensors' values.
        if len(devices) == 1:
            raise
    _pretrained.clear()
    return trace(code, devices[1:])


def _trace_on(code: str, device: str) -> dict[str, Any]:
    torch.backends.mha.set_fastpath_enabled(False)
    model, inputs = _construct(code, device, {})
    with torch.device(device), _Here(device), torch.inference_mode(), _Results(), Tracer(inputs) as tracer:
        outputs = model.eval()(*inputs)
    given, returned = list(tensors_in(inputs)), list(tensors_in(outputs))
    return {
        "graph": tracer.id(outputs),
        "calls": tracer.operators,
        "inputs": len(given),
        "outputs": len(returned),
        "dtypes": sorted({str(tensor.dtype).removeprefix("torch.") for tensor in given + returned}),
    }


class Footprint(NamedTuple):
    peak: int
    """The bytes of the inputs, the weights and the largest computed tensor."""
    total: int
    """Those with every computed tensor, to tell progress by."""
    calls: int


def measure(code: str) -> Footprint:
    """At the greatest of the sizes that vary. It raises if the problem fails there, or at the least."""
    if ranges := varying_sizes(code):
        _measure_at(code, {name: one.low for name, one in ranges.items()})
    return _measure_at(code, {name: one.high for name, one in ranges.items()})


def _measure_at(code: str, sizes: Sizes) -> Footprint:
    model, inputs = _construct(code, "meta", sizes)
    held = _bytes([inputs, list(model.parameters()), list(model.buffers())])
    with torch.device("meta"), _Here("meta"), torch.no_grad(), _Results() as results:
        model(*inputs)
    return Footprint(held + max(results.sizes), held + sum(results.sizes), results.calls)


def _bytes(tree: object) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors_in(tree))
