"""What the problem's own `get_inputs` and constructor give, made without disturbing the caller's random numbers."""

import contextlib
import copy
import functools
import inspect
import random
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from . import reference  # type: ignore[attr-defined]
from .conditions import VERIFIED

Sizes = tuple[int, ...]
"""A value for each size that varies, in the order of `RANGES`."""

RANGES: dict[str, list[int]] = VERIFIED["varying"]
LEAST, GREATEST, USUAL = (tuple(ends[which] for ends in RANGES.values()) for which in range(3))


def map_leaves(value: Any, change: Callable[[str, Any], Any], path: str = "") -> Any:
    """Leaves are named as the verifier names them: "0", "1.mask"."""
    prefix = f"{path}." if path else ""
    if isinstance(value, (list, tuple)) and not isinstance(value, torch.Size):
        items = [map_leaves(item, change, f"{prefix}{index}") for index, item in enumerate(value)]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, Mapping):
        return {key: map_leaves(item, change, f"{prefix}{key}") for key, item in value.items()}
    return change(path, value)


def map_tensors(value: Any, change: Callable[[torch.Tensor], Any]) -> Any:
    return map_leaves(value, lambda _, leaf: change(leaf) if isinstance(leaf, torch.Tensor) else leaf)


def leaves(value: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    map_leaves(value, lambda name, leaf: found.update({name: leaf}))
    return found


@contextlib.contextmanager
def own_randomness(seed: int = 0) -> Iterator[None]:
    """A fixed seed, and the caller's random numbers go on afterwards as if nothing had been drawn."""
    generators = [(random.getstate, random.setstate, random.seed)]
    if numpy := sys.modules.get("numpy"):
        generators.append((numpy.random.get_state, numpy.random.set_state, numpy.random.seed))
    with contextlib.ExitStack() as restore:
        on_gpu = torch.cuda.is_initialized() and not torch.cuda.is_current_stream_capturing()
        restore.enter_context(torch.random.fork_rng([torch.cuda.current_device()] if on_gpu else []))
        torch.default_generator.manual_seed(seed)
        if on_gpu:
            torch.cuda.manual_seed(seed)
        for get, put, reseed in generators:
            restore.callback(put, get())
            reseed(seed)
        yield


def constructor_arguments() -> tuple[list[Any], dict[str, Any]]:
    """`get_init_inputs` gives the positional arguments, or `[args, kwargs]` as KernelBook's do."""
    given = copy.deepcopy(list(reference.get_init_inputs()))
    if len(given) == 2 and isinstance(given[0], list | tuple) and isinstance(given[1], dict):
        with contextlib.suppress(TypeError):
            inspect.signature(reference.Model.__init__).bind(None, *given[0], **given[1])
            return list(given[0]), given[1]
    return given, {}


def construct(make: Any, born_on: torch.device) -> Any:
    def made() -> Any:
        with own_randomness():
            args, kwargs = constructor_arguments()
            return make(*args, **kwargs).train(VERIFIED["mode"] == "train")

    return _on(born_on, made)


def draw(sizes: Sizes, device: torch.device, seed: int = 0) -> list[Any]:
    def drawn() -> list[Any]:
        with own_randomness(seed):
            return _get_inputs(sizes)

    return map_tensors(_on(device, drawn), lambda one: torch.empty_like(one, device=device).copy_(one.detach()))


@functools.lru_cache(maxsize=256)
def outline(sizes: Sizes) -> list[Any]:
    """The arguments with tensors that hold no data. They are dense, as the verifier made them."""
    return draw(sizes, torch.device("meta"))


@functools.cache
def fixed_inputs() -> tuple[str, ...]:
    """Those that `get_inputs` does not draw at random, such as positions. The kernel may have them built in."""
    names = [name for name in VERIFIED["inputs"] if name not in _surely_random()]
    if not names:
        return ()
    first, second = (leaves(draw(USUAL, torch.device("cpu"), seed)) for seed in (1, 2))
    return tuple(name for name in names if torch.equal(first[name], second[name]))


def _get_inputs(sizes: Sizes) -> list[Any]:
    return list(reference.get_inputs(**dict(zip(RANGES, sizes, strict=True))))


def _on(device: torch.device, make: Callable[[], Any]) -> Any:
    try:
        with torch.device(device):
            return make()
    except (TypeError, RuntimeError) as error:
        if isinstance(error, torch.OutOfMemoryError):
            raise
        with torch.device("cpu"):  # It insists on the CPU, through NumPy for instance.
            return make()


@functools.cache
def _surely_random() -> set[str]:
    """Found without drawing anything, since inputs can take gigabytes."""
    with contextlib.suppress(Exception), own_randomness(seed := 0x5EED):
        with FakeTensorMode(allow_non_fake_inputs=True), _Randomness() as randomness:
            drawn = leaves(_get_inputs(USUAL))
        if torch.initial_seed() == seed:  # Or else it seeds itself, and always gives the same.
            return {name for name, one in drawn.items() if randomness.reaches(one)}
    return set()


class _Randomness(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self._storages: dict[int, torch.Tensor] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or the first operator would import torch._dynamo, which takes a second.

    def reaches(self, value: Any) -> bool:
        return torch.is_tensor(value) and value.untyped_storage()._cdata in self._storages

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        draws = torch.Tag.nondeterministic_seeded in func.tags and not (kwargs or {}).get("generator")
        takes_only_the_shape = func._opname.endswith("_like") or func._opname.startswith("new_")
        if draws or (not takes_only_the_shape and any(map(self.reaches, tree_leaves((args, kwargs))))):
            self._storages |= {one.untyped_storage()._cdata: one for one in tree_leaves(result) if torch.is_tensor(one)}
        return result
