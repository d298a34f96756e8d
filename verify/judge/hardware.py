"""Describes and measures the device that this process owns."""

import platform
from collections.abc import Callable

import psutil
import torch

from ...schemas import Device, Hardware, InputError
from ..device.models import allow_tf32
from ..device.stopwatch import Stopwatch
from ..refusal import DeviceTaken
from ..toolchain import cpu_name


def require_device(device: Device) -> None:
    if device == "cuda" and not torch.cuda.is_available():
        cause = "finds no GPU" if torch.version.cuda else "is a CPU-only build"
        raise InputError(f"--device cuda needs a GPU, and PyTorch {torch.__version__} {cause}; try --device cpu")


def measure_hardware(device: Device, stopwatch: Stopwatch) -> Hardware:
    def best_ms(call: Callable[[], object]) -> float:
        return min(stopwatch(call).ms for _ in range(4))

    def tflops(side: int, dtype: torch.dtype) -> float:
        matrix = torch.randn(side, side, device=device, dtype=dtype)
        return round(2 * side**3 / best_ms(lambda: matrix @ matrix) / 1e9, 3)

    allow_tf32(products=False, convolutions=False)
    both = torch.ones(1 << (28 if device == "cuda" else 25), device=device)
    source, target = both.chunk(2)
    reading = round(both.nbytes / best_ms(both.sum) / 1e6, 1)
    bandwidth = round(2 * source.nbytes / best_ms(lambda: target.copy_(source)) / 1e6, 1)
    if device == "cpu":
        return Hardware(
            device=device,
            name=f"{cpu_name()}, {torch.get_num_threads()} threads",
            arch=f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}",
            processors=torch.get_num_threads(),
            memory_bytes=psutil.virtual_memory().total,
            bandwidth_gb_s=bandwidth,
            read_gb_s=reading,
            fp32_tflops=tflops(512, torch.float32),
        )
    card = torch.cuda.get_device_properties(0)
    return Hardware(
        device=device,
        name=card.name,
        arch=f"{card.major}.{card.minor}",
        processors=card.multi_processor_count,
        memory_bytes=card.total_memory,
        l2_bytes=card.L2_cache_size,
        shared_bytes_per_block=getattr(card, "shared_memory_per_block_optin", None),
        bandwidth_gb_s=bandwidth,
        read_gb_s=reading,
        fp32_tflops=tflops(4096, torch.float32),
        fp16_tflops=tflops(8192, torch.float16),
    )


def release_memory() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()


def require_free_device(device: Device) -> None:
    """Running out of memory says nothing about a problem while other processes hold the GPU's."""
    if device == "cuda":
        free, total = torch.cuda.mem_get_info()
        if free + torch.cuda.memory_reserved() < 0.85 * total:
            raise DeviceTaken(f"other processes hold {(total - free) >> 30} GiB of the GPU's memory")
