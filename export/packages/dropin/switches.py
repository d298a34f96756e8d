"""PyTorch's global switches. Where a kernel sets them, that holds for its own calls only."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

_SWITCHES: list[tuple[Any, str]] = [
    (torch.backends.cuda.matmul, "allow_tf32"),
    (torch.backends.cudnn, "allow_tf32"),
    (torch.backends.cudnn, "benchmark"),
]


def read_switches() -> dict[int, bool]:
    values = {}
    for index, (owner, name) in enumerate(_SWITCHES):
        with contextlib.suppress(RuntimeError):  # Once `fp32_precision` is in use, PyTorch refuses to tell.
            values[index] = getattr(owner, name)
    return values


@contextlib.contextmanager
def switched(values: dict[int, bool]) -> Iterator[dict[int, bool]]:
    def put(wanted: dict[int, bool]) -> None:
        for index, value in wanted.items() - read_switches().items():
            setattr(*_SWITCHES[index], value)

    before = read_switches()
    put(values)
    try:
        yield before
    finally:
        put(before)
