"""Writes the report of a synthetic run of 250 problems and 25,000 candidates, and times it in headless Chromium.

    python benchmarks/report_scale.py [PROBLEMS]

The log takes about 700 MB of a temporary folder. Exits 1 if the page takes more than a few seconds to open.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from kernelgrove.export import write_report

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from browser import CHROMIUM, offline_browser
from synthetic_runs import grown_run, kernel

SHAPE = {"searches": 2, "rounds": 4, "ideas": 5, "branches": 2, "lines": 82}  # 100 kernels of about 6,000 characters
MAX_OPEN_SECONDS = 3


def timed(label: str, *steps: Callable[[], object]) -> float:
    began = time.perf_counter()
    for step in steps:
        step()
    seconds = time.perf_counter() - began
    print(f"{label}: {seconds:.2f} s", flush=True)
    return seconds


def main() -> int:
    if CHROMIUM is None:
        sys.exit("this needs chromium on PATH")
    problems = int(sys.argv[1]) if sys.argv[1:] else 250
    with tempfile.TemporaryDirectory() as folder:
        run, out = Path(folder, "run"), Path(folder, "report.html")
        grown_run(run, problems, shown=kernel(0, lines=SHAPE["lines"]) * 2, **SHAPE)
        began = time.process_time()
        timed(f"writing the report of {problems} problems", lambda: write_report([run], out))
        print(f"that took {time.process_time() - began:.0f} s of CPU; the page has {out.stat().st_size / 1e6:.1f} MB")
        with offline_browser() as browser:
            page = browser.new_page()
            opening = timed("opening it", lambda: page.goto(out.as_uri()), page.locator("#problems").wait_for)
            print(*page.locator(".notice").all_text_contents() or ["nothing is left out"])
            timed("opening a problem", page.locator("#problems a").last.click, page.locator("#node").wait_for)
            timed("choosing a candidate", page.locator(".node.good").first.click)
    return int(opening > MAX_OPEN_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
