"""Constructs a model, and names its state, in the same way for the reference and the candidate."""

import contextlib
import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy
import torch
from torch.nn.parameter import is_lazy

from .instantiating import instantiate
from .tensors import Tensors


def seed_everything(seed: int) -> None:
    torch.manual_seed(seed)
    numpy.random.seed(seed % 2**32)
    random.seed(seed)


def construct(make: Callable[..., Any], arguments: Sequence[Any], seed: int, born_on: str, device: str) -> Any:
    """Large models are born on the device, where drawing their weights takes no time."""
    seed_everything(seed)
    if born_on == "cpu":
        return instantiate(make, arguments).to(device)
    try:
        with torch.device(born_on):
            # `.to` would miss a tensor that the model keeps as a plain attribute.
            moved = [one.to(born_on) if torch.is_tensor(one) else one for one in arguments]
            return instantiate(make, moved).to(device)
    except (TypeError, RuntimeError) as error:
        if isinstance(error, torch.OutOfMemoryError):
            raise
        return construct(make, arguments, seed, "cpu", device)


def default_device(device: str | None) -> contextlib.AbstractContextManager[Any]:
    return torch.device(device) if device else contextlib.nullcontext()


def lazy_weights(model: torch.nn.Module) -> dict[str, Any]:
    """Those that get their shape in the first call."""
    return {name: one for name, one in (*model.named_parameters(), *model.named_buffers()) if is_lazy(one)}


def shape_lazy_weights(model: torch.nn.Module, like: Tensors) -> None:
    """As `load_state_dict` would: by name, and else after those of `like` that the model has no name for."""
    lazy = lazy_weights(model)
    spare = iter([name for name in like if name not in lazy and name not in state_of(model)] if lazy else ())
    for name, weight in lazy.items():
        if source := name if name in like else next(spare, None):
            weight.materialize(like[source].shape)


def state_of(model: torch.nn.Module) -> Tensors:
    """Parameters, buffers, and the tensors that some problems keep as plain attributes."""
    state: Tensors = {}
    for prefix, module in model.named_modules():
        for name, value in {**module._parameters, **module._buffers, **vars(module)}.items():
            if torch.is_tensor(value) and not is_lazy(value) and value.layout == torch.strided and value.numel():
                state[f"{prefix}.{name}" if prefix else name] = value
    return state


def summarise(buffers: Tensors) -> dict[str, tuple[float, float]]:
    """Enough to tell whether two buffers have moved alike. A deep network has hundreds, so it waits only once."""
    values = (one.double().nan_to_num(0, 0, 0) for one in buffers.values())
    sums = [torch.stack([one.abs().sum(), one.clamp_min(0).sum()]) for one in values]
    rows = torch.stack([one.to(sums[0].device) for one in sums]).tolist() if sums else []
    return dict(zip(buffers, map(tuple, rows), strict=True))


def allow_tf32(*, products: bool, convolutions: bool) -> None:
    torch.backends.cuda.matmul.allow_tf32 = products
    torch.backends.cudnn.allow_tf32 = convolutions
