"""Times one call. The reference and the candidate are timed by this same code, each in its own process."""

import ctypes
import gc
import time
from collections.abc import Callable
from typing import Any

import torch

from ...schemas import Device
from . import cuda_driver

Stopwatch = Callable[[Callable[[], Any]], tuple[Any, float]]
"""Makes the call, and returns its result and the milliseconds that it took."""


def make_stopwatch(device: Device) -> Stopwatch:
    """Its clocks are bound now, before any candidate is imported."""
    measure = _cuda_stopwatch() if device == "cuda" else _cpu_stopwatch()

    def without_collections(call: Callable[[], Any]) -> tuple[Any, float]:
        gc.disable()
        try:
            return measure(call)
        finally:
            gc.enable()

    without_collections(lambda: None)
    return without_collections


def _cpu_stopwatch() -> Stopwatch:
    clock = time.perf_counter_ns

    def measure(call: Callable[[], Any]) -> tuple[Any, float]:
        start = clock()
        result = call()
        return result, (clock() - start) / 1e6

    return measure


def _cuda_stopwatch() -> Stopwatch:
    driver = cuda_driver.function
    record, synchronize, elapsed = driver("cuEventRecord"), driver("cuCtxSynchronize"), driver("cuEventElapsedTime")
    context, start, end = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    driver("cuCtxGetCurrent")(ctypes.byref(context))
    for event in (start, end):
        driver("cuEventCreate")(ctypes.byref(event), 0)
    # Reading leaves the L2 full of clean lines, and keeps the device busy while the host launches the call.
    flush = torch.zeros(2 * torch.cuda.get_device_properties(0).L2_cache_size, device="cuda").sum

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

    def measure(call: Callable[[], Any]) -> tuple[Any, float]:
        flush()
        begin()
        result = call()
        finish()
        synchronize()
        ms = ctypes.c_float()
        elapsed(ctypes.byref(ms), start, end)
        return result, ms.value

    return measure
