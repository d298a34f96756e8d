"""Runs KernelBench's evaluator on one candidate, in a process of its own as its batch script does.

python benchmarks/peer.py CHECKOUT build|evaluate FOLDER, where FOLDER holds problem.py and candidate.py
"""

import importlib.util
import sys
from pathlib import Path
from unittest import mock

import torch


def main() -> None:
    checkout, step, folder = Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3])
    sys.path.insert(0, str(checkout / "src"))
    for name in ("dotenv", "litellm"):  # Only for talking to models. Leaving them out shortens the peer's start.
        if importlib.util.find_spec(name) is None:
            sys.modules[name] = mock.MagicMock()
    from kernelbench import eval as peer

    problem, candidate = ((folder / name).read_text() for name in ("problem.py", "candidate.py"))
    if step == "build":
        sys.exit(not peer.build_compile_cache(candidate, build_dir=str(folder / "build"))[0])
    result = peer.eval_kernel_against_ref(
        problem,
        candidate,
        num_correct_trials=5,
        num_perf_trials=100,
        measure_performance=True,
        build_dir=str(folder / "build"),
        device=torch.device("cuda:0"),
    )
    why = {key: value for key, value in result.metadata.items() if "error" in key or "difference" in key}
    print("correct" if result.correctness else f"{'incorrect' if result.compiled else 'not compiled'} {why!r:.300}")


if __name__ == "__main__":
    main()
