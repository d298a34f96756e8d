"""How many written problems qualify, and how many take eager PyTorch a time within the window.

    python benchmarks/synth_quality.py --count 1000 --out results.jsonl [--device cpu] [--also SOURCE] [--seconds 120]

The problems are timed first, with the device to themselves. Then several verifiers share it to qualify them, and
those of `--also`, until all are done or the time is up. The results file gets a line a problem.
Exits 1 if a target is missed.
"""

import argparse
import json
import multiprocessing
import statistics
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kernelgrove.generate.problems import load_problems
from kernelgrove.generate.problems.synth import SynthSettings, synthesize
from kernelgrove.generate.problems.synth.sizes import WINDOW_MS
from kernelgrove.schemas import Device, Problem, VerifySettings
from kernelgrove.verify import Verifier

LEAST_QUALIFIED, LEAST_IN_WINDOW = 0.97, 0.90


def eager_ms(code: str, device: Device) -> float | str:
    """The median of three warm calls. These are our own problems, so they need no sandbox."""
    import torch

    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    problem: dict = {}
    try:
        with torch.device(device), torch.no_grad():
            exec(code, problem)
            model, inputs = problem["Model"](*problem["get_init_inputs"]()), problem["get_inputs"]()
        times = []
        with torch.no_grad():
            for _ in range(4):
                wait()
                began = time.perf_counter()
                model(*inputs)
                wait()
                times.append(1000 * (time.perf_counter() - began))
        return round(statistics.median(times[1:]), 4)
    except Exception as error:
        return f"{type(error).__name__}: {error}"[:200]


def qualify_all(problems: list[Problem], device: Device, workers: int, deadline: float) -> dict[str, dict]:
    results, waiting = {}, problems[::-1]

    def work(_: int) -> None:
        with Verifier(VerifySettings(device=device)) as verifier:
            while waiting and time.monotonic() < deadline:
                problem, began = waiting.pop(), time.monotonic()
                try:
                    found = verifier.qualify(problem)
                    result = {"verifiable": found.verifiable, "reason": found.reason}
                except Exception as error:  # Another verifier may have filled the device's memory.
                    result = {"verifiable": False, "reason": f"memory or harness: {error}"}
                results[problem.id] = result | {"seconds": round(time.monotonic() - began, 2)}

    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(work, range(workers)))
    crowded = [one for one in problems if "memory" in (results.get(one.id, {}).get("reason") or "")]
    return results | (qualify_all(crowded, device, 1, deadline + 20) if crowded and workers > 1 else {})


def report(title: str, rows: list[dict]) -> float:
    done = [row for row in rows if "verifiable" in row]
    good = sum(row["verifiable"] for row in done)
    print(f"{title}: {good} of {len(done)} qualify; {len(rows) - len(done)} were not reached")
    for reason, count in Counter(row["reason"][:110] for row in done if not row["verifiable"]).most_common(12):
        print(f"  {count:4}  {reason}")
    return good / max(1, len(done))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cuda")
    parser.add_argument("--workers", type=int, default=8, help="verifiers that share the device")
    parser.add_argument("--seconds", type=float, default=3600, help="start no qualification later than this")
    parser.add_argument("--also", help="another problem source, which is only qualified")
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    began = time.monotonic()

    with tempfile.TemporaryDirectory() as folder:
        synthesize(
            path := Path(folder, "problems.jsonl"),
            options.count,
            SynthSettings(seed=options.seed, device=options.device),
        )
        rows, problems = list(map(json.loads, path.read_text().splitlines())), load_problems([str(path)])
    with multiprocessing.get_context("spawn").Pool(1) as pool:  # Its memory is free again afterwards.
        times = pool.starmap(eager_ms, [(problem.code, options.device) for problem in problems])
    rows = [row | {"eager_ms": ms} for row, ms in zip(rows, times, strict=True)]
    timed = [row for row in rows if isinstance(row["eager_ms"], float)]
    in_window = sum(WINDOW_MS[0] <= row["eager_ms"] <= WINDOW_MS[1] for row in timed) / len(rows)
    ratios = statistics.quantiles([row["eager_ms"] / row["predicted_ms"] for row in timed], n=20)
    print(f"{in_window:.1%} of {len(rows)} take {WINDOW_MS[0]} to {WINDOW_MS[1]} ms; {len(rows) - len(timed)} raise")
    print(
        f"measured over predicted: median {ratios[9]:.2f}, 5th to 95th percentile {ratios[0]:.2f} to {ratios[-1]:.2f}"
    )
    print(f"written and timed in {time.monotonic() - began:.0f} s", flush=True)
    options.out.write_text("".join(json.dumps(row) + "\n" for row in rows))

    others = load_problems([options.also]) if options.also else []
    # Evenly mixed, so that both sets get as far if the time runs out.
    places = {one.id: place / len(group) for group in (problems, others) for place, one in enumerate(group)}
    mixed = sorted(problems + others, key=lambda one: places[one.id])
    results = qualify_all(mixed, options.device, options.workers, began + options.seconds)
    rows = [row | results.get(row["id"], {}) for row in rows]
    other_rows = [{"id": one.id, "name": one.name, "also": True} | results.get(one.id, {}) for one in others]
    options.out.write_text("".join(json.dumps(row) + "\n" for row in rows + other_rows))
    qualified = report("written", rows)
    if others:
        report(options.also, other_rows)
    print(f"{time.monotonic() - began:.0f} s in all")
    return int(qualified < LEAST_QUALIFIED or in_window < LEAST_IN_WINDOW)


if __name__ == "__main__":
    sys.exit(main())
