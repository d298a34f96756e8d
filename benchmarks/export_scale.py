"""Times `kernelgrove export` on synthetic runs of 10,000 and 100,000 candidates.

    python benchmarks/export_scale.py [SMALL LARGE]

Each candidate has a request, a reply and a verdict in the log, and half are verified. The logs take about 3 GB of a
temporary folder. Exits 1 if a target is missed.
"""

import contextlib
import json
import sys
import tempfile
import time
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from synthetic_runs import grown_run, kernel

ROUNDS, IDEAS, BRANCHES, SEARCHES = 4, 5, 4, 4
PER_PROBLEM = (ROUNDS + 1) * IDEAS * BRANCHES * SEARCHES
LINES = 82  # about 6,000 characters a kernel, the median of public ones
MAX_SECONDS, MAX_BYTES, MAX_GROWTH = 180, 2e9, 1.2


def measure(candidates: int) -> tuple[float, int]:
    with tempfile.TemporaryDirectory() as folder:
        run, out = Path(folder, "run"), Path(folder, "dataset")
        shape = {"rounds": ROUNDS, "ideas": IDEAS, "branches": BRANCHES, "lines": LINES}
        grown_run(run, candidates // PER_PROBLEM, SEARCHES, shown=kernel(0, lines=LINES) * 2, **shape)
        began = time.perf_counter()
        command = [sys.executable, "-m", "kernelgrove", "export", str(run), "--out", str(out), "--json"]
        with tempfile.TemporaryFile() as printed:
            peak = peak_bytes(psutil.Popen(command, stdout=printed))
            wall = time.perf_counter() - began
            printed.seek(0)
            summary = json.load(printed)
        print(
            f"{summary['funnel']['judged']:,} candidates, {summary['funnel']['verified']:,} verified, "
            f"log {megabytes(run):,} MB -> {sum(config['rows'] for config in summary['configs'].values()):,} rows, "
            f"{megabytes(out):,} MB: {wall:.1f} s, {peak / 1e6:.0f} MB peak",
            flush=True,
        )
        return wall, peak


def peak_bytes(process: psutil.Popen) -> int:
    """Waits for it, and adds up its memory and its workers' ten times a second."""
    peak = 0
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, sum(one.memory_info().rss for one in (process, *process.children(recursive=True))))
        time.sleep(0.1)
    return peak


def megabytes(folder: Path) -> int:
    return round(sum(path.stat().st_size for path in folder.rglob("*")) / 1e6)


def main() -> int:
    small, large = map(int, sys.argv[1:] or (10_000, 100_000))
    print(f"A kernel has {len(kernel(0, lines=LINES)):,} characters.")
    (small_wall, _), (wall, peak) = measure(small), measure(large)
    print(f"{large / small:g} times the candidates took {wall / small_wall:.1f} times as long.")
    return int(wall > MAX_SECONDS or peak > MAX_BYTES or wall / small_wall > MAX_GROWTH * large / small)


if __name__ == "__main__":
    sys.exit(main())
