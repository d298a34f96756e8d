"""The kernel's own module, made as the verifier made it: constructed, then given the weights."""

import contextlib
import functools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import torch
from torch.autograd.graph import increment_version
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn.parameter import is_lazy
from torch.utils import dlpack
from torch.utils._pytree import tree_map_only

from . import reference  # type: ignore[attr-defined]
from .comparing import close, same, tensors_in, updated_alike
from .conditions import ALIGNMENT, VERIFIED, Unusable
from .loader import LOADER
from .samples import construct, leaves, map_tensors
from .switches import read_switches, switched
from .updates import restore, shares_memory
from .watch import Marks, Tensors, state_of
from .weights import match_weights  # schemas/weights.py, which is put beside this file

_UPDATED: list[str] = VERIFIED["updated_inputs"]
_BORN_ON_THE_DEVICE = sum(math.prod(shape) for shape, _ in VERIFIED["weights"].values()) > 8 << 20
"""Drawing large weights on the CPU takes seconds. Small models are made there, which some constructors rely on."""


class Instance:
    """Serves one set of weights, from which it may cache what it likes. They go by the reference's names."""

    def __init__(self, weights: Tensors, device: torch.device, copied: Collection[str]) -> None:
        """It works on the weights' own memory where it can, except for those that are to be `copied`."""
        self._theirs = weights
        self._switches: dict[int, bool] = {}
        self._moving: list[str] = []
        self._keeps_output = self._restrides = False
        self.marks: Marks | None = None
        self.has_copies = False
        born_on = device if _BORN_ON_THE_DEVICE else torch.device("cpu")
        # Tensors made in inference mode have no version counter, which a kernel's cache may read.
        with self._starting(), torch.inference_mode(False), torch.no_grad():
            self._module = construct(LOADER.import_kernel().ModelNew, born_on).to(device)
            for name, weight in self._module.state_dict(keep_vars=True).items():
                if is_lazy(weight):
                    weight.materialize(weights[name].shape)
            self._places = _places(weights, state_of(self._module.requires_grad_(False)), born_on)
            for name, ours in self.weights().items():
                if name not in copied and _can_share(weights[name], ours):
                    # With a storage of its own, so that its `data_ptr` does not clear a mark on the layer's.
                    ours.data = dlpack.from_dlpack(dlpack.to_dlpack(weights[name].detach())).view(ours.shape)
                else:
                    ours.copy_(weights[name].reshape(ours.shape))
                    self.has_copies = True
        hooked = self._module._forward_hooks or self._module._forward_pre_hooks
        plain = type(self._module).__call__ is torch.nn.Module.__call__ and not hooked
        self._forward = self._module.forward if plain else self._module

    def weights(self) -> Tensors:
        state = state_of(self._module)
        return {name: state[place] for name, place in self._places.items() if place in state}

    def try_out(self, arguments: Sequence[Any]) -> Any:
        """A call in which the kernel may still build itself, or fail. The arguments are the kernel's to change."""
        with self._starting(), torch.no_grad():
            return self._module(*arguments)

    def check(self, arguments: Sequence[Any], run_reference: Callable[..., Any], caches: bool) -> None:
        """Runs both, and leaves the arguments and the weights as they were. Raises `Unusable` if they disagree."""
        ours, theirs = (map_tensors(arguments, torch.clone) for _ in range(2))
        buffers = {name: one for name, one in self._theirs.items() if not isinstance(one, torch.nn.Parameter)}
        before = {name: one.clone() for name, one in buffers.items()}
        try:
            output = self.try_out(ours)
            # A kernel that holds on to its output, as a CUDA graph does, would overwrite one result with the next.
            made = (one for one in tensors_in(output) if not shares_memory(one, _updated(ours)))
            storages = [StorageWeakRef(one.untyped_storage()) for one in made]
            output = _cloned(output, _updated(ours))
            self._keeps_output = not all(storage.expired() for storage in storages)
            with torch.no_grad():
                expected = run_reference(*theirs)
            # A running mean can stand still by chance, but not a whole layer's buffers.
            layers = {name.rpartition(".")[0] for name, one in buffers.items() if not same(one, before[name])}
        finally:
            restore(list(buffers.values()), list(before.values()))
        if not close(output, expected):
            raise Unusable("its first output here differs from the reference's")
        # Before release 0.2, nobody looked whether the reference updates an argument.
        names = VERIFIED["inputs"] if VERIFIED["older_checks"] else _UPDATED
        if not all(updated_alike(*(leaves(side)[name] for side in (arguments, ours, theirs))) for name in names):
            raise Unusable("it does not update its arguments as the reference does")
        # Strides are not judged, but a caller's `view` counts on the reference's.
        pairs = zip(tensors_in(output), tensors_in(expected), strict=False)
        self._restrides = any(wanted.is_contiguous() and not got.is_contiguous() for got, wanted in pairs)
        own = self.weights()
        self._moving = [name for name in buffers if name.rpartition(".")[0] in layers and name in own]
        restore([own[name] for name in self._moving], [before[name].view_as(own[name]) for name in self._moving])
        if caches or self.has_copies:
            self.marks = Marks({name: one for name, one in self._theirs.items() if name not in self._moving})
        if not (self._switches or self._moving or _UPDATED or self._keeps_output or self._restrides):
            vars(self)["call"] = self._forward

    def call(self, *arguments: Any) -> Any:
        """`check` replaces this with the kernel's own `forward` where none of this care is needed."""
        moving = self._copy_statistics(inwards=True)
        with switched(self._switches) if self._switches else contextlib.nullcontext():
            output = self._forward(*arguments)
        if moving:
            self._copy_statistics(inwards=False)
        if updated := _updated(arguments):
            increment_version(updated)  # Autograd cannot see a write through a pointer.
        output = _cloned(output, updated) if self._keeps_output else output
        return tree_map_only(torch.Tensor, torch.Tensor.contiguous, output) if self._restrides else output

    def _copy_statistics(self, inwards: bool) -> bool:
        """Running statistics belong in the layer's own `state_dict`. Through `.data`, this counts as no change."""
        if self._moving:
            own = self.weights()
            ours = [own[name].data for name in self._moving]
            theirs = [self._theirs[name].data.view_as(own[name]) for name in self._moving]
            torch._foreach_copy_(*((ours, theirs) if inwards else (theirs, ours)))
        return bool(self._moving)

    @contextlib.contextmanager
    def _starting(self) -> Iterator[None]:
        with LOADER.answering(), switched(self._switches) as before:
            try:
                yield
            except (Unusable, torch.OutOfMemoryError):
                raise
            except Exception as error:
                raise Unusable(f"it raised {type(error).__name__}: {str(error)[:300]}") from error
            self._switches |= {index: value for index, value in read_switches().items() if value != before.get(index)}


