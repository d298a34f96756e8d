"""Calls a problem's or a candidate's constructor. Also copied beside `standalone`, so it imports nothing of ours."""

import contextlib
import copy
import inspect
from collections.abc import Callable, Sequence
from typing import Any


def instantiate(make: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    """`get_init_inputs` gives the positional arguments, or `[args, kwargs]` as KernelBook's do."""
    positional, named = copy.deepcopy(arguments), {}
    if len(positional) == 2 and isinstance(positional[0], list | tuple) and isinstance(positional[1], dict):
        with contextlib.suppress(TypeError):  # Or else the constructor does take a list and a dict.
            inspect.signature(make.__init__).bind(None, *positional[0], **positional[1])
            positional, named = positional
    return make(*positional, **named)
