"""How the search's machinery scales with GPUs and with searches.

Ray, the openai client, the log and the search are real. The model is a loopback server with delays and 10% faults.
The judge and the builder are stand-ins that only sleep, on pretend GPUs, so no figure here is about a real GPU.

    python benchmarks/search_scaling.py        (about half an hour, most of it asleep)
"""

import argparse
import json
import math
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1] / "tests"
sys.path.insert(0, str(TESTS))

from kernelgrove import generate  # noqa: E402
from kernelgrove.schemas import Judged, read_run  # noqa: E402
from loopback_cluster import loopback_cluster  # noqa: E402
from model_server import ModelServer, Raw, climber, completion, error  # noqa: E402
from standins import stand_in_tools, write_problems  # noqa: E402

SEARCHES_A_PROBLEM = 4
FAULT_SHARE = 0.1
PADDING = "# a kernel of realistic size\n" * 200


def faulty_model(median_s):
    dice = random.Random(0)
    faults = [error(429, "slow down"), error(500, "oops"), error(503, "overloaded"), Raw(0), Raw(200, completion(""))]

    def script(body):
        time.sleep(dice.lognormvariate(math.log(median_s), 0.5))
        if dice.random() < FAULT_SHARE:
            return dice.choice(faults)
        return climber(body).replace("class ModelNew", PADDING + "class ModelNew")

    return script


def drive(options, url, gpus, searches):
    """One run, in a process of its own, so that its peak memory is the driver's alone."""
    with tempfile.TemporaryDirectory() as folder, loopback_cluster() as cluster:
        cluster.add(gpus=gpus, cpus=2 * gpus)
        settings = generate.Settings(
            sources=write_problems(Path(folder, "problems"), searches // SEARCHES_A_PROBLEM),
            searches=SEARCHES_A_PROBLEM,
            rounds=1,
            ideas=2,
            branches=1,
            beam=1,
            model="loopback",
            base_url=url,
            concurrency=options.concurrency,
            device="cuda",
        )
        started = time.monotonic()
        tools = stand_in_tools(judge_s=options.judge_s, build_s=options.judge_s / 4)
        summary = generate.run(Path(folder, "run"), settings, tools=tools)
        seconds, usage = time.monotonic() - started, resource.getrusage(resource.RUSAGE_SELF)
        times = [each.time for each in read_run(Path(folder, "run")) if isinstance(each, Judged) and each.judges]
    judged = len(times)
    assert summary.searches_ended == searches
    return {
        "gpus": gpus,
        "searches": searches,
        "candidates": judged,
        "seconds": round(seconds, 1),
        "ms_a_candidate": round(
            1000 * (max(times) - min(times)) / judged, 1
        ),  # Between the first verdict and the last.
        "driver_cpu_ms_a_candidate": round(1000 * (usage.ru_utime + usage.ru_stime) / judged, 1),
        "driver_peak_mb": usage.ru_maxrss // 1024,
        "gpu_busy_share": summary.gpu_busy_share,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--searches", type=int, default=1000)
    parser.add_argument("--judge-s", type=float, default=0.4, help="the stand-in judge's time for a candidate")
    parser.add_argument("--model-s", type=float, default=1.5, help="the model's median delay")
    parser.add_argument("--concurrency", type=int, default=96)
    parser.add_argument("--drive", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.drive:
        print(json.dumps(drive(options, options.drive[0], *map(int, options.drive[1:]))))
        return

    def measure(gpus, searches):
        command = [sys.executable, __file__, *sys.argv[1:], "--drive", server.url, str(gpus), str(searches)]
        line = subprocess.check_output(command, text=True).splitlines()[-1]
        print(line, flush=True)
        return json.loads(line)

    with ModelServer(faulty_model(options.model_s), keep_bodies=False) as server:
        few = options.searches // 10
        small, large, one = measure(8, few), measure(8, options.searches), measure(1, options.searches)
    growth, in_all = (one[figure] / large[figure] for figure in ("ms_a_candidate", "seconds"))
    print(f"Throughput, 1 to 8 pretend GPUs: {growth:.2f} times, or {in_all:.2f} with start-up")
    for figure in ("ms_a_candidate", "driver_cpu_ms_a_candidate", "driver_peak_mb"):
        print(f"{figure}, {few} to {options.searches} searches: {large[figure] / small[figure]:.2f} times")


if __name__ == "__main__":
    main()