def _places(weights: Tensors, ours: Tensors, born_on: torch.device) -> dict[str, str]:
    if all(name in ours and ours[name].shape == one.shape for name, one in weights.items()):
        return {name: name for name in weights}
    initial = weights | state_of(construct(reference.Model, born_on))
    theirs, own = ({n for n, one in side.items() if isinstance(one, torch.nn.Parameter)} for side in (initial, ours))
    return {name: place for name, place in match_weights(initial, ours, theirs, own).items() if name in weights}


def _can_share(theirs: torch.Tensor, ours: torch.Tensor) -> bool:
    """Not if the kernel has laid its weight out otherwise, or if its constructor took a view of it."""
    steps = zip(theirs.shape, theirs.stride(), ours.stride(), strict=False)
    same_strides = theirs.shape == ours.shape and all(size == 1 or a == b for size, a, b in steps)
    same_layout = same_strides or (theirs.is_contiguous() and ours.is_contiguous())
    alone = torch._C._storage_Use_Count(ours.untyped_storage()._cdata) <= _uses_of_a_lone_storage()
    aligned = theirs.data_ptr() % ALIGNMENT == 0
    return same_layout and alone and aligned and (theirs.dtype, theirs.device) == (ours.dtype, ours.device)


@functools.cache
def _uses_of_a_lone_storage() -> int:
    lone = torch.empty(1, device="cpu")
    return torch._C._storage_Use_Count(lone.untyped_storage()._cdata)


def _updated(arguments: Sequence[Any]) -> list[torch.Tensor]:
    return [leaves(arguments)[name] for name in _UPDATED]


def _cloned(output: Any, updated: Sequence[torch.Tensor]) -> Any:
    """A view of an argument that is updated, such as a cache that is handed back, stays one."""
    return tree_map_only(torch.Tensor, lambda one: one if shares_memory(one, updated) else one.clone(), output)
