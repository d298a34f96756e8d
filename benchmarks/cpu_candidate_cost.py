"""What one more small candidate costs on the CPU, build included, beside starting Python with torch once.

python benchmarks/cpu_candidate_cost.py
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from kernelgrove.verify import Problem, Verifier

CASES = Path(__file__).parents[1] / "tests/verdicts"


def seconds(call: Callable[[], object]) -> float:
    started = time.monotonic()
    call()
    return time.monotonic() - started


def main() -> None:
    problem = Problem.from_code((CASES / "problems/row_sum.py").read_text())
    code = (CASES / "cpu/row_sum_sequential.py").read_text()
    start_python = partial(subprocess.run, [sys.executable, "-c", "import torch"], check=True)
    with tempfile.TemporaryDirectory() as os.environ["KERNELGROVE_CACHE"], Verifier() as verifier:

        def judge(index: int) -> None:
            verdict = verifier.verify(problem, code.replace("#include", f"// {index}\n#include", 1))
            assert verdict.status == "verified", verdict.detail

        judge(0)
        pairs = [(seconds(partial(judge, index)), seconds(start_python)) for index in range(1, 11)]
        ours, python = map(statistics.median, zip(*pairs, strict=True))
        print(
            f"{verifier.hardware().name}: {ours:.2f} s a candidate, {python:.2f} s to import torch: {ours / python:.2f}"
        )


if __name__ == "__main__":
    main()
