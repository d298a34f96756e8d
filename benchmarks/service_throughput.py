"""Candidates judged per hour by `import`, and through `serve` with many clients. Both start with a cold cache.

python benchmarks/service_throughput.py SOURCE [--problems SOURCE] [--count 300] [--clients 64] [--out FOLDER]

SOURCE is anything that `kernelgrove import` reads. Problems are drawn at random, each with all its candidates, failures
included. Both clocks run from the start of the command to the last verdict, and neither side measures winners again.
"""

import argparse
import collections
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kernelgrove.generate.importing.readers import read_kernels
from kernelgrove.schemas import Judged, read_run
from kernelgrove.verify import VerifierClient

Job = tuple[str, str]
COMMAND = [sys.executable, "-P", "-m", "kernelgrove"]


def draw(source: Path, problems: list[str], count: int, seed: int) -> list[Job]:
    """Distinct candidates that hold code, grouped by problem as a trainer's rollouts are."""
    groups = list(read_kernels(source, ("problem", "kernel"), problems, print).items())
    random.Random(seed).shuffle(groups)
    jobs: list[Job] = []
    for problem, kernels in groups:
        if len(jobs) < count:
            jobs += dict.fromkeys((problem.code, kernel.code) for kernel in kernels if kernel.code)
    return jobs


def by_import(jobs: list[Job], folder: Path, options: list[str], environment: dict[str, str]) -> float:
    """When the last verdict came."""
    rows = folder / "sample.jsonl"
    rows.write_text("".join(json.dumps({"problem": problem, "kernel": code}) + "\n" for problem, code in jobs))
    command = [*COMMAND, "import", str(rows), "--out", str(folder / "import"), "--no-recheck", *options]
    subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)
    return max(record.time for record in read_run(folder / "import") if isinstance(record, Judged))


def by_serve(jobs: list[Job], folder: Path, options: list[str], environment: dict[str, str], clients: int) -> tuple:
    """The status of each job, and when the last verdict came."""
    command = [*COMMAND, "serve", "--port", "0", "--json", "--out", str(folder / "serve"), *options]
    with subprocess.Popen(command, env=environment | {"KERNELGROVE_TOKEN": ""}, stdout=subprocess.PIPE) as server:
        try:
            if not (ready := server.stdout.readline()):
                raise SystemExit("the server did not start")
            with VerifierClient(**json.loads(ready)) as client, ThreadPoolExecutor(clients) as threads:
                return list(threads.map(lambda job: client.verify(*job).verdict.status, jobs)), time.time()
        finally:
            server.terminate()


def report(name: str, statuses: list[str], seconds: float, run: Path) -> float:
    """Returns the rate. What got no label does not count."""
    judged = [record for record in read_run(run) if isinstance(record, Judged)]
    counts = collections.Counter(statuses)
    labels = len(statuses) - counts["unverifiable"] - counts["harness_error"]
    busy_s = sum(record.verdict.device_seconds for record in judged)
    build_s = sum(record.verdict.seconds.get("build", 0) for record in judged)
    print(f"{name}: {labels} labels in {seconds:.1f} s, {3600 * labels / seconds:.0f} an hour; {dict(counts)}")
    print(f"  {busy_s:.1f} s on the device, {build_s:.1f} s of builds", flush=True)
    return labels / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path)
    parser.add_argument("--problems", action="append", default=[], help="the problems of a KernelBench runs/ folder")
    parser.add_argument("--count", type=int, default=300, help="at least so many candidates")
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--only", choices=["import", "serve"], help="one side alone, for a machine with a time limit")
    parser.add_argument("--out", type=Path, help="a new folder that keeps the sample and both runs")
    given = parser.parse_args()
    jobs, options, rates = draw(given.source, given.problems, given.count, given.seed), ["--device", given.device], {}
    print(f"{len(jobs)} candidates for {len({problem for problem, _ in jobs})} problems", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        folder = given.out or Path(scratch, "runs")
        folder.mkdir(parents=True)
        for side in [given.only] if given.only else ["import", "serve"]:
            caches = ("KERNELGROVE_CACHE", "TRITON_CACHE_DIR")
            environment, started = os.environ | {name: f"{scratch}/{side}-{name}" for name in caches}, time.time()
            if side == "import":
                ended = by_import(jobs, folder, options, environment)
                last = {each.candidate_id: each for each in read_run(folder / side) if isinstance(each, Judged)}
                statuses = [each.verdict.status for each in last.values()]
            else:
                statuses, ended = by_serve(jobs, folder, options, environment, given.clients)
            rates[side] = report(side, statuses, ended - started, folder / side)
    if not given.only:
        print(f"serve with {given.clients} clients reaches {rates['serve'] / rates['import']:.0%} of import")


if __name__ == "__main__":
    main()
