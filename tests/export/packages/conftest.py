import importlib
import os
import sys
import uuid

import pytest
import torch
from kernelgrove.export import package_kernels
from kernelgrove.schemas import Hardware, Problem, Qualification, Rechecked, SizeTiming, Started, TensorSpec
from kernelgrove.schemas.varying import varying_sizes
from synthetic_runs import GPU, RunBuilder, verdict

# A stand-in for a kernel: the problem itself, which counts its calls where a test can read them.
COUNTING = """

import os


class ModelNew(Model):
    def forward(self, *args):
        os.environ["KERNEL_CALLS"] += "."
        return super().forward(*args)
"""


@pytest.fixture
def install(monkeypatch):
    """Imports the collection in a folder, without installing it."""

    def install(folder, name="grove_kernels"):
        monkeypatch.syspath_prepend(folder)
        for module in [module for module in sys.modules if module.partition(".")[0] == name]:
            monkeypatch.delitem(sys.modules, module)
        return importlib.import_module(name)

    return install


@pytest.fixture
def kernel_calls(monkeypatch):
    """How many calls of stand-ins a function makes."""

    def count(function, *args, **kwargs):
        os.environ["KERNEL_CALLS"] = ""
        function(*args, **kwargs)
        return len(os.environ["KERNEL_CALLS"])

    monkeypatch.setenv("KERNEL_CALLS", "")
    return count


@pytest.fixture
def collect(tmp_path, install, kernel_calls):
    """A collection with made-up verdicts, of stand-ins that need no build. `speedups` go by the varying size."""

    def collect(problems, kernel=COUNTING, speedups=None):
        name = f"kernels_{uuid.uuid4().hex}"
        run = RunBuilder(tmp_path / name)
        for title, code in problems.items():
            search = run.search(problem := Problem.from_code(code, title))
            run.records = [_on_the_cpu(record, problem) for record in run.records]
            candidate, found = run.add(search, code + kernel, 2), verdict(2)
            by_size = [
                SizeTiming(sizes=dict.fromkeys(varying_sizes(code), size), **_timed(speedup))
                for size, speedup in (speedups or {}).items()
            ]
            found = found.model_copy(update={"timing": found.timing.model_copy(update={"by_size": tuple(by_size)})})
            run.records.append(Rechecked(candidate_id=candidate.id, time=2000, verdict=found))
        package_kernels([run.save()], tmp_path / f"{name}-out", name=name)
        return install(tmp_path / f"{name}-out", name)

    with torch.no_grad():
        yield collect


def _timed(speedup):
    timing = verdict(speedup).timing
    return {"candidate_ms": timing.candidate_ms, "eager": timing.eager}


def _on_the_cpu(record, problem):
    if isinstance(record, Started):
        return record.model_copy(
            update={"verify": record.verify.model_copy(update={"device": "cpu", "backend": "cpp"})}
        )
    if isinstance(record, Hardware):
        return record.model_copy(update={"device": "cpu"})
    if not isinstance(record, Qualification) or record.problem_id != problem.id:
        return record
    exec(problem.code, defined := {})
    varying, usual = varying_sizes(problem.code), defined["get_inputs"]()
    odd = {name: 101 + index for index, name in enumerate(varying)}
    names = {size: name for name, size in odd.items()}

    def spec(name, one, other=None):
        axes = (
            []
            if other is None
            else [(a != b and names.get(b, "*")) or None for a, b in zip(one.shape, other.shape, strict=True)]
        )
        return TensorSpec(name=str(name), shape=one.shape, dtype=str(one.dtype)[6:], strides=one.stride(), axes=axes)

    pairs = enumerate(zip(usual, defined["get_inputs"](**odd), strict=True))
    return Qualification(
        problem_id=problem.id,
        hardware=GPU,
        verifiable=True,
        varying=varying,
        inputs=[spec(place, one, other) for place, (one, other) in pairs if torch.is_tensor(one)],
        other_inputs={str(place): repr(one) for place, one in enumerate(usual) if not torch.is_tensor(one)},
        weights=[spec(name, one) for name, one in defined["Model"]().state_dict().items()],
    )
