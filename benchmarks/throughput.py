"""Candidates judged per hour on one GPU: kernelgrove's verifier beside KernelBench's evaluator, caches cold.

python benchmarks/throughput.py KERNELBENCH_CHECKOUT [--out results.jsonl]
"""

import argparse
import collections
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TextIO

from kernelgrove.generate.problems import load_problems
from kernelgrove.verify import Problem, Verdict, Verifier, VerifySettings
from throughput_candidates import header_free

Job = tuple[Problem, str]
# Half of every tenth problem. Level 2's 80 always gives zero, so 90 takes its place.
COMPARED = {1: (20, 40, 60, 80, 100), 2: (20, 40, 60, 90, 100)}


def judge(jobs: list[Job], idle_jobs: list[Job], log: TextIO) -> tuple[list[float], str]:
    """When each verdict came, counted from before the verifier started, and the card's architecture."""
    with tempfile.TemporaryDirectory() as os.environ["KERNELGROVE_CACHE"]:
        started = time.monotonic()
        with Verifier(VerifySettings(device="cuda")) as verifier:
            verdicts, times = {}, []
            for job, verdict in zip(jobs, verifier.verify_many(jobs), strict=True):
                verdicts[job] = verdict
                times.append(time.monotonic() - started)
                record = {"problem": job[0].name, "at_s": times[-1], **verdict.model_dump(mode="json")}
                print(json.dumps(record), file=log, flush=True)
            print(f"kernelgrove on {verifier.hardware().name}")
            summarise([verdict for verdict in verdicts.values() if verdict.status != "unverifiable"], times[-1])
            compare_with_idle([(verdicts[job], verifier.verify(*job)) for job in idle_jobs])
            return times, verifier.hardware().arch


def summarise(verdicts: list[Verdict], wall_s: float) -> None:
    count = len(verdicts)
    statuses = dict(collections.Counter(verdict.status for verdict in verdicts))
    print(f"  {count} candidates in {wall_s:.1f} s: {3600 * count / wall_s:.0f} an hour; {statuses}")
    stages: dict[str, float] = collections.defaultdict(float)
    for verdict in verdicts:
        for stage, seconds in verdict.seconds.items():
            stages[stage] += seconds / count
    print("  mean seconds by stage:", ", ".join(f"{stage} {seconds:.3f}" for stage, seconds in stages.items()))
    # A call of each side for each trial, timed pair and warm-up.
    floor_ms = [
        (len(one.errors.trials) + one.timing.pairs + 1) * (one.timing.candidate_ms + one.timing.eager.baseline_ms)
        for one in verdicts
        if one.timing and one.errors
    ]
    print(f"  floor, the kernels of both sides alone: {statistics.mean(floor_ms) / 1e3:.3f} s")


def compare_with_idle(pairs: list[tuple[Verdict, Verdict]]) -> None:
    gaps = [abs(a.timing.candidate_ms / b.timing.candidate_ms - 1) for a, b in pairs if a.timing and b.timing]
    near = sum(gap <= 0.02 for gap in gaps)
    print(f"  time under load against idle: {near}/{len(gaps)} within 2%,", end=" ")
    print(f"median {statistics.median(gaps):.2%}, worst {max(gaps):.2%}")


def run_peer(checkout: Path, jobs: list[Job], arch: str) -> float:
    """Its mean seconds for a candidate, with its builds spread over all cores."""
    environment = os.environ | {"TORCH_CUDA_ARCH_LIST": arch, "TORCH_USE_CUDA_DSA": "1"}
    cores = len(os.sched_getaffinity(0))

    def step(name: str, folder: Path) -> str:
        command = [sys.executable, str(Path(__file__).with_name("peer.py")), checkout, name, folder]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(f"the peer's {name} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
        return done.stdout.strip().rpartition("\n")[2]

    def cpu_seconds() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    print(f"\nKernelBench's evaluator, {cores} cores")
    evaluate_s = []
    with tempfile.TemporaryDirectory() as root, ThreadPoolExecutor(cores) as pool:
        folders = [Path(root, problem.name) for problem, _ in jobs]
        for folder, (problem, code) in zip(folders, jobs, strict=True):
            folder.mkdir()
            (folder / "problem.py").write_text(problem.code)
            (folder / "candidate.py").write_text(code)
        before = cpu_seconds()
        list(pool.map(lambda folder: step("build", folder), folders))
        build_s = (cpu_seconds() - before) / len(jobs)
        print(f"  {build_s:.1f} CPU seconds a build")
        for folder in folders:
            started = time.monotonic()
            outcome = step("evaluate", folder)
            evaluate_s.append(time.monotonic() - started)
            print(f"  {evaluate_s[-1]:5.1f} s  {outcome:10} {folder.name}")
    return build_s / cores + statistics.mean(evaluate_s)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--candidates", type=int, default=8, help="for each problem")
    parser.add_argument("--out", type=argparse.FileType("w"), default=os.devnull, help="every verdict, as JSON Lines")
    options = parser.parse_args()
    tenths = load_problems([str(options.checkout)], levels=[1, 2], ids=range(10, 101, 10))
    compared = [problem for problem in tenths if problem.number in COMPARED[problem.level or 0]]
    problems = compared + [problem for problem in tenths if problem not in compared]
    jobs = [(problem, code) for problem in problems for code in header_free(problem, options.candidates)]
    one_of_each = jobs[:: options.candidates]

    # The sustained run begins with the compared problems, so its first part is the cold comparison.
    times, arch = judge(jobs, one_of_each, options.out)
    count = len(compared) * options.candidates
    ours, theirs = times[count - 1] / count, run_peer(options.checkout, one_of_each[: len(compared)], arch)
    print(f"\nOver {len(compared)} problems: {3600 / ours:.0f} an hour against {3600 / theirs:.0f},", end=" ")
    print(f"{theirs / ours:.1f} times")


if __name__ == "__main__":
    main()
