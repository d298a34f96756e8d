"""Which sizes a problem gets, and how long eager PyTorch is likely to take on them."""

import math
import random
from collections import Counter
from dataclasses import dataclass, field

from ....schemas import Device

BATCH = "batch_size"
WINDOW_MS = (0.2, 20.0)
"""Long enough to time, and cheap to verify."""


@dataclass(frozen=True)
class Axis:
    cuda: tuple[int, ...]
    cpu: tuple[int, ...]
    toy: int
    """Its size while the problem is tried out."""


AXES = {
    "features": Axis((256, 512, 768, 1024, 1024, 1536, 2048, 2048, 3072, 4096), (32, 64, 96, 128, 256), 32),
    "hidden": Axis((256, 384, 512, 768, 1024, 1024, 1280, 2048), (32, 64, 96, 128), 32),
    "sequence": Axis((128, 256, 384, 512, 512, 1024, 2048), (16, 32, 48, 64), 10),
    "channels": Axis((32, 48, 64, 64, 96, 128, 192, 256), (8, 16, 24, 32), 8),
    "few_channels": Axis((16, 32, 48, 64), (8, 16), 8),
    "length": Axis((512, 1024, 2048, 4096, 8192), (64, 128, 256, 512), 16),
    "side": Axis((28, 32, 48, 56, 64, 96, 112, 128), (16, 24, 32), 8),
    "short_side": Axis((16, 24, 32, 40), (8, 12), 4),
    "table": Axis((8192, 16384, 32000, 50304), (256, 512, 1000), 12),
    "small": Axis((16, 32, 64, 128), (8, 16), 6),
}


def draw_size(axis: str, device: Device, odd: bool, rng: random.Random) -> int:
    size = rng.choice(getattr(AXES[axis], device))
    if odd and rng.random() < 0.6:
        size = round(size * rng.uniform(0.8, 1.2))
        size += size % 8 == 0
    return size


@dataclass(frozen=True)
class Machine:
    bytes_per_ms: float
    flops_per_ms: dict[str, tuple[float, float]]
    """By kind of product: in float32, and in half precision."""
    aim_ms: tuple[float, float]
    least_ms: float
    """A problem grows past `roomy_elements` only to take this long."""
    roomy_elements: int


MACHINES: dict[Device, Machine] = {
    # An H100, from KernelBench's single operators. Convolutions use TF32 there by default, and matrix products don't.
    "cuda": Machine(
        bytes_per_ms=2.9e9,
        flops_per_ms={
            "matmul": (45e9, 550e9),
            "unaligned": (42e9, 110e9),
            "convolution": (110e9, 220e9),
            "direct": (8e9, 8e9),
            "attention": (25e9, 300e9),
        },
        aim_ms=(0.7, 3.0),
        least_ms=0.42,
        roomy_elements=2**26,
    ),
    # One or two x86 cores that have no half-precision arithmetic.
    "cpu": Machine(
        bytes_per_ms=10e6,
        flops_per_ms={
            "matmul": (30e6, 2.5e6),
            "unaligned": (30e6, 2.2e6),
            "convolution": (30e6, 1.6e6),
            "direct": (8e6, 0.9e6),
            "attention": (10e6, 1.5e6),
        },
        aim_ms=(1.0, 3.0),
        least_ms=0.8,
        roomy_elements=2**20,
    ),
}


@dataclass
class Cost:
    """Of one sample of the batch."""

    moved: float = 0
    """Elements read and written."""
    flops: Counter[str] = field(default_factory=Counter)
    largest: int = 1
    """The elements of the largest tensor."""

    def ms(self, device: Device, dtype: str) -> float:
        machine, half = MACHINES[device], dtype != "float32"
        # Half precision saves less than half: kernels that are not plain streams are limited by their arithmetic.
        element_bytes = 2.4 if half and device == "cuda" else 4
        products = sum(flops / machine.flops_per_ms[kind][half] for kind, flops in self.flops.items())
        return self.moved * element_bytes / machine.bytes_per_ms + products


def choose_batch(cost: Cost, device: Device, dtype: str, odd: bool, rng: random.Random) -> int:
    machine, each_ms = MACHINES[device], cost.ms(device, dtype)
    aim_ms = math.exp(rng.uniform(*map(math.log, machine.aim_ms)))
    batch = max(2, machine.least_ms / each_ms, min(aim_ms / each_ms, machine.roomy_elements / cost.largest))
    if odd:
        return math.ceil(batch) | 1
    power = 2 ** math.floor(math.log2(batch))
    return next(size for size in (power, power * 3 // 2, power * 2) if size >= 0.9 * batch)
