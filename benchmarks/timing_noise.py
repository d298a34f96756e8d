"""Times references against themselves, through the verifier's own timing, where the true ratio is 1.

python benchmarks/timing_noise.py --device cuda --tries 10
"""

import argparse
import contextlib
import os
import statistics
import sys
import tempfile
from pathlib import Path

from kernelgrove.schemas import Problem, Timing, VerifySettings
from kernelgrove.verify.build.extension import Entry
from kernelgrove.verify.judge.candidate_process import CandidateProcess
from kernelgrove.verify.judge.correctness import CorrectnessCheck
from kernelgrove.verify.judge.referee import Referee
from kernelgrove.verify.judge.timing import HEAD_START_MS, Timer
from kernelgrove.verify.process.fork_server import ForkServer
from kernelgrove.verify.process.sandbox import FOR_FAIR_TIMING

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


def time_itself(referee: Referee, problem: Problem, candidate: CandidateProcess) -> Timing:
    """A verdict would be `no_kernel`, so this takes the steps that lead to the timing one by one."""
    trials = referee._load(problem, frozenset(), qualified=True)
    checks = CorrectnessCheck(trials, candidate, frugal=False)
    checks.load(Entry(code=problem.code, compiled=[]), referee.hardware(), referee._compiler)
    trial = trials.own()
    assert trial is not None
    checks.check(trial, "traced")
    checks.head_start_ms = HEAD_START_MS
    return Timer(checks, trial, referee._stopwatch, referee.hardware(), with_compiled=False).run(thorough=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--tries", type=int, default=10, help="for each case, each in a new process")
    parser.add_argument("--short", action="store_true", help="cases of some microseconds instead")
    options = parser.parse_args()
    if not FOR_FAIR_TIMING.items() <= os.environ.items():  # This process is the referee, and they are read at start.
        os.execve(sys.executable, sys.orig_argv, os.environ | FOR_FAIR_TIMING)
    settings = VerifySettings(device=options.device)
    every: list[Timing] = []
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(ForkServer()) as fork_server:
        referee = Referee(settings, fork_server, Path(folder))
        print(referee.hardware().name)
        for name, (layer, forward, shape) in (SHORT_CASES if options.short else CASES).items():
            shape = shape if options.device == "cuda" or name == "matmul" else (shape[0] // 16, *shape[1:])
            problem, timings = Problem.from_code(TEMPLATE.format(layer, forward, shape)), []
            for _ in range(options.tries):
                candidate = CandidateProcess(fork_server, settings)
                with contextlib.closing(candidate.child):
                    timings.append(time_itself(referee, problem, candidate))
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
