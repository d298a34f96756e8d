"""Measures the best kernels of runs on the `crfm` problems again, and holds them against their targets.

    python benchmarks/headline.py RUN... [--device cuda|cpu]

Each is verified anew beside eager PyTorch, torch.compile and a plain copy of its input. Exits 1 if a target is missed.
"""

import argparse
import statistics
import sys
from pathlib import Path
from typing import NamedTuple

import torch
from kernelgrove.export.runs import load_runs
from kernelgrove.export.winners import best_of
from kernelgrove.schemas import Device, TensorSpec, Verdict, VerifySettings
from kernelgrove.verify import Verifier
from kernelgrove.verify.device.stopwatch import make_stopwatch


class Target(NamedTuple):
    over_eager: float = 0
    over_compiled: float = 0
    most_copies: float | None = None
    precision: str | None = None


TARGETS = {
    "1_matmul_fp32": Target(over_eager=2.5, precision="fp32"),
    "2_conv2d": Target(over_eager=1.799),
    "3_conv2d_relu_maxpool": Target(over_eager=2.901, over_compiled=1.89),
    "4_softmax": Target(most_copies=1.25),
    "5_layer_norm": Target(most_copies=1.9),
    "6_matmul_fp16": Target(over_eager=0.8),
    "7_attention_fp16": Target(over_eager=1.15),
}


def copy_ms(spec: TensorSpec, device: Device) -> float:
    """By the verifier's own stopwatch, so with a cold L2 and no launch overhead."""
    stopwatch = make_stopwatch(device)
    source = torch.randn(spec.shape, dtype=getattr(torch, spec.dtype), device=device)
    target = torch.empty_like(source)
    return statistics.median(stopwatch(lambda: target.copy_(source), 0.5).ms for _ in range(30))


def misses(target: Target, verdict: Verdict, copy: float) -> list[str]:
    timing = verdict.timing
    assert timing
    met = {
        f"{target.over_eager:.1%} of eager": timing.eager.median > target.over_eager,
        f"{target.over_compiled:.0%} of torch.compile": not target.over_compiled
        or (timing.compiled is not None and timing.compiled.median >= target.over_compiled),
        f"{target.most_copies} copies": not target.most_copies or timing.candidate_ms <= target.most_copies * copy,
        f"class {target.precision}": target.precision in (None, verdict.precision),
        "no library kernel": all(kernel.own or "at::native" in kernel.name for kernel in verdict.kernels),
    }
    return [name for name, holds in met.items() if not holds]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    options = parser.parse_args()
    runs, missed = load_runs(options.runs), False
    with Verifier(VerifySettings(device=options.device)) as verifier:
        print(f"On {verifier.hardware().name}\n")
        print("| Problem | Class | Round | ms | Eager ms | torch.compile ms | Copy ms | Of eager | Missed |")
        print("|---|---|--:|--:|--:|--:|--:|--:|---|")
        for name, target in TARGETS.items():
            best = best_of(
                attempt
                for attempt in runs.attempts.values()
                if runs.problems[attempt.target.problem_id].name.removesuffix("_shrunk") == name
                and target.precision in (None, attempt.final.precision)
            )
            verdict = best and verifier.recheck(runs.problems[best.target.problem_id], best.code or "")
            if not best or not verdict or not (timing := verdict.timing):
                print(f"| {name} |{' |' * 7} {f'{verdict.status}: {verdict.detail}' if verdict else 'no kernel'} |")
                missed = True
                continue
            copy = copy_ms(runs.qualifications[best.target].inputs[0], options.device)
            times = (timing.candidate_ms, timing.eager.baseline_ms, timing.compiled and timing.compiled.baseline_ms)
            cells = [f"{ms:.3f}" if ms else "" for ms in (*times, target.most_copies and copy)]
            unmet = misses(target, verdict, copy)
            row = [name, verdict.precision, best.round, *cells, f"{timing.eager.median:.0%}", "; ".join(unmet)]
            print(f"| {' | '.join(map(str, row))} |", flush=True)
            missed |= bool(unmet)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
