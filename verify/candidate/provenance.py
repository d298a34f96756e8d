"""Finds out, by watching one call, whether a candidate's own kernels produce its result.

PyTorch's operators are seen by a dispatch mode, whether Python or C++ calls them. Whatever else changes a tensor is
the candidate's own kernel or a library, and the hooks in `own_code` say which of the two was running.
"""

import contextlib
import gc
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal
from unittest import mock
from weakref import WeakKeyDictionary

import torch

from ..device.tensors import EagerMode, fingerprint, is_alias, likeness, sample, storage_bytes, tensors_in
from .poison import poison_tensor
from .protocol import Manner, Trace

Writer = Literal["own", "library"]

BUILT_IN = {"aten", "prims", "prim", "profiler", "mkldnn", "mkl", "onednn", "quantized", "inductor"}
_UNINITIALISED = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
_FILLS = {"zeros", "zeros_like", "new_zeros", "ones", "ones_like", "new_ones", "full", "full_like", "new_full"}
_OVERWRITES = {"zero_", "fill_", "copy_"}
_MOVES = {"_to_copy", "clone", "_local_scalar_dense"}
_MOST_SWEEPS = 200
_HELD_SHARE = 0.025
_FEWEST_CAST = 16
_WITH_DISPATCH = 2  # Entering and leaving a Python mode costs about as much again, out of its own sight.
_REPORT_EVERY_S = 0.2


@dataclass
class _Content:
    checksum: int | None
    dtype: torch.dtype
    own: bool
    """It depends on what a kernel of the candidate's own computed."""
    as_of: int
    """How many writers had come and gone when it was last looked at."""


