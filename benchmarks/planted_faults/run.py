"""Plants faults in verified kernels, one at a time, and counts those that the verifier catches.

    python benchmarks/planted_faults/run.py --device cpu --count 1900 --out faults.jsonl [--part 1/4]

It goes on where `--out` ends. A fault that does not build is not counted. A survivor is a miss unless harmless.jsonl
says why it leaves the function as it was; that list is model-labelled.
"""

import argparse
import itertools
import json
import os
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from faults import Fault, faults_for
from half_kernels import half_kernels
from kernelgrove.generate.authors import rules
from kernelgrove.generate.problems import load_problems
from kernelgrove.schemas import NEVER_A_LABEL, Device, Problem, VerifySettings
from kernelgrove.verify import Builder, Verifier

Kernels = dict[str, tuple[Problem, str]]
TESTS = Path(__file__).parents[2] / "tests"
TOO_SLOW = {"deep_gru_plain"}  # Its reference takes a minute to calibrate, and its kernel is one line.


def stored_kernels(device: Device) -> Kernels:
    """The right controls of the verdict cases."""
    return {
        case["case"]: (
            Problem.from_code((folder / "problems" / f"{case['problem']}.py").read_text()),
            (folder / device / f"{case['case']}.py").read_text(),
        )
        for folder in (TESTS / "verdicts", TESTS / "blind_spots")
        for case in map(json.loads, (folder / "expected.jsonl").read_text().splitlines())
        if device in case["devices"] and case["case"].endswith(("_plain", "_two_pass")) and case["case"] not in TOO_SLOW
    }


def rule_kernels(device: Device) -> Kernels:
    """For each starter, the translation after the rules' first idea."""
    kernels = {}
    for problem in load_problems(["starters"]):
        plan = rules.plan(problem, device)
        code = rules.write(plan, None, "", 0, 0)
        for idea, _ in rules.ideas(plan, code, [], 1, 0):
            code = rules.write(plan, code, idea, 0, 0)
        kernels[f"rules_{problem.name}"] = problem, code
    return kernels


def choose(kernels: Kernels, count: int) -> list[tuple[str, Fault]]:
    """The kernels take turns, and so do the kinds of fault within each."""

    def in_turns(groups: list[list]) -> list:
        return [one for turn in itertools.zip_longest(*groups) for one in turn if one is not None]

    by_kernel = []
    for name, (_, code) in kernels.items():
        faults = faults_for(code)
        random.Random(name).shuffle(faults)
        kinds = dict.fromkeys(fault.kind for fault in faults)
        by_kernel.append(in_turns([[(name, fault) for fault in faults if fault.kind == kind] for kind in kinds]))
    return in_turns(by_kernel)[:count]


def judge(kernels: Kernels, faults: list[tuple[str, Fault]], device: Device, out: Path) -> None:
    settings = VerifySettings(device=device, timeout_s=3)
    with Verifier(settings) as verifier, Builder() as builder, out.open("a", buffering=1) as lines:
        hardware, pool = verifier.hardware(), ThreadPoolExecutor(len(os.sched_getaffinity(0)))
        for name, (problem, code) in kernels.items():
            if not (ours := [fault for kernel, fault in faults if kernel == name]):
                continue
            codes = [code, *(fault.planted_in(code) for fault in ours)]
            builds = pool.map(lambda one, problem=problem: builder.build(problem, one, hardware, settings), codes)
            if (control := verifier.verify(problem, code, next(builds))).status != "verified":
                print(f"{name} is itself {control.status}: {control.detail}")
                continue
            for fault, faulty, build in zip(ours, codes[1:], builds, strict=True):
                verdict = verifier.verify(problem, faulty, build)
                if verdict.status == "verified" and device == "cuda" and fault.kind == "barrier":
                    verdict = verifier.recheck(problem, faulty, compile_baseline=False)
                row = {"kernel": name, **vars(fault), "status": verdict.status, "precision": verdict.precision}
                lines.write(json.dumps(row) + "\n")


def report(rows: list[dict]) -> None:
    listed = map(json.loads, Path(__file__).with_name("harmless.jsonl").read_text().splitlines())
    # Every removed barrier leaves the same text, so those entries give their line.
    harmless = {(row["kernel"], row["after"], row.get("line")) for row in listed}
    counts: Counter[tuple[str, str]] = Counter()
    for row in rows:
        if row["status"] != "build_error":
            outcome = "no label" if row["status"] in NEVER_A_LABEL else "caught"
            if row["status"] == "verified":
                line = row["line"] if row["kind"] == "barrier" else None
                outcome = "harmless" if (row["kernel"], row["after"].strip(), line) in harmless else "missed"
            if outcome in ("missed", "no label"):
                print(f"{outcome} in {row['kernel']}:\n  - {row['before'].strip()}\n  + {row['after'].strip()}")
            author = "rule-written" if row["kernel"].startswith("rules_") else "model-written"
            dtype = "half" if "16" in row["kernel"] else "fp32"
            counts.update((group, outcome) for group in (row["kind"], author, dtype, "all"))
    print("\n| Faults | Harmless | Caught | Missed | No label | Share caught |\n|---|--:|--:|--:|--:|--:|")
    for group in sorted({group for group, _ in counts}):
        cells = [counts[group, outcome] for outcome in ("harmless", "caught", "missed", "no label")]
        print(f"| {group} | {' | '.join(map(str, cells))} | {cells[1] / max(1, sum(cells[1:])):.1%} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--count", type=int, default=1900, help="0 only reports")
    parser.add_argument("--part", default="1/1", help="for several processes, which may share --out")
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()

    def rows() -> list[dict]:
        return list(map(json.loads, options.out.read_text().splitlines())) if options.out.exists() else []

    if options.count:
        kernels = stored_kernels(options.device) | half_kernels(options.device) | rule_kernels(options.device)
        done = {(row["kernel"], row["line"], row["after"]) for row in rows()}
        faults = [(n, f) for n, f in choose(kernels, options.count) if (n, f.line, f.after) not in done]
        part, parts = map(int, options.part.split("/"))
        judge(dict(list(kernels.items())[part - 1 :: parts]), faults, options.device, options.out)
    report(rows())


if __name__ == "__main__":
    main()
