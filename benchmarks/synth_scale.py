"""Times `kernelgrove synth` on 100,000 problems, and compares their make-up with other sets'.

    python benchmarks/synth_scale.py [--count N] [--keep FILE.jsonl] [SOURCE]...

A sample of the written problems is traced again at full size, as are the sources, such as a KernelBench checkout.
Exits 1 if a target is missed.
"""

import argparse
import contextlib
import json
import random
import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil
from kernelgrove.generate.problems import load_problems
from kernelgrove.generate.problems.sandboxed import run_sandboxed
from kernelgrove.schemas import Problem
from kernelgrove.schemas.graphs import kernelbench_graphs

MAX_SECONDS_EACH, MAX_BYTES = 30 * 60 / 100_000, 2e9
SAMPLE = 1000


def write(count: int, out: Path) -> tuple[float, int]:
    """The wall time, and the most memory that the command and its workers held together."""
    began, peak = time.perf_counter(), 0
    command = psutil.Popen([sys.executable, "-m", "kernelgrove", "synth", "--count", str(count), "--out", str(out)])
    while command.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, sum(one.memory_info().rss for one in [command, *command.children(recursive=True)]))
        time.sleep(1)
    if command.returncode:
        sys.exit(command.returncode)
    return time.perf_counter() - began, peak


def make_up(title: str, problems: list[Problem]) -> set[str]:
    traced = [one for one in run_sandboxed("graph", problems) if "graph" in one]
    calls = statistics.quantiles([sum(one["calls"].values()) for one in traced], n=10)
    shares = {
        "a product or convolution": lambda one: any(
            part in name for name in one["calls"] for part in ("matmul", "linear", "conv", "attention")
        ),
        "several inputs": lambda one: one["inputs"] > 1,
        "several outputs": lambda one: one["outputs"] > 1,
        "masks or indices": lambda one: any("float" not in dtype for dtype in one["dtypes"]),
        "half precision": lambda one: any(dtype.endswith("float16") for dtype in one["dtypes"]),
    }
    graphs = {one["graph"] for one in traced}
    print(f"{title}: {len(traced)} of {len(problems)} traced, {len(graphs)} graphs")
    print(f"  {len({name for one in traced for name in one['calls']})} distinct PyTorch operators")
    print(f"  calls: median {calls[4]:.0f}, 10th to 90th percentile {calls[0]:.0f} to {calls[-1]:.0f}")
    for name, has in shares.items():
        print(f"  {sum(map(has, traced)) / len(traced):.0%} with {name}")
    return graphs


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sources", nargs="*")
    parser.add_argument("--count", type=int, default=100_000)
    parser.add_argument("--keep", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        out = options.keep or Path(folder, "problems.jsonl")
        wall, peak = write(options.count, out)
        cpu = resource.getrusage(resource.RUSAGE_CHILDREN)
        print(f"{wall:.0f} s, {cpu.ru_utime + cpu.ru_stime:.0f} CPU seconds, {peak / 1e9:.2f} GB", flush=True)
        began = time.process_time()
        problems = load_problems([str(out)])
        print(f"loaded in {time.process_time() - began:.1f} CPU seconds")
    graphs = {problem.graph for problem in problems}
    sample = random.Random(0).sample(problems, min(SAMPLE, len(problems)))
    agree = make_up("a sample of the written", sample) == {problem.graph for problem in sample}
    shared = len(graphs & kernelbench_graphs())
    print(json.dumps({"graphs": len(graphs), "in KernelBench": shared, "the same at full size": agree}))
    for source in options.sources:
        print(f"  {len(graphs & make_up(source, load_problems([source])))} of its graphs are among the written")
    is_right = len(graphs) == options.count and not shared and agree
    return int(not is_right or wall > MAX_SECONDS_EACH * options.count or peak > MAX_BYTES)


if __name__ == "__main__":
    sys.exit(main())
