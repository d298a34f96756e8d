"""Watch a model's ATen calls. Each becomes a lazy value if it has a lowering, and else a line of PyTorch."""

import math
import re
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from .graph import C_TYPES, Buffer, Call, Unsupported
from .lowering import DECOMPOSED, LOWERINGS, per_channel
from .values import StepGraph, TracedValue

MAX_OPERATORS = 5000
CONVOLUTIONS = {f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)}
METHODS = re.compile("chunk|expand|(un)?flatten|narrow|permute|reshape|select|(un)?squeeze|t|transpose|unbind")
SPELLINGS = {
    **{name: f"torch.{name}" for name in (*CONVOLUTIONS, "matmul", "mm", "bmm", "cat", "stack", "einsum", "dropout")},
    **{name: f"torch.nn.functional.{name}" for name in ("linear", "scaled_dot_product_attention")},
}


class Recorder(TorchDispatchMode):
    """Use it under `inference_mode`, where composite operators such as `layer_norm` arrive whole, on any device."""

    def __init__(self, device_source: str) -> None:
        super().__init__()
        self.graph = StepGraph()
        self.operators: list[str] = []
        self._device_source = device_source
        self._values: dict[int, TracedValue] = {}
        self._sharing: defaultdict[int, list[torch.Tensor]] = defaultdict(list)

    def bind(self, tensor: torch.Tensor, value: TracedValue) -> None:
        self._values[id(tensor)] = value
        self._sharing[tensor.untyped_storage()._cdata].append(tensor)  # which also keeps its id in use

    def value(self, tensor: torch.Tensor) -> TracedValue:
        if id(tensor) not in self._values:
            raise Unsupported("it reads a tensor that was changed through a view, or that is no input or attribute")
        return self._values[id(tensor)]

    def spell(self, argument: Any, inputs: list[Buffer]) -> str:
        """Python for an argument. Its tensors are written out, and added to `inputs`."""
        if isinstance(argument, torch.Tensor | TracedValue):
            inputs.append((argument if isinstance(argument, TracedValue) else self.value(argument)).write_out())
            return inputs[-1].python
        if type(argument) is dict:
            return "{" + ", ".join(f"{key!r}: {self.spell(item, inputs)}" for key, item in argument.items()) + "}"
        if isinstance(argument, list | tuple):
            items = ", ".join(self.spell(item, inputs) for item in argument)
            return f"[{items}]" if isinstance(argument, list) else f"({items}{',' * (len(argument) == 1)})"
        if isinstance(argument, torch.device):
            return self._device_source
        if isinstance(argument, float) and not math.isfinite(argument):
            return f'float("{argument}")'
        if not isinstance(argument, int | float | str | torch.dtype | torch.layout | torch.memory_format | None):
            raise Unsupported(f"it passes on a {type(argument).__name__}")
        return repr(argument)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        if DECOMPOSED.fullmatch(name):
            with self:
                result = decomposition_table.get(func, func.decompose)(*args, **kwargs)
            if result is not NotImplemented:
                return result
        result = func(*args, **kwargs)
        tensors = [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
        if not tensors or name == "detach_":
            return result
        self.operators.append(name)
        if len(self.operators) > MAX_OPERATORS:
            raise Unsupported(f"it runs more than {MAX_OPERATORS} operators")
        if func._schema.is_mutable:
            self._change_in_place(func, name, args, kwargs)
        else:
            for tensor, value in zip(tensors, self._record(func, name, args, kwargs, result), strict=True):
                self.bind(tensor, value)
        return result

    def _change_in_place(self, func: Any, name: str, args: Any, kwargs: Any) -> None:
        """The tensor takes the pure operator's value. Other views of its memory must then not be read again."""
        target, old = args[0], self.value(args[0])
        if name == "add_" and str(old.buffer and old.buffer.source).endswith(".num_batches_tracked"):
            self.graph.effects.append(Call(f"{self.spell(target, [])}.add_({args[1]})", (), ()))
            return
        pure = getattr(getattr(torch.ops.aten, name.removesuffix("_"), None), func._overloadname, None)
        sharing = self._sharing[target.untyped_storage()._cdata]
        held = (self._values[id(tensor)].buffer for tensor in sharing if id(tensor) in self._values)
        if any(buffer and str(buffer.source).startswith("self.") for buffer in held):
            raise Unsupported("it changes its own weights or buffers")
        if pure is None or pure._schema.is_mutable or torch.Tag.inplace_view in func.tags:
            raise Unsupported(f"it changes a tensor in place, with {name}")
        with self:
            new = self.value(pure(*args, **kwargs).to(target.dtype))
        for tensor in sharing:
            self._values.pop(id(tensor), None)
        self.bind(target, new)

    def _record(self, func: Any, name: str, args: Any, kwargs: Any, result: Any) -> list[TracedValue]:
        tensors = [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
        if name in ("lift_fresh", "lift_fresh_copy"):
            return [self._literal(args[0])]
        if name == "scalar_tensor" and result.dtype == torch.float32:
            (stored,) = self._call(func, name, args, kwargs, result)
            return [TracedValue(self.graph, (), float(args[0]), via_torch=stored.write_out)]
        given = {spec.name: spec.default_value for spec in func._schema.arguments}
        given |= dict(zip(given, args, strict=False)) | kwargs
        a = SimpleNamespace(**tree_map_only(torch.Tensor, self.value, given), op=name, out=tuple(tensors[0].shape))
        copies = name in ("clone", "contiguous", "detach", "alias", "to", "_to_copy", "type_as")
        idle = name in ("dropout", "feature_dropout") and not (a.train and a.p)
        if (copies or idle) and result.dtype == args[0].dtype:
            return [self.value(args[0])]
        if name == "as_strided":
            raise Unsupported("it depends on strides, through as_strided")
        operands = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        fusible = all(dtype_name(tensor) in C_TYPES and tensor.numel() for tensor in (*tensors, *operands))
        if fusible and func.is_view and not copies and tensors[0].dtype == args[0].dtype:
            return self._views(func, name, args, kwargs, result)
        if fusible and name in CONVOLUTIONS and a.bias and len(a.out) == int(name[-2]) + 2:
            (product,) = self._call(func, name, (*args[:2], None, *args[3:]), kwargs, result)
            return [product + per_channel(a.bias, len(a.out))]
        # Kernels compute in float, which would round large integers.
        if fusible and name in LOWERINGS and any(tensor.is_floating_point() for tensor in operands):
            try:
                values = tree_leaves(LOWERINGS[name](a))
            except (Unsupported, AttributeError):  # the latter: an overload with other arguments
                pass
            else:
                return [self._shaped(value, tensor, name) for value, tensor in zip(values, tensors, strict=True)]
        return self._call(func, name, args, kwargs, result)

    def _shaped(self, value: TracedValue, tensor: torch.Tensor, label: str) -> TracedValue:
        shaped = TracedValue(self.graph, tuple(tensor.shape), value.expr, dtype_name(tensor), label)
        if (buffer := value.buffer) and buffer.shape == shaped.shape and not buffer.source:
            shaped.buffer = buffer
        elif buffer and not buffer.source:
            view = self.graph.buffer(label, shaped.shape, shaped.dtype)
            call = Call(f"{buffer.python}.reshape({list(shaped.shape)})", (buffer,), (view,))
            shaped.via_torch = self.graph.add(call)[0].write_out
        return shaped

    def _literal(self, tensor: torch.Tensor) -> TracedValue:
        if id(tensor) in self._values:
            return self.value(tensor)
        with torch.utils._python_dispatch._disable_current_modes():
            content: Any = tensor.tolist()
        text = f"torch.tensor({self.spell(content, [])}, dtype={tensor.dtype}, device={self._device_source})"
        (stored,) = self.graph.add(Call(text, (), (self.graph.buffer("constant", tensor.shape, dtype_name(tensor)),)))
        if tensor.dim() == 0 and stored.dtype in C_TYPES:
            return TracedValue(self.graph, (), float(content), stored.dtype, via_torch=stored.write_out)
        return stored

    def _views(self, func: Any, name: str, args: Any, kwargs: Any, result: Any) -> list[TracedValue]:
        """What a view does is read off a dense probe, so none needs a rule of its own."""
        base = self.value(args[0])
        probes = tree_leaves(func(torch.empty(base.shape, dtype=args[0].dtype), *args[1:], **kwargs))

        @cache
        def taken() -> list[TracedValue]:
            return self._call(func, name, (base, *args[1:]), kwargs, result)

        def via_torch(number: int) -> Callable[[], Buffer]:
            return lambda: taken()[number].write_out()

        views = [base.view(probe.shape, probe.stride(), probe.storage_offset()) for probe in probes]
        for number, view in enumerate(views):
            view.via_torch = via_torch(number)
        return views

    def _call(self, func: Any, name: str, args: Any, kwargs: Any, result: Any) -> list[TracedValue]:
        inputs: list[Buffer] = []
        words = [self.spell(arg, inputs) for arg in args]
        words += [f"{key}={self.spell(arg, inputs)}" for key, arg in kwargs.items()]
        if name == "view" and func._overloadname == "default":
            name = "reshape"  # our results need not have the strides that the reference's had
        if name == "numpy_T":
            text = f"{words[0]}.T"
        elif METHODS.fullmatch(name):
            text = f"{words[0]}.{name}({', '.join(words[1:])})"
        else:
            text = f"{SPELLINGS.get(name, f'torch.ops.{func}')}({', '.join(words)})"
        outputs = tuple(self.graph.buffer(name, each.shape, dtype_name(each)) for each in tree_leaves(result))
        return self.graph.add(Call(text, tuple(inputs), outputs, unpack=not isinstance(result, torch.Tensor)))


def dtype_name(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")
