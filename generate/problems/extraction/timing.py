"""Times layers where they are, in the running model, so that their shares add up."""

import statistics
import time
from collections.abc import Callable, Collection, Iterator
from typing import Any

import torch

from .taps import Site, tapped

_MOST_RUNS, _ENOUGH_S = 5, 2.0


def model_ms(run: Callable[[], Any], device: str) -> float:
    def once() -> float:
        start = _now(device)
        run()
        return _between(start, _now(device))

    return statistics.median(once() for _ in _runs())


def shares(model: torch.nn.Module, run: Callable[[], Any], sites: Collection[Site], device: str) -> dict[Site, float]:
    """On a GPU, a layer's time includes that in which the device waits for the layer's launches."""
    moments: list[tuple[Site, Any, Any]] = []

    def around(site: Site, layer: Any, args: tuple, kwargs: dict[str, Any], call: Callable[[], Any]) -> Any:
        if site not in sites:
            return call()
        start, result = _now(device), call()
        moments.append((site, start, _now(device)))
        return result

    runs = []
    for _ in _runs() if sites else ():
        moments.clear()
        with tapped(model, around, only={site.name for site in sites}):
            start = _now(device)
            run()
            whole = _between(start, _now(device))
        runs.append((whole, {site: _between(start, end) / whole for site, start, end in moments}))
    found = min(runs, key=lambda one: one[0])[1] if runs else {}  # The run that was disturbed least.
    return {site: found.get(site, 0.0) for site in sites}


def _runs() -> Iterator[int]:
    until = time.monotonic() + _ENOUGH_S
    return (run for run in range(_MOST_RUNS) if not run or time.monotonic() < until)


def _now(device: str) -> Any:
    if device == "cpu":
        return time.perf_counter()
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


def _between(start: Any, end: Any) -> float:
    if isinstance(start, float):
        return (end - start) * 1e3
    end.synchronize()
    return start.elapsed_time(end)
