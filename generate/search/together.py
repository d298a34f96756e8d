"""Runs branches at once. When one must wait, the others still go as far as they can."""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import TypeVar

from ..errors import Waiting

T = TypeVar("T")


async def as_far_as_possible(work: Iterable[Awaitable[list[T]]]) -> tuple[list[T], Waiting | None]:
    """The results in order, and what the first unfinished branch waits for."""
    results: list[T] = []
    waiting = None
    for result in await asyncio.gather(*work, return_exceptions=True):
        if isinstance(result, Waiting):
            waiting = waiting or result
        elif isinstance(result, BaseException):
            raise result
        else:
            results += result
    return results, waiting


async def together(work: Iterable[Awaitable[list[T]]]) -> list[T]:
    """All the results in order."""
    results, waiting = await as_far_as_possible(work)
    if waiting:
        raise waiting
    return results
