"""Waiting for work that must go on when its caller is cancelled."""

import asyncio
from typing import TypeVar

T = TypeVar("T")


async def uncancelled(work: asyncio.Future[T]) -> T:
    """As `asyncio.shield`, which however prints a traceback when the work fails after its caller has gone."""
    work.add_done_callback(lambda done: done.cancelled() or done.exception())
    await asyncio.wait([work])
    return work.result()
