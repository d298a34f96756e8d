"""The kernel's own module, made as the verifier made it: constructed, then given a copy of the weights."""

import contextlib
import copy
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.autograd.graph import increment_version
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn.parameter import is_lazy
from torch.utils._pytree import tree_leaves, tree_map_only

from .loader import Loader, Unusable
from .updates import restore, shares_memory
from .watch import Watch, state_of
from .weights import match_weights  # schemas/weights.py, which is put beside this file

# The first call's comparison catches a kernel that misfires on this machine. Precision was the verifier's job.
GROSS_ERROR = 0.03
_SWITCHES: list[tuple[Any, str]] = [
    (torch.backends.cuda.matmul, "allow_tf32"),
    (torch.backends.cudnn, "allow_tf32"),
    (torch.backends.cudnn, "benchmark"),
]


class Instance:
    """Serves one set of weights: it may cache what it derives from them, or rearrange its copy."""

    def __init__(self, model: torch.nn.Module, problem: Any, loader: Loader, device: torch.device) -> None:
        self.device, self.watch, self.checked = device, Watch(model), False
        self._loader, self._theirs = loader, state_of(model)
        self._parameters = frozenset(name for name, _ in model.named_parameters()) & self._theirs.keys()
        self._switches: dict[int, bool] = {}
        # Tensors made in inference mode have no version counter, which a kernel's cache may read.
        with self._starting(), torch.inference_mode(False), torch.no_grad():
            self._module = _construct(loader.import_kernel().ModelNew, problem).to(device).train(model.training)
            for name, weight in self._module.state_dict(keep_vars=True).items():
                if is_lazy(weight):
                    weight.materialize(self._theirs[name].shape)
            ours = state_of(self._module.requires_grad_(False))
            places = {
                name: name for name, one in self._theirs.items() if name in ours and ours[name].shape == one.shape
            }
            if len(places) < len(self._theirs):
                initial = self._theirs | state_of(_construct(problem.Model, problem).to(device))
                learnt = {name for name, one in ours.items() if isinstance(one, torch.nn.Parameter)}
                places = match_weights(initial, ours, self._parameters, learnt)
            for name, place in places.items():
                ours[place].copy_(self._theirs[name].reshape(ours[place].shape))
        self._ours = {name: ours[place] for name, place in places.items()}
        self._places = places
        self._moving: list[str] = []
        self._keeps_output = self._restrides = False

    def is_current(self, model: torch.nn.Module) -> bool:
        if self.watch.rearranged(model):
            return False
        if touched := self.watch.touched():
            if not all(_same(self._theirs[name], self._ours[name]) for name in touched if name in self._ours):
                return False
            self.watch.mark(touched)
        return True

    def first_call(
        self, arguments: Sequence[Any], updated: Sequence[torch.Tensor], reference: Callable[[], Any]
    ) -> tuple[Any, str | None]:
        """Runs both. Gives the kernel's output, or the reference's and what is wrong with the kernel's.

        The arguments in `updated` end as one call of the reference leaves them.
        """
        before = [one.detach().clone() for one in updated]
        try:
            with self._starting(), torch.no_grad():
                output = self._module(*arguments)
                after = [one.clone() for one in updated]
        finally:
            restore(updated, before)
        # A kernel that holds on to its output, as a CUDA graph does, would overwrite one result with the next.
        storages = [
            StorageWeakRef(one.untyped_storage()) for one in _tensors(output) if not shares_memory(one, updated)
        ]
        output = _cloned(output, updated)
        self._keeps_output = not all(storage.expired() for storage in storages)
        buffers = {name: one.clone() for name, one in self._theirs.items() if name not in self._parameters}
        expected = reference()
        if not _close(output, expected):
            return expected, "its first output here differs from the reference's"
        if not all(map(_updated_alike, before, after, updated)):
            return expected, "it does not update its arguments as the reference does"
        # Strides are not judged, but a caller's `view` counts on the reference's.
        pairs = zip(_tensors(output), _tensors(expected), strict=False)
        self._restrides = any(wanted.is_contiguous() and not got.is_contiguous() for got, wanted in pairs)
        # A running mean can stand still by chance, but not a whole layer's buffers.
        layers = {name.rpartition(".")[0] for name, was in buffers.items() if not _same(self._theirs[name], was)}
        self._moving = [name for name in buffers if name.rpartition(".")[0] in layers and name in self._ours]
        self._hand_back()
        self.watch.mark(self._theirs)
        self.checked = True
        return _contiguous(output) if self._restrides else output, None

    def __call__(self, arguments: Sequence[Any], updated: Sequence[torch.Tensor]) -> Any:
        if self._switches:
            with _switched(self._switches):
                output = self._module(*arguments)
        else:
            output = self._module(*arguments)
        if self._moving:
            self._hand_back()
        if updated:
            increment_version(updated)  # Autograd cannot see a write through a pointer.
        output = _cloned(output, updated) if self._keeps_output else output
        return _contiguous(output) if self._restrides else output

    def _hand_back(self) -> None:
        """Running statistics belong in the model's own `state_dict`."""
        state = state_of(self._module) if self._moving else {}
        for name in self._moving:
            self._ours[name] = state[self._places[name]]
            self._theirs[name].copy_(self._ours[name].view_as(self._theirs[name]))
        self.watch.mark(self._moving)

    @contextlib.contextmanager
    def _starting(self) -> Iterator[None]:
        """PyTorch's global switches, where the kernel sets them, hold for its own calls only."""
        with self._loader.answering(), _switched(self._switches) as before:
            try:
                yield
            except (Unusable, torch.OutOfMemoryError):
                raise
            except Exception as error:
                raise Unusable(f"it raised {type(error).__name__}: {str(error)[:300]}") from error
            self._switches |= {index: value for index, value in _read_switches().items() if value != before.get(index)}


