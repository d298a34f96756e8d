"""Times one call. The reference and the candidate are timed by this same code, each in its own process."""

import ctypes
import gc
import time
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import torch

from ...schemas import Device
from . import cuda_driver
from .cpu_threads import CoreWaits, pinned_to, spread_threads

_CYCLES_PER_MS = 1_800_000
_REHEARSALS = 24
_REHEARSAL_S = 0.003
_WAKING_MS = 1.0  # Threads wait less than this on an idle machine.


class Lap(NamedTuple):
    result: Any
    ms: float
    starved: float = 0.0
    """On the CPU, the share of that time in which a thread waited for a core."""
    launching: float = 0.0
    """On a GPU, the share of that time in which the host was still in the call."""


class Stopwatch(Protocol):
    def __call__(self, call: Callable[[], Any], head_start_ms: float = 0) -> Lap:
        """A GPU waits out the head start while the host launches the call."""


def make_stopwatch(device: Device) -> Stopwatch:
    """Its clocks are bound now, before any candidate is imported."""
    measure = _cuda_stopwatch() if device == "cuda" else _cpu_stopwatch()

    def without_collections(call: Callable[[], Any], head_start_ms: float = 0) -> Lap:
        gc.disable()
        try:
            return measure(call, head_start_ms)
        finally:
            gc.enable()

    without_collections(lambda: None, 0.01)
    return without_collections


def launch_ms(prepare: Callable[[], Callable[[], Any]], core: int) -> float:
    """The host's time in a warm call on the GPU, as in a loop. Each is prepared anew: it may change its inputs."""
    times: list[float] = []
    with pinned_to(core):
        until = time.perf_counter() + _REHEARSAL_S  # A core that has been idle takes a while to reach its speed.
        while time.perf_counter() < until or len(times) < _REHEARSALS:
            call = prepare()
            torch.cuda.synchronize()
            started = time.perf_counter()
            call()
            times.append(time.perf_counter() - started)
        torch.cuda.synchronize()
    return min(times) * 1e3


def _cpu_stopwatch() -> Stopwatch:
    clock = time.perf_counter_ns
    # Clears each core's own caches, in which the referee would find the inputs that it has just drawn.
    flush = torch.zeros(torch.get_num_threads() << 20).sum
    flush()  # Starts PyTorch's threads, so that their waits are followed.
    waits = CoreWaits()

    def measure(call: Callable[[], Any], head_start_ms: float = 0) -> Lap:
        spread_threads()
        flush()
        before, start = waits.ms(), clock()
        result = call()
        ms = (clock() - start) / 1e6
        waited = max((now - before[thread] for thread, now in waits.ms().items()), default=0)
        return Lap(result, ms, waited / ms if _WAKING_MS < waited < ms else 0)

    return measure


def _cuda_stopwatch() -> Stopwatch:
    driver = cuda_driver.function
    record, synchronize, elapsed = driver("cuEventRecord"), driver("cuCtxSynchronize"), driver("cuEventElapsedTime")
    context, start, end = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    driver("cuCtxGetCurrent")(ctypes.byref(context))
    for event in (start, end):
        driver("cuEventCreate")(ctypes.byref(event), 0)
    spin, clock = torch.cuda._sleep, time.perf_counter_ns
    # Reading, unlike writing, leaves no dirty lines in the L2 for the call to pay for.
    flush = torch.zeros(2 * torch.cuda.get_device_properties(0).L2_cache_size, device="cuda").sum
    # Lines that a kernel has marked `evict_last` would outlast the flush.
    release_lines = driver("cuCtxResetPersistingL2Cache") if cuda_driver.persisting_l2_bytes() else lambda: None

    if cuda_driver.has("cuCtxRecordEvent"):
        all_streams_wait, record_all_streams = driver("cuCtxWaitEvent"), driver("cuCtxRecordEvent")

        def begin() -> None:
            record(start, None)
            all_streams_wait(context, start)

        def finish() -> None:
            record_all_streams(context, end)

    else:  # Drivers before 555 need the host to wait, which adds some microseconds to both sides.

        def begin() -> None:
            synchronize()
            record(start, None)

        def finish() -> None:
            synchronize()
            record(end, None)

    def measure(call: Callable[[], Any], head_start_ms: float = 0) -> Lap:
        release_lines()
        if head_start_ms:
            spin(int(head_start_ms * _CYCLES_PER_MS))
        flush()
        begin()
        began = clock()
        result = call()
        host_ms = (clock() - began) / 1e6 - head_start_ms
        finish()
        synchronize()
        ms = ctypes.c_float()
        elapsed(ctypes.byref(ms), start, end)
        return Lap(result, ms.value, launching=min(1.0, max(0.0, host_ms) / max(ms.value, 1e-6)))

    return measure
