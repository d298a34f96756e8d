"""A stand-in judge and builder, for testing the search and not the verifier. They compile and run nothing.

A candidate says in a comment how it is to fare: `# speedup: 1.5` or `# status: incorrect`. Any other code gets a
speedup from its hash. A node's `kind` label names its pretend GPUs.
"""

import math
import os
import re
import sys
import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import ray
from kernelgrove.generate.cluster.workers import Tools
from kernelgrove.schemas import Hardware, Qualification, Ratio, TensorSpec, Timing, Verdict, content_id, sources_id


def marked(code, name, default=None):
    found = re.search(rf"# {name}: (\S+)", code)
    return found[1] if found else default


def speedup_of(code):
    """Each line such as `TILE = 64  # tune: 32  # best: 128` costs a fifth for each doubling away from its best."""
    speedup = float(marked(code, "speedup", 1 + int(content_id(code)[:4], 16) / 2**16))
    away = (abs(math.log2(int(now) / int(best))) for now, best in re.findall(r"= (\d+) .*# best: (\d+)", code))
    return speedup * 0.8 ** sum(away)


def verified(speedup, noise=0.01, **more):
    ratio = Ratio(median=speedup, low=speedup * (1 - noise), high=speedup * (1 + noise), baseline_ms=1.0)
    timing = Timing(candidate_ms=1 / speedup, pairs=20, eager=ratio, same_precision=ratio)
    return Verdict(status="verified", speedup=speedup, timing=timing, **{"precision": "fp32"} | more)


def hardware(device="cuda", name="Stand-in GPU"):
    figures = {
        "processors": 132,
        "memory_bytes": 80 << 30,
        "bandwidth_gb_s": 1000,
        "fp32_tflops": 10,
        "fp16_tflops": 100,
    }
    arch = "9.0" if device == "cuda" else "x86_64"
    return Hardware(device=device, name=name, arch=arch, l2_bytes=50 << 20, shared_bytes_per_block=232448, **figures)


def qualification(problem, hardware_name="Stand-in GPU"):
    tensor = TensorSpec(name="0", shape=(16, 64), dtype=marked(problem.code, "dtype", "float32"), strides=(64, 1))
    reason = marked(problem.code, "unverifiable")
    return Qualification(
        problem_id=problem.id,
        hardware=hardware_name,
        verifiable=not reason,
        reason=reason,
        inputs=(tensor,),
        outputs=(tensor,),
        weights=(tensor.model_copy(update={"name": "norm.weight"}),),
        operators=tuple(marked(problem.code, "operators", "relu").split(",")),
        has_products=marked(problem.code, "operators") == "mm",
        eager_ms=1.0,
        floor_bytes=int(marked(problem.code, "floor_bytes", 8192)),
    )


@dataclass
class StandInBuild:
    cpu_flags = ""
    verdict: Verdict | None
    stock: bool
    header_free: dict = field(default_factory=dict)


class StandInBuilder:
    def __init__(self, seconds):
        self.seconds = seconds

    def build(self, problem, code, hardware, settings, stock=False):
        time.sleep(self.seconds)
        if marked(code, "status") == "build_error":
            return StandInBuild(Verdict(status="build_error", detail="/tmp/scratch/cuda.cu(3): expected a ';'"), stock)
        return StandInBuild(None, stock, {sources_id([], [code]): b"pretend library"})

    def close(self):
        pass


