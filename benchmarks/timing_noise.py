"""Times references against themselves, through the verifier's own timing, where the true ratio is 1.

python benchmarks/timing_noise.py --device cuda --tries 10
"""

import argparse
import statistics

from kernelgrove.schemas import Problem, Timing, VerifySettings
from kernelgrove.verify import Verifier

# Constructor, forward, input shape.
CASES = {
    "relu": ("None", "x.relu()", (4096, 10240)),
    "softmax": ("None", "x.softmax(1)", (4096, 65536)),
    "row sum": ("None", "x.sum(1)", (8192, 16384)),
    "matmul": ("None", "x @ x", (2048, 2048)),
    "conv, gelu, pool": ("nn.Conv2d(32, 64, 3)", "F.max_pool2d(F.gelu(self.layer(x)), 2)", (64, 32, 64, 64)),
    "linear, norm": ("nn.Linear(4096, 4096)", "F.layer_norm(self.layer(x), (4096,))", (1024, 4096)),
}
SHORT_CASES = {
    "short relu": ("None", "x.relu()", (4096, 4096)),
    "launch-bound relu": ("None", "x.relu()", (64, 1024)),
    "launch-bound chain": ("nn.Linear(64, 64)", "(self.layer(x).sigmoid() * x + 1).softmax(1)", (64, 64)),
}
TEMPLATE = """
import torch, torch.nn as nn, torch.nn.functional as F
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = {}
    def forward(self, x):
        return {}
ModelNew = Model
get_inputs = lambda: [torch.rand({})]
get_init_inputs = list
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--tries", type=int, default=10, help="for each case, each in a new process")
    parser.add_argument("--short", action="store_true", help="cases of some microseconds instead")
    options = parser.parse_args()
    every: list[Timing] = []
    with Verifier(VerifySettings(device=options.device)) as verifier:
        print(verifier.hardware().name)
        for name, (layer, forward, shape) in (SHORT_CASES if options.short else CASES).items():
            shape = shape if options.device == "cuda" or name == "matmul" else (shape[0] // 16, *shape[1:])
            problem = Problem.from_code(TEMPLATE.format(layer, forward, shape))
            timings = [verifier._referee.ask_about(problem, "time_itself") for _ in range(options.tries)]
            print(f"{name:18} {statistics.median(one.candidate_ms for one in timings):8.3f} ms  {summary(timings)}")
            every += timings
    print(f"{'all':30} {summary(every)}")


def summary(timings: list[Timing]) -> str:
    ratios = [one.eager for one in timings]
    near, covering = sum(abs(r.median - 1) <= 0.02 for r in ratios), sum(r.low <= 1 <= r.high for r in ratios)
    return (
        f"within 2%: {near}/{len(ratios)}  interval covers 1: {covering}/{len(ratios)}  "
        f"ratios {min(r.median for r in ratios):.4f} to {max(r.median for r in ratios):.4f}  "
        f"median half-width {statistics.median((r.high - r.low) / 2 for r in ratios):.2%}"
    )


if __name__ == "__main__":
    main()
