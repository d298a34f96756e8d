"""Scores runs over KernelBench as its authors do, and has its evaluator judge some of the exported winners.

    python benchmarks/bulk.py RUN... [--checkout KERNELBENCH_CHECKOUT [--sample N]]

The evaluator needs a GPU. Its sample is drawn from the packaged fp32 kernels of problems under 3 GB.
"""

import argparse
import random
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kernelgrove.export import package_kernels
from kernelgrove.export.attempts import Attempt
from kernelgrove.export.report.overview import scores
from kernelgrove.export.runs import Runs, load_runs
from kernelgrove.export.winners import best_of, doubt

LARGEST_SAMPLED_BYTES = 3e9
AT_ONCE = 3  # Only its verdict is wanted, not its timing.
BASELINES = {"eager": ["eager"], "compiled": ["compiled"], "the faster": ["eager", "compiled"]}


def least_speedup(winner: Attempt, baselines: list[str]) -> float | None:
    ratios = [getattr(winner.final.verdict.timing, baseline) for baseline in baselines]
    return min(ratio.median for ratio in ratios) if all(ratios) else None


def print_scores(runs: Runs) -> None:
    """fast_p is over all problems. So is the last mean, in which a missing or slower kernel counts as 1."""
    attempts = runs.attempts.values()
    best = {
        problem: best_of(a for a in attempts if a.target.problem_id == key) for key, problem in runs.problems.items()
    }
    print(f"On {', '.join(runs.hardware)}\n")
    print("| Level | Against | Problems | fast_0 | fast_1 | fast_1.2 | Mean of the kernels | Mean over all |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for level in (*sorted({problem.level or 0 for problem in best}), "all"):
        winners = [winner for problem, winner in best.items() if level in (problem.level or 0, "all")]
        for baseline, fields in BASELINES.items():
            found = scores([winner and least_speedup(winner, fields) for winner in winners])
            if found["speedups"]:
                fast = [round(dict(found["fast"])[p] * len(winners)) for p in (0, 1, 1.2)]
                means = [f"{found[name]:.2f}" for name in ("mean", "mean_of_all")]
                print(f"| {' | '.join(map(str, (level, baseline, len(winners), *fast, *means)))} |")
    sure = sum(not doubt(winner) for winner in best.values() if winner)
    print(f"\n{sure} were measured again and beat eager PyTorch beyond the noise.")


def ask_the_evaluator(paths: list[Path], runs: Runs, checkout: Path, count: int) -> None:
    problems = {task.problem_id: facts for task, facts in runs.qualifications.items() if facts.floor_bytes}
    small = {
        (runs.problems[key].level, runs.problems[key].number)
        for key, facts in problems.items()
        if facts.floor_bytes <= LARGEST_SAMPLED_BYTES
    }

    def numbers(kernel: Path) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", kernel.name)[:2]))

    def evaluate(kernel: Path) -> str:
        (level, number), folder = numbers(kernel), kernel.with_suffix("")
        folder.mkdir()
        shutil.copy(kernel, folder / "candidate.py")
        shutil.copy(next(checkout.glob(f"KernelBench/level{level}/{number}_*.py")), folder / "problem.py")
        command = [sys.executable, Path(__file__).with_name("peer.py"), checkout, "evaluate", folder]
        done = subprocess.run(command, capture_output=True, text=True)
        return f"{level}/{number}: {(done.stderr if done.returncode else done.stdout).strip().splitlines()[-1]}"

    with tempfile.TemporaryDirectory() as out, ThreadPoolExecutor(AT_ONCE) as pool:
        package_kernels(paths, Path(out))
        exported = sorted(path for path in Path(out).glob("kernelbench/*-fp32-level*/*.py") if numbers(path) in small)
        sample = random.Random(0).sample(exported, min(count, len(exported)))
        print(f"\nKernelBench's evaluator on {len(sample)} of {len(exported)}")
        for line in pool.map(evaluate, sorted(sample, key=numbers)):
            print(f"  {line}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("--checkout", type=Path)
    parser.add_argument("--sample", type=int, default=9)
    options = parser.parse_args()
    runs = load_runs(options.runs)
    print_scores(runs)
    if options.checkout:
        ask_the_evaluator(options.runs, runs, options.checkout, options.sample)


if __name__ == "__main__":
    main()