class Provenance(EagerMode):
    def __init__(self, memory_bytes: int, spent: Callable[[float], None]) -> None:
        """`spent` hears now and then how much more time the tracing has taken."""
        super().__init__()
        self._spent, self._unreported_s = spent, 0.0
        self._given: list[torch.Tensor] = []
        self._memory_bytes = memory_bytes
        self.output_sizes: set[int] = set()
        self.held: list[torch.UntypedStorage] = []
        """What a watched call allocated stays so through the next, which then cannot get the same addresses."""
        self._contents: WeakKeyDictionary[torch.UntypedStorage, _Content] = WeakKeyDictionary()
        self._local = threading.local()
        self._watching = False
        self.capturing = False
        """A CUDA graph is being captured, so nothing may be read."""
        self.operator_seconds: dict[str, list[float]] = defaultdict(list)

    @property
    def listening(self) -> bool:
        """False while this thread is inside an operator, whose launches are PyTorch's."""
        return self._watching and not getattr(self._local, "busy", False)

    @property
    def poisons(self) -> bool:
        return self._manner != "profiled" and not self.capturing

    @contextlib.contextmanager
    def watch(self, manner: Manner, inputs: Sequence[torch.Tensor]) -> Iterator[None]:
        self._manner, self._deep = manner, manner in ("traced", "sabotaged")
        self._ran = self._wrote = self._tf32 = False
        self._others: set[str] = set()
        self._writer: Writer | None = None
        self._events = self._sweeps = 0
        self._seen: dict[int | None, bool] = {}
        self._samples: list[tuple[int, torch.Tensor]] = []
        self.operator_seconds.clear()
        if self._deep:
            self._adopt(inputs)
        self._room = _HELD_SHARE * self._memory_bytes if manner == "watched" else 0
        held_before = len(self.held)
        self._watching = True
        try:
            with self, self._noting_exports():
                yield
        finally:
            self._watching = False
            del self.held[:held_before]

    def begins(self, writer: Writer) -> None:
        """A kernel of this kind is about to run."""
        self._ran |= writer == "own"
        self._others |= {writer} - {"own"}
        self.hand_over(writer)

    def hand_over(self, writer: Writer) -> None:
        """From now on, this writer answers for whatever changes."""
        if self._deep and not self.capturing and self._writer not in (None, writer):
            if self._sweeps >= _MOST_SWEEPS and writer == "library":
                return
            self._sweeps += 1
            with self._busy(), torch._C._DisableTorchDispatch():
                for storage in list(self._contents):
                    self._settle(storage)
        self._writer = writer
        self._events += 1

    def conclude(self, outputs: Sequence[torch.Tensor], updated: Sequence[torch.Tensor] = ()) -> Trace:
        closest = 0
        if self._deep:
            for output in tensors_in([outputs, updated]):
                self._read(output)
            closest = min((self._closest(output) for output in tensors_in(outputs)), default=0)
        others, self._given = frozenset(self._others), []
        return Trace(ran=self._ran, wrote=self._wrote, likeness=closest, operators=others, tf32_convolution=self._tf32)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = func._opname
        if func.namespace not in BUILT_IN:
            return self._look_inside(func, args, kwargs)
        with self._busy():
            if is_alias(func):
                if name == "lift_fresh" and self._deep and not self.capturing:  # torch.tensor() has just made it.
                    for tensor in tensors_in(args):
                        self._remember(tensor, False, computed=False)
                return func(*args, **kwargs)
            creates = name in _UNINITIALISED or name in _FILLS
            reads = [] if creates else list(tensors_in([args, kwargs]))
            deep = self._deep and not self.capturing
            if deep:
                self._wait_for_its_kernels()
            own = [self._read(tensor) for tensor in reads] if deep else []
            started = time.perf_counter()
            result = func(*args, **kwargs)
            seconds = time.perf_counter() - started
            self._unreported_s -= seconds
            if name not in _UNINITIALISED:
                self.operator_seconds[f"aten::{name}"].append(seconds)
            self._note(name, reads)
            if name in _OVERWRITES and own and reads[0].nbytes == reads[0].untyped_storage().nbytes():
                own = own[1:]
            for tensor in tensors_in(result):
                if name in _UNINITIALISED and self.poisons:
                    poison_tensor(tensor)
                if not func._schema.is_mutable and tensor.untyped_storage().nbytes() <= self._room:
                    self.held.append(tensor.untyped_storage())
                    self._room -= self.held[-1].nbytes()
                if deep:
                    self._remember(tensor, any(own), computed=not creates)
            return result

    def _look_inside(self, func: Any, args: Any, kwargs: Any) -> Any:
        """A custom operator is the candidate's code, not PyTorch's: keep watching while it runs."""
        on_gpu = any(tensor.is_cuda for tensor in tensors_in([args, kwargs]))
        with self:
            keys = torch.DispatchKeySet(torch.DispatchKey.CUDA if on_gpu else torch.DispatchKey.CPU)
            return func.redispatch(keys, *args, **kwargs)

    def _note(self, name: str, reads: list[torch.Tensor]) -> None:
        if name not in _MOVES | _OVERWRITES and any(tensor.numel() > 1 for tensor in reads):
            self._others.add(name)
        if "convolution" in name and reads and reads[0].is_cuda and reads[0].dtype == torch.float32:
            self._tf32 |= torch.backends.cudnn.conv.fp32_precision == "tf32"  # type: ignore[attr-defined]

    def _adopt(self, inputs: Sequence[torch.Tensor]) -> None:
        """Start from the tensors that exist: a kernel may write to a buffer that was allocated long ago."""
        alive = gc.get_objects()
        weights = list(tensors_in([one for one in alive if type(one) is torch.nn.Parameter]))
        self._given = [*weights, *inputs]
        for weight in weights:
            self._seen[fingerprint(weight.untyped_storage())] = False
        for tensor in tensors_in([one for one in alive if type(one) is torch.Tensor]):
            self._contents.setdefault(tensor.untyped_storage(), _Content(None, tensor.dtype, False, 0))
        for storage, content in list(self._contents.items()):
            content.checksum, content.own, content.as_of = fingerprint(storage), False, 0
            self._seen[content.checksum] = False
        for tensor in inputs:
            self._contents.pop(tensor.untyped_storage(), None)
        self._inputs = {id(tensor.untyped_storage()) for tensor in inputs}

    def _read(self, tensor: torch.Tensor) -> bool:
        storage = tensor.untyped_storage()
        if storage in self._contents:
            self._contents[storage].dtype = tensor.dtype
            return self._settle(storage)
        # PyTorch allocated it, out of our sight: in another thread, or past the dispatcher.
        known = isinstance(tensor, torch.nn.Parameter) or id(storage) in self._inputs
        if not known and tensor.numel() > 1 and storage.resizable():
            self._others.add("library")
            self._remember(tensor, False, computed=True)
        return False

    def _remember(self, tensor: torch.Tensor, own: bool, computed: bool) -> None:
        checksum = fingerprint(tensor.untyped_storage())
        self._contents[tensor.untyped_storage()] = _Content(checksum, tensor.dtype, own, self._events)
        self._seen.setdefault(checksum, own)
        if computed and not own and tensor.numel() in self.output_sizes:
            self._samples.append((tensor.numel(), sample(tensor)))

    def _settle(self, storage: torch.UntypedStorage) -> bool:
        """Credit any change that no operator made to the writer that has been running."""
        content = self._contents[storage]
        if content.as_of == self._events and storage.device.type == "cuda":
            return content.own
        self._wait_for_its_kernels()
        content.as_of, checksum = self._events, fingerprint(storage)
        if checksum == content.checksum:
            return content.own
        values = _as_values(storage, content.dtype)
        if self._writer != "own":
            self._others.add("library")
            # A library's inputs cannot be seen. Sabotage shows whether they were the candidate's.
            self._remember(values, self._wrote, computed=True)
        elif checksum in self._seen:
            self._remember(values, self._seen[checksum], computed=False)  # A mere copy.
        elif len(values) > 1 and bool((values == values[0]).all()):
            self._remember(values, False, computed=False)  # A mere fill.
        elif (own := self._cast_from(values)) is not None:
            self._remember(values, own, computed=False)
        else:
            self._wrote = True
            if self._manner == "sabotaged":
                values.uniform_(3, 17) if values.is_floating_point() else values.zero_()
            self._remember(values, True, computed=False)
        return self._contents[storage].own

    def _wait_for_its_kernels(self) -> None:
        """That time is the candidate's. Were it counted as tracing, a slow kernel could run far past its timeout."""
        if torch.cuda.is_initialized():
            started = time.perf_counter()
            torch.cuda.synchronize()
            self._unreported_s -= time.perf_counter() - started

    def _cast_from(self, values: torch.Tensor) -> bool | None:
        """If these are another tensor's values in another dtype: whether that tensor is the candidate's own work."""
        known = [(storage, content.dtype, content.own) for storage, content in self._contents.items()]
        given = [(one.untyped_storage(), one.dtype, False) for one in self._given]
        picked = sample(values)
        if not values.is_floating_point() or len(values) < _FEWEST_CAST:
            return None
        for storage, dtype, own in known + given:
            if dtype != values.dtype and not dtype.is_complex and storage.nbytes() == len(values) * dtype.itemsize:
                grain = torch.finfo(values.dtype)  # One unit in the last place, however it rounds.
                source = sample(_as_values(storage, dtype)).to(picked.device).double().clamp(grain.min, grain.max)
                if picked.double().clamp(grain.min, grain.max).allclose(source, grain.eps, grain.tiny * grain.eps):
                    return own
        return None

    def _closest(self, output: torch.Tensor) -> int:
        picked = sample(output)
        return max((likeness(one, picked) for size, one in self._samples if size == output.numel()), default=0)

    @contextlib.contextmanager
    def _busy(self) -> Iterator[None]:
        before, self._local.busy = getattr(self._local, "busy", False), True
        started = time.perf_counter()
        try:
            yield
        finally:
            self._local.busy = before
            if not before and threading.current_thread() is threading.main_thread():
                self._unreported_s += time.perf_counter() - started
                if self._unreported_s > _REPORT_EVERY_S:
                    self._spent(_WITH_DISPATCH * self._unreported_s)
                    self._unreported_s = 0

    def _noting_exports(self) -> contextlib.AbstractContextManager[Any]:
        """Values handed to NumPy or to Python may be computed on where no operator shows it."""

        def noting(name: str) -> Any:
            export = getattr(torch.Tensor, name)

            def noted(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
                if tensor.numel() > 1:
                    self._others.add("library")
                return export(tensor, *args, **kwargs)

            return noted

        return mock.patch.multiple(torch.Tensor, **{name: noting(name) for name in ("numpy", "tolist", "__dlpack__")})


def _as_values(storage: torch.UntypedStorage, dtype: torch.dtype) -> torch.Tensor:
    raw = storage_bytes(storage)
    return raw[: len(raw) - len(raw) % dtype.itemsize].view(dtype)
