"""Other ways to run the reference: in float64, with rounded products, and observed."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils.flop_counter import flop_registry

from ..device.operators import MATRIX_PRODUCTS, PRODUCTS_WITH_ADDEND, SELECTIONS, STEPS, is_product
from ..device.tensors import EagerMode, Tensors, is_alias, likeness, map_leaves, named_arguments, sample, tensors_in
from .reading import Reads

HALF_DTYPES = (torch.float16, torch.bfloat16)
_NARROW = (torch.float32, *HALF_DTYPES)
_READS_VALUES = (torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output)
_SUMS = ("sum", "mean", "norm", "var", "std", "loss", "prod", "avg_pool", "entropy", "trace")
_PICKS = (*SELECTIONS, "logsumexp", "vector_norm")
_FEW_WINNERS = 16
# The activations that take `inplace=True`, which only saves memory.
_IN_PLACE_ACTIVATIONS = {
    *("relu_", "relu6_", "leaky_relu_", "elu_", "selu_", "celu_", "silu_", "mish_", "threshold_"),
    *("hardtanh_", "hardsigmoid_", "hardswish_"),
}
FREE_CHOICES = ("sort", "topk", "svd", "eig", "linalg_qr")
# For each decomposition, the results that may change sign together.
_FREE_SIGNS = {"_linalg_svd": (0, 2), "_linalg_eigh": (1,), "linalg_eig": (1,), "linalg_qr": (0, 1)}


class _Widening(EagerMode):
    """Keeps a reference in float64 even where it asks for another dtype."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def widen(_: str, leaf: Any) -> Any:
            if isinstance(leaf, torch.Tensor):
                return leaf.double() if leaf.dtype in _NARROW else leaf
            return torch.float64 if isinstance(leaf, torch.dtype) and leaf in _NARROW else leaf

        if not is_alias(func):
            kept = 1 if func._schema.is_mutable else 0
            args, kwargs = (*args[:kept], *map_leaves(args[kept:], widen)), map_leaves(kwargs, widen)
        return func(*args, **(kwargs or {}))


@contextlib.contextmanager
def in_float64() -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with _Widening():
            yield
    finally:
        torch.set_default_dtype(before)


