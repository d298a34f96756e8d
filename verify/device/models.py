"""Constructs a model, and names its state, in the same way for the reference and the candidate."""

import copy
import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy
import torch

from .tensors import Tensors


def seed_everything(seed: int) -> None:
    torch.manual_seed(seed)
    numpy.random.seed(seed % 2**32)
    random.seed(seed)


def construct(make: Callable[..., Any], arguments: Sequence[Any], seed: int, born_on: str, device: str) -> Any:
    """Large models are born on the device, where drawing their weights takes no time."""
    seed_everything(seed)
    if born_on == "cpu":
        return make(*copy.deepcopy(arguments)).to(device)
    try:
        with torch.device(born_on):
            return make(*copy.deepcopy(arguments)).to(device)
    except (TypeError, RuntimeError) as error:
        if isinstance(error, torch.OutOfMemoryError):
            raise
        return construct(make, arguments, seed, "cpu", device)


def state_of(model: torch.nn.Module) -> Tensors:
    """Parameters, buffers, and the tensors that some problems keep as plain attributes."""
    state: Tensors = {}
    for prefix, module in model.named_modules():
        for name, value in {**module._parameters, **module._buffers, **vars(module)}.items():
            if isinstance(value, torch.Tensor) and value.layout == torch.strided and value.numel():
                state[f"{prefix}.{name}" if prefix else name] = value
    return state


def summarise(tensor: torch.Tensor) -> tuple[float, float]:
    """Enough to tell whether two buffers have moved alike."""
    values = tensor.double().nan_to_num(0, 0, 0)
    return float(values.abs().sum()), float(values.clamp_min(0).sum())


def allow_tf32(*, products: bool, convolutions: bool) -> None:
    torch.backends.cuda.matmul.allow_tf32 = products
    torch.backends.cudnn.allow_tf32 = convolutions
