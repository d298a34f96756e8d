"""Whether a run's cost for each candidate, and an idle resume's for each problem, grow with the number of problems.

    python benchmarks/many_problems.py [SMALL LARGE]

Ray, the openai client, the log, the bank and the search are real. The model is a loopback server, and the judge and the
builder are stand-ins. Each problem gets one candidate, whose request shows an example from the bank. The resume is the
whole command's: it writes the dataset, the kernels and the report again. Exits 1 if a target is missed.
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from kernelgrove import generate
from kernelgrove.cli.outputs import write_outputs
from kernelgrove.schemas import Problem, Request, content_id, read_run
from loopback_cluster import loopback_cluster
from model_server import ModelServer, climber
from standins import problem_code, stand_in_tools

MAX_GROWTH = 1.3
OPERATORS = [f"operator{number}" for number in range(100)]


def write_problems(path: Path, count: int) -> None:
    dice = random.Random(0)
    with path.open("w") as file:
        for number in range(count):
            operators = dice.choices(OPERATORS, [1 / rank for rank in range(1, 101)], k=5)
            problem = Problem.from_code(problem_code(1, f"operators: {','.join(operators)}", f"number: {number}"))
            graph = f"g1-{content_id(number)}"
            print(json.dumps({"id": problem.id, "name": f"p{number}", "graph": graph, "code": problem.code}), file=file)


def timed(work, count: int) -> dict[str, float]:
    wall, cpu = time.monotonic(), time.process_time()
    work()
    spent = {"ms": time.monotonic() - wall, "driver_cpu_ms": time.process_time() - cpu}
    return {name: round(1000 * seconds / count, 2) for name, seconds in spent.items()}


def drive(url: str, count: int) -> dict:
    with tempfile.TemporaryDirectory() as folder, loopback_cluster() as cluster:
        cluster.add(gpus=2, cpus=4)
        write_problems(source := Path(folder, "problems.jsonl"), count)
        options = {"rounds": 0, "attempts": 1, "recheck": False, "model": "loopback", "base_url": url, "device": "cuda"}
        settings, out = generate.Settings(sources=source, **options), Path(folder, "run")

        def run() -> None:
            assert generate.run(out, settings, tools=stand_in_tools(judge_s=0)).verified == count

        figures = {"run": timed(run, count), "resume": timed(run, count)}
        figures["outputs"] = timed(lambda: write_outputs(out), count)
        assert sum(bool(each.bank_ids) for each in read_run(out) if isinstance(each, Request)) > count / 2
    return figures


def main() -> int:
    if sys.argv[1:2] == ["--drive"]:
        print(json.dumps(drive(sys.argv[2], int(sys.argv[3]))))
        return 0
    results = []
    with ModelServer(climber, keep_bodies=False) as server:
        for count in sys.argv[1:] or ["2000", "20000"]:
            command = [sys.executable, __file__, "--drive", server.url, count]
            results.append(json.loads(subprocess.check_output(command, text=True).splitlines()[-1]))
            print(f"{count} problems, for each: {results[-1]}", flush=True)
    small, large = results
    growth = {f"{step} {name}": large[step][name] / small[step][name] for step in small for name in small[step]}
    print(", ".join(f"{name}: {ratio:.2f} times" for name, ratio in growth.items()))
    return int(max(growth.values()) > MAX_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