class StandInJudge:
    def __init__(self, seconds, diary, settings):
        self.seconds, self.diary, self.settings = seconds, diary, settings
        self.name = ray.get_runtime_context().get_node_labels().get("kind", "Stand-in GPU")
        self.lost_problem = False

    @property
    def lanes(self):
        return self.settings.lanes or 1

    def another_lane(self):
        return type(self)(self.seconds, self.diary, self.settings)

    def hardware(self):
        return hardware(self.settings.device, self.name)

    def qualify(self, problem):
        self._note("qualify", problem, "")
        facts = qualification(problem, self.name)
        lacks_package = facts.reason == "package" and not Path(self.diary).with_name("mended").exists()
        if facts.reason == "package" or (facts.reason == "dropout" and self.settings.mode == "eval"):
            changes = {"verifiable": not lacks_package, "reason": "package" * lacks_package or None}
            return facts.model_copy(update=changes | {"may_pass_later": lacks_package})
        return facts

    def verify(self, problem, code, build=None):
        self._note("verify", problem, code)
        self._lose_problem(code)
        if self.lost_problem:
            return Verdict(status="unverifiable", detail="out of memory")
        return self._verdict(code, marked(code, "status", "verified"))

    def recheck(self, problem, code, build=None, compile_baseline=True):
        self._note("recheck" if build and build.stock else "recheck-without-stock-build", problem, code)
        if marked(code, "recheck") == "unverifiable" and Path(self.diary).with_name("mended").exists():
            code = code.replace("recheck: unverifiable", "")
        verdict = self._verdict(code.replace("# again: ", "# speedup: "), marked(code, "recheck", "verified"))
        if compile_baseline and verdict.timing and (ratio := marked(code, "compiled")):
            timing = verdict.timing.model_copy(update={"compiled": verified(float(ratio)).timing.eager})
            return verdict.model_copy(update={"timing": timing})
        return verdict

    def counters(self, problem, code, build=None):
        return {"kernel": {"pretend_occupancy_pct": 42.0}}

    def close(self):
        pass

    def _lose_problem(self, code):
        """Once in a test. Like a Verifier, it then remembers that the problem did not qualify."""
        if marked(code, "unqualifies") and not (once := Path(self.diary).with_name("once")).exists():
            once.touch()
            self.lost_problem = True

    def _verdict(self, code, status):
        time.sleep(self.seconds)
        if status == "kills_judge":
            os._exit(1)
        if status == "broken_machine":
            status = "verified" if Path(self.diary).with_name("mended").exists() else "harness_error"
        if status != "verified":
            return Verdict(status=status, detail=f"pretend {status}", seconds={"check": self.seconds})
        return verified(speedup_of(code), precision=marked(code, "precision", "fp32"), seconds={"time": self.seconds})

    def _note(self, call, problem, code):
        if self.diary:
            gpu = f"{ray.get_runtime_context().get_node_id()}:{os.environ.get('CUDA_VISIBLE_DEVICES')}"
            with open(self.diary, "a") as diary:
                diary.write(f"{call}\t{problem.id}\t{content_id(code)}\t{gpu}\t{self.name}\t{os.environ['HOME']}\n")


def no_toolchain_needed(device):
    pass


def untraced(problems, stop, allow_unconfined):
    return list(problems)


def stand_in_tools(diary=None, judge_s=0.001, build_s=0.0, gpus=0):
    """`diary` is a file that gets a line for each call that would have held the device."""
    judge = partial(StandInJudge, judge_s, diary and str(diary))
    return Tools(judge, partial(StandInBuilder, build_s), no_toolchain_needed, partial(int, gpus), untraced)


def problem_code(number, *marks):
    return "".join(f"# {mark}\n" for mark in marks) + (
        f"import torch\n\n\nclass Model(torch.nn.Module):\n    family = 'f{number}'\n\n    def forward(self, x):\n"
        f"        return torch.relu(x) + {number}\n\n\n"
        "def get_inputs():\n    return [torch.rand(16, 64)]\n\n\ndef get_init_inputs():\n    return []\n"
    )


def write_problems(folder, count, *marks):
    folder.mkdir(exist_ok=True)
    for number in range(1, count + 1):
        (folder / f"{number}_shift.py").write_text(problem_code(number, *marks))
    return folder


# The command as a user runs it, but for the judge.
_DRIVER = """
import functools
import standins
from kernelgrove import generate
from kernelgrove.cli.main import main

generate.run = functools.partial(generate.run, tools=standins.stand_in_tools(judge_s=0.05, gpus=2))
main()
"""

STAND_IN_COMMAND = [sys.executable, "-c", _DRIVER]