def to_half(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.half().float()


def cut_to_tf32(tensor: torch.Tensor) -> torch.Tensor:
    """What tensor cores do to a float32 operand that nobody has rounded."""
    return (tensor.view(torch.int32) & ~0x1FFF).view(torch.float32)


def to_bfloat16(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.bfloat16().float()


class RoundedProducts(EagerMode):
    def __init__(self, rounding: Callable[[torch.Tensor], torch.Tensor]) -> None:
        super().__init__()
        self._rounding = rounding

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func._opname

        def rounded(_: str, leaf: Any) -> Any:
            is_operand = isinstance(leaf, torch.Tensor) and leaf.dtype == torch.float32
            is_bias = is_operand and leaf.dim() < 2 and name not in MATRIX_PRODUCTS | PRODUCTS_WITH_ADDEND
            return self._rounding(leaf) if is_operand and not is_bias else leaf

        if is_product(name):
            kept = 1 if name in PRODUCTS_WITH_ADDEND else 0
            args = (*args[:kept], *map_leaves(args[kept:], rounded))
        return func(*args, **(kwargs or {}))


class OtherChoices(EagerMode):
    """Chooses otherwise wherever PyTorch promises nothing: among ties, for `sorted=False`, and a vector's sign."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func._opname, kwargs or {}
        result = func(*args, **kwargs)
        if name in _FREE_SIGNS:
            return tuple(-one if place in _FREE_SIGNS[name] else one for place, one in enumerate(result))
        if name not in ("sort", "topk") or func._schema.is_mutable or not args[0].dim():
            return result
        given = named_arguments(func, args, kwargs)
        if given.get("stable"):
            return result
        axis, descending = given["dim"], given["largest" if name == "topk" else "descending"]
        values, places = args[0].flip(axis).sort(dim=axis, descending=descending, stable=True)
        kept = result[0].shape[axis]
        values, places = values.narrow(axis, 0, kept), args[0].shape[axis] - 1 - places.narrow(axis, 0, kept)
        if not given.get("sorted", True):
            values, places = result[0].roll(1, axis), result[1].roll(1, axis)
        return values.contiguous(), places.contiguous()


class Survey(EagerMode):
    """What a reference computes with."""

    def __init__(self) -> None:
        super().__init__()
        self.operators: dict[str, None] = {}
        self.longest_sum = 1
        self.has_few_winners = False
        """It takes so few maxima or minima at once that chance alone would not put one in every part of a row."""
        self.flops = 0
        self.reads = Reads()
        self.half: torch.dtype | None = None
        self.values_may_set_shapes = False
        self.written: dict[int, bool] = {}
        """By address, the storages changed in place: True unless activations alone did it."""

    @property
    def has_products(self) -> bool:
        return any(map(is_product, self.operators))

    @property
    def has_steps(self) -> bool:
        return any(name.rstrip("_") in STEPS for name in self.operators)

    @property
    def defaults_to_tf32(self) -> bool:
        """As cuDNN does, on a GPU."""
        return self.uses("convolution", "rnn")

    def uses(self, *parts_of_names: str) -> bool:
        return any(part in name for name in self.operators for part in parts_of_names)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if not is_alias(func) and not func._opname.startswith("empty"):
            self.operators[func._opname] = None
            self.reads.note(func._opname, args, kwargs, result)
            for tensor in tensors_in(result) if func._schema.is_mutable else ():
                address = tensor.untyped_storage().data_ptr()
                self.written[address] = self.written.get(address, False) or func._opname not in _IN_PLACE_ACTIVATIONS
            self.values_may_set_shapes |= any(tag in func.tags for tag in _READS_VALUES)
            self.half = next((one.dtype for one in tensors_in(result) if one.dtype in HALF_DTYPES), self.half)
            self.longest_sum = max(self.longest_sum, _sum_length(func._opname, args, result))
            if any(part in func._opname for part in _PICKS):
                self.has_few_winners |= _has_few_winners(
                    func._opname, named_arguments(func, args, kwargs or {}), result
                )
            if func.overloadpacket in flop_registry:
                with contextlib.suppress(Exception):  # Only a hint for prompts.
                    self.flops += flop_registry[func.overloadpacket](*args, **(kwargs or {}), out_val=result)
        return result


class Sampling(EagerMode):
    """Learns how like its outputs the reference's earlier values are, as they are when it ends by scaling."""

    def __init__(self, inputs: Tensors, output_sizes: set[int]) -> None:
        super().__init__()
        self._sizes = output_sizes
        self._samples: list[tuple[int, int, torch.Tensor]] = []
        self._keep(inputs)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if not is_alias(func) and not func._opname.startswith("empty"):
            self._keep(result)
        return result

    def closest(self, output: torch.Tensor) -> int:
        alike = [(address, one) for size, address, one in self._samples if size == output.numel()]
        itself = [index for index, (address, _) in enumerate(alike) if address == output.untyped_storage().data_ptr()]
        picked = sample(output)
        return max((likeness(one, picked) for i, (_, one) in enumerate(alike) if i not in itself[-1:]), default=0)

    def _keep(self, value: Any) -> None:
        for tensor in tensors_in(value):
            if tensor.numel() in self._sizes:
                self._samples.append((tensor.numel(), tensor.untyped_storage().data_ptr(), sample(tensor)))


def _has_few_winners(name: str, given: dict[str, Any], result: Any) -> bool:
    values, picked = next(tensors_in(given), None), next(tensors_in(result), None)
    if values is None or picked is None or values.numel() < 2 or ("norm" in name and not math.isinf(given["ord"])):
        return False
    # A softmax and a sort keep their shape, and have a winner in each row.
    in_rows = picked.shape == values.shape and isinstance(given.get("dim"), int)
    winners = picked.numel() // (values.shape[given["dim"]] if in_rows else 1)
    return winners < min(_FEW_WINNERS, values.numel())


def _sum_length(name: str, args: Any, result: Any) -> int:
    operands, results = list(tensors_in(args)), list(tensors_in(result))
    if not operands or not results or not operands[0].dim() + (name in PRODUCTS_WITH_ADDEND):
        return 1
    if name in MATRIX_PRODUCTS | PRODUCTS_WITH_ADDEND:
        return operands[-2].shape[-1] if len(operands) > 1 else 1
    if name == "convolution":
        return operands[1].numel() // results[0].shape[1]
    if "attention" in name and len(operands) > 1:
        return max(operands[1].shape[-2:])
    if "softmax" in name or "cum" in name:
        return operands[0].shape[args[1]]
    if any(part in name for part in _SUMS):
        return operands[0].numel() // min(tensor.numel() for tensor in results)
    return 1
