"""Records one run of a model: its calls of PyTorch in order, and the tree of layers that made them."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.overrides import TorchFunctionMode, resolve_name
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from .taps import Site, tapped

_READS_VALUES = {"item", "tolist", "numpy", "equal", "allclose", "nonzero", "is_nonzero", "data_ptr", "__contains__"}
_READS_VALUES |= {f"__{name}__" for name in ("bool", "int", "float", "index", "array")}
_DEPENDS_ON_THE_MODE = (torch.nn.modules.batchnorm._NormBase, torch.nn.modules.dropout._DropoutNd, torch.nn.RReLU)


@dataclass(frozen=True)
class Held:
    """Stands for a tensor, which need not be kept."""

    number: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype


@dataclass(frozen=True)
class TorchCall:
    function: str
    """Such as "torch.Tensor.mul" or, for one of torch.nn's own layers, "nn.Linear"."""
    module: torch.nn.Module | None
    args: Any
    kwargs: Any
    result: Any
    written: tuple[Held, ...]
    """The arguments that it changed in place."""
    is_view: bool
    reads_values: bool


@dataclass
class LayerCall:
    site: Site
    layer: Any
    place: str
    args: Any
    kwargs: Any
    extremes: dict[int, tuple[int, int]]
    """The least and the greatest value of each argument that holds integers."""
    result: Any = None
    operations: list[TorchCall] = field(default_factory=list)
    children: list["LayerCall"] = field(default_factory=list)
    changes_arguments: bool = False

    @property
    def function(self) -> str | None:
        return self.site.name.partition(":")[2] or None

    @property
    def title(self) -> str:
        return self.function or type(self.layer).__name__


class Recording(TorchFunctionMode):
    def __init__(self, model: torch.nn.Module, run: Callable[[], Any]) -> None:
        super().__init__()
        self.calls: dict[Site, LayerCall] = {}
        self._numbers, self._count = WeakIdKeyDictionary(), itertools.count()
        self._operations: list[TorchCall] = []
        self._open: list[LayerCall] = []
        self._quiet = False
        with tapped(model, self._around), self:
            run()

    def number(self, tensor: torch.Tensor) -> int:
        if tensor not in self._numbers:
            self._numbers[tensor] = next(self._count)
        return self._numbers[tensor]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        call = functools.partial(func, *args, **(kwargs or {}))
        return call() if self._quiet else self._record(resolve_name(func) or repr(func), None, args, kwargs or {}, call)

    def _around(self, site: Site, layer: Any, args: tuple, kwargs: dict[str, Any], call: Callable[[], Any]) -> Any:
        with torch._C.DisableTorchFunction():
            tensors = _tensors((args, kwargs))
            versions = [one._version for one in tensors]
            whole = [one for one in tensors if one.numel() and not (one.is_floating_point() or one.is_complex())]
            extremes = {self.number(one): (int(one.min()), int(one.max())) for one in whole}
            this = self.calls[site] = LayerCall(site, layer, site.name, self._held(args), self._held(kwargs), extremes)
        if self._open:
            self._open[-1].children.append(this)
            this.place = f"{self._open[-1].place}.{this.function}".lstrip(".") if this.function else this.place
        self._open.append(this)
        start = len(self._operations)
        try:
            with torch._C.DisableTorchFunction():
                whole_layer = not self._quiet and not isinstance(layer, _DEPENDS_ON_THE_MODE) and constructor_of(layer)
            result = self._record(f"nn.{this.title}", layer, args, kwargs, call) if whole_layer else call()
        finally:
            self._open.pop()
        with torch._C.DisableTorchFunction():
            this.result, this.operations = self._held(result), self._operations[start:]
            this.changes_arguments = versions != [one._version for one in tensors]
        return result

    def _record(self, function: str, module: Any, args: Any, kwargs: Any, call: Callable[[], Any]) -> Any:
        self._quiet = True
        try:
            tensors = _tensors((args, kwargs))
            versions, given = [one._version for one in tensors], (self._held(args), self._held(kwargs))
            results = _tensors(result := call())
            written = tuple(self._held(one) for one, was in zip(tensors, versions, strict=True) if one._version != was)
            reads_values = function.rpartition(".")[2] in _READS_VALUES
            does_nothing = any(result is one for one in tensors)
            if written or reads_values or (results and not does_nothing):
                storages = {one.untyped_storage()._cdata for one in tensors}
                is_view = not written and all(one.untyped_storage()._cdata in storages for one in results)
                held = self._held(result)
                self._operations.append(TorchCall(function, module, *given, held, written, is_view, reads_values))
            return result
        finally:
            self._quiet = False

    def _held(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_nested:
            return Held(self.number(value), tuple(value.shape), value.stride(), value.dtype)
        if isinstance(value, list | tuple):
            return (list if isinstance(value, list) else tuple)(map(self._held, value))
        if type(value) is slice:
            return slice(*map(self._held, (value.start, value.stop, value.step)))
        if type(value) is dict:
            return {key: self._held(item) for key, item in value.items()}
        plain = bool | int | float | str | None | torch.dtype | torch.device | torch.memory_format | torch.layout
        return value if isinstance(value, plain) or value is ... else type(value)


@functools.cache
def constructor_of(layer: Any) -> str | None:
    """The text that makes one of torch.nn's own layers again, where its `repr` holds all of its settings."""
    name = type(layer).__name__
    if getattr(torch.nn, name, None) is not type(layer) or layer._modules or layer._forward_pre_hooks:
        return None
    dtypes = {one.dtype for one in (*layer.parameters(), *layer.buffers()) if one.is_floating_point()}
    settings = [layer.extra_repr(), *(f"dtype={dtype}" for dtype in dtypes - {torch.float32})]
    text = f"nn.{name}({', '.join(filter(None, settings))})"
    try:
        with torch.device("meta"):
            twin = eval(text, {"nn": torch.nn, "torch": torch}).eval()
    except Exception:
        return None
    same_settings = all(vars(layer).get(key) == value for key, value in vars(twin).items() if key[0] != "_")
    weights = [{key: (one.shape, one.dtype) for key, one in side.state_dict().items()} for side in (layer, twin)]
    return text if same_settings and weights[0] == weights[1] else None


def _tensors(value: Any) -> list[torch.Tensor]:
    return [one for one in tree_leaves(value) if isinstance(one, torch.Tensor) and one.layout == torch.strided]