@contextlib.contextmanager
def own_randomness() -> Iterator[None]:
    """A fixed seed, and the caller's random numbers go on afterwards as if nothing had been drawn."""
    generators = [(random.getstate, random.setstate, random.seed)]
    if numpy := sys.modules.get("numpy"):
        generators.append((numpy.random.get_state, numpy.random.set_state, numpy.random.seed))
    with contextlib.ExitStack() as restore:
        devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
        restore.enter_context(torch.random.fork_rng(devices))
        torch.default_generator.manual_seed(0)
        if devices:
            torch.cuda.manual_seed(0)
        for get, put, seed in generators:
            restore.callback(put, get())
            seed(0)
        yield


def _construct(make: Any, problem: Any) -> Any:
    with own_randomness():
        return make(*copy.deepcopy(problem.get_init_inputs()))


def _read_switches() -> dict[int, bool]:
    values = {}
    for index, (owner, name) in enumerate(_SWITCHES):
        with contextlib.suppress(RuntimeError):  # Once `fp32_precision` is in use, PyTorch refuses to tell.
            values[index] = getattr(owner, name)
    return values


@contextlib.contextmanager
def _switched(values: dict[int, bool]) -> Iterator[dict[int, bool]]:
    def put(wanted: dict[int, bool]) -> None:
        for index, value in wanted.items() - _read_switches().items():
            setattr(*_SWITCHES[index], value)

    before = _read_switches()
    put(values)
    try:
        yield before
    finally:
        put(before)


def _tensors(output: Any) -> list[torch.Tensor]:
    return [one for one in tree_leaves(output) if torch.is_tensor(one)]


def _contiguous(output: Any) -> Any:
    return tree_map_only(torch.Tensor, torch.Tensor.contiguous, output)


def _cloned(output: Any, updated: Sequence[torch.Tensor]) -> Any:
    """A view of an argument that is updated, such as a cache that is handed back, stays one."""
    return tree_map_only(torch.Tensor, lambda one: one if shares_memory(one, updated) else one.clone(), output)


def _same(theirs: torch.Tensor, ours: torch.Tensor) -> bool:
    alike = (theirs.device, theirs.dtype, theirs.numel()) == (ours.device, ours.dtype, ours.numel())
    return alike and torch.equal(theirs, ours.reshape(theirs.shape))


def _updated_alike(before: torch.Tensor, ours: torch.Tensor, theirs: torch.Tensor) -> bool:
    """Compares what either side wrote: one new row would not show in a comparison of the whole cache."""
    we_wrote, they_wrote = ours != before, theirs != before
    written = we_wrote | they_wrote
    return bool(we_wrote.any() or not they_wrote.any()) and _close(ours[written], theirs.detach()[written])


def _close(output: Any, expected: Any) -> bool:
    ours, theirs = (
        [torch.as_tensor(one) for one in tree_leaves(side) if one is not None] for side in (output, expected)
    )
    if [one.shape for one in ours] != [one.shape for one in theirs]:
        return False
    for got, wanted in zip(ours, theirs, strict=True):
        error = scale = 0.0
        # In parts, since outputs can fill most of the device.
        for a, b in zip(got.reshape(-1).split(1 << 24), wanted.reshape(-1).split(1 << 24), strict=True):
            a, b = (torch.view_as_real(one) if one.is_complex() else one.double() for one in (a.to(b.device), b))
            finite = b.isfinite()
            error += float((a - b).where(finite, 0).square().sum())
            scale += float(b.where(finite, 0).square().sum())
        if not error <= GROSS_ERROR**2 * scale:
            return False
    return True
