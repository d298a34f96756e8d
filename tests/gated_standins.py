"""Stand-ins that hold a candidate until a test lets it go: `# judge_gate: FILE` or `# build_gate: FILE`."""

import dataclasses
import os
import time
from functools import partial
from pathlib import Path

from standins import StandInBuilder, StandInJudge, marked, stand_in_tools


def wait_at(gate):
    """The process that waits writes its id to GATE.holder."""
    if gate and not Path(gate).exists():
        Path(f"{gate}.part").write_text(str(os.getpid()))
        os.replace(f"{gate}.part", f"{gate}.holder")
        while not Path(gate).exists():
            time.sleep(0.02)


class GatedJudge(StandInJudge):
    def verify(self, problem, code, build=None):
        wait_at(marked(code, "judge_gate"))
        return super().verify(problem, code, build)


class GatedBuilder(StandInBuilder):
    def build(self, problem, code, *more, **named):
        wait_at(marked(code, "build_gate"))
        return super().build(problem, code, *more, **named)


def gated_tools(diary):
    judge, builder = partial(GatedJudge, 0.001, str(diary)), partial(GatedBuilder, 0)
    return dataclasses.replace(stand_in_tools(), verifier=judge, builder=builder)
