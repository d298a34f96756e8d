"""Runs a candidate under compute-sanitizer or Nsight Compute, in the same kind of sandbox as when it is judged."""

import contextlib
import csv
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path
from typing import Literal

from ..schemas import Problem, VerifySettings
from .build.extension import Entry
from .process.fork_server import ForkServer
from .process.sandbox import Sandbox
from .process.supervisor import Context
from .toolchain import cuda_tool

_TIMEOUT_S = 60
_LOG_BYTES = 4 << 20
_SCRIPT = Path(__file__).with_name("standalone.py")
# PyTorch's and the libraries' kernels are not on trial, and instrumenting them takes long.
_LIBRARY_KERNELS = ("at6native", "cudnn", "cublas", "cutlass", "xmma", "nvjet")
_COUNTERS = {
    "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed": "dram_percent",
    "sm__throughput.avg.pct_of_peak_sustained_elapsed": "compute_percent",
    "sm__warps_active.avg.pct_of_peak_sustained_active": "occupancy_percent",
    "lts__t_sector_hit_rate.pct": "l2_hit_percent",
    "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum": "shared_bank_conflicts",
}


class ToolRun:
    """Starts at once, so that Python and torch load meanwhile, but leaves the GPU alone until `finish`."""

    def __init__(
        self, fork_server: ForkServer, command: list[str], problem: Problem, entry: Entry, settings: VerifySettings
    ) -> None:
        program = cuda_tool(command[0])
        self._child = None
        if program is None:
            return
        libraries = {
            (one.extension.name, "".join(one.extension.cpp_sources + one.extension.cuda_sources)): one.library
            for one in entry.compiled
            if one.library
        }
        files = {
            "standalone.py": _SCRIPT.read_bytes(),
            "instantiating.py": (_SCRIPT.parent / "device/instantiating.py").read_bytes(),
            "problem.py": problem.code.encode(),
            "candidate.py": entry.code.encode(),
            "job.pickle": pickle.dumps((libraries, settings.mode)),
        }
        self._child = fork_server.spawn("verify.nvidia_tools:main", Sandbox(gpu=True, local_sockets=True))
        with contextlib.suppress(OSError):
            self._child.channel.send(([program, *command[1:], sys.executable, "standalone.py"], files))

    def finish(self) -> tuple[int | None, str]:
        """The tool's exit status, or None if it gave none, and its output."""
        if self._child is None:
            return None, ""
        status = None
        with contextlib.suppress(EOFError, OSError, ValueError):
            self._child.channel.send(None)
            if self._child.channel.poll(_TIMEOUT_S):
                status = int(self._child.channel.recv_bytes(16))
        return status, self._child.output(_LOG_BYTES)

    def close(self) -> None:
        if self._child is not None:
            self._child.close()


def sanitizer_command() -> list[str]:
    options = ["--tool=memcheck", "--report-api-errors=no", "--print-limit=3", "--show-backtrace=no", "--padding=64"]
    options.append("--launch-timeout=0")  # Its target waits for `finish`, and after 60 s the tool would give it up.
    return ["compute-sanitizer", *options, *(f"--kernel-name-exclude=kns={part}" for part in _LIBRARY_KERNELS)]


def read_sanitizer(status: int | None, log: str) -> tuple[Literal["clean", "failed", "skipped"], str]:
    """The finding is "skipped" where the tool is missing, cannot run here, or takes too long."""
    if fault := re.search(r"^=+ (Invalid|Misaligned|Out-of-range|Illegal).*(\n=+ .*){0,4}", log, re.M):
        return "failed", re.sub(r"^=+ *", "", fault[0], flags=re.M)
    return "clean" if status == 0 and "ERROR SUMMARY: 0 errors" in log else "skipped", ""


def counters_command(code: str) -> list[str]:
    defined = re.findall(r"__global__[^;{]*?(\w+)\s*\([^()]*\)\s*\{|@triton\.jit\s+def\s+(\w+)", code)
    names = "|".join(cuda or triton for cuda, triton in defined) or ".*"
    options = ["--csv", "--clock-control=none", "--launch-count=16", f"--kernel-name=regex:^({names})$"]
    return ["ncu", *options, f"--metrics={','.join(_COUNTERS)}"]


def read_counters(log: str) -> dict[str, dict[str, float]]:
    counters: dict[str, dict[str, float]] = {}
    for row in csv.DictReader(line for line in log.splitlines() if line.startswith('"')):
        with contextlib.suppress(KeyError, ValueError, AttributeError):
            name = row["Kernel Name"].replace("<unnamed>::", "").removeprefix("void ").partition("(")[0]
            counters.setdefault(name, {})[_COUNTERS[row["Metric Name"]]] = float(row["Metric Value"].replace(",", ""))
    return counters


def main(context: Context) -> None:
    command, files = context.channel.recv()
    for name, content in files.items():
        (context.scratch / name).write_bytes(content)
    # Without PyTorch's pool, each tensor is an allocation whose ends the sanitizer can see.
    tool = subprocess.Popen(command, env=os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"})
    context.channel.recv()
    (context.scratch / "go").touch()
    context.channel.send_bytes(str(tool.wait()).encode())
