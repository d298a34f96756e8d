"""Builds run logs with made-up verdicts, for tests and benchmarks of all that is derived from a run."""

import itertools
import random
from pathlib import Path

from kernelgrove.schemas import (
    TRANSLATION_IDEA,
    Author,
    Candidate,
    Environment,
    Errors,
    Hardware,
    Idea,
    Judged,
    KernelProfile,
    Message,
    Problem,
    Qualification,
    Ratio,
    Rechecked,
    Reply,
    Request,
    RunLog,
    Search,
    Started,
    Timing,
    Verdict,
    VerifySettings,
    content_id,
)
from kernelgrove.schemas.verdict import SizeTiming

MODEL = Author(kind="model", name="made-up-model")
RULES = Author(kind="rules", name="rules")
SWEEP = Author(kind="sweep", name="sweep")
GPU = "Made-up GPU"
FAILURES = ("incorrect", "build_error", "build_error", "runtime_error", "no_kernel", "timeout")

PROBLEM = """\
import torch
import torch.nn as nn


class Model(nn.Module):
    def forward(self, x):
        return {expression}


def get_inputs():
    return [torch.randn({size})]


def get_init_inputs():
    return []
"""
KERNEL = '''\
import ctypes

import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
#include <cuda_runtime.h>

constexpr int TILE = {tile};

__global__ void apply(long count, const float *src, float *dst) {{
    long index = blockIdx.x * (long)TILE + threadIdx.x;
    if (index >= count) return;
    float v0 = src[index];
{body}
    dst[index] = v{last};
}}

extern "C" void launch(cudaStream_t stream, long count, const float *src, float *dst) {{
    apply<<<(count + TILE - 1) / TILE, TILE, 0, stream>>>(count, src, dst);
}}
"""
library = ctypes.CDLL(
    load_inline(name="made_up", cpp_sources="", cuda_sources=SOURCE, no_implicit_headers=True, is_python_module=False)
)


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, data):
        data = data.contiguous()
        result = torch.empty_like(data)
        queue = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        pointers = [ctypes.c_void_p(tensor.data_ptr()) for tensor in (data, result)]
        library.launch(queue, ctypes.c_long(data.numel()), *pointers)
        return result
'''


def problem(expression="torch.relu(x)", size=4096, name="made_up", **labels):
    return Problem.from_code(PROBLEM.format(expression=expression, size=size), name, **labels)


def kernel(seed, tile=256, lines=12):
    """Kernels of different seeds share only their frame."""
    rng = random.Random(seed)
    body = []
    for line in range(lines):
        call = rng.choice(("fmaxf", "fminf", "copysignf", "hypotf", "fdimf", "powf"))
        first, second, operator = rng.randint(0, line), rng.randint(0, line), rng.choice("+-*/")
        body.append(f"    float v{line + 1} = {call}(v{first} {operator} {rng.randint(2, 999)}.f, v{second});")
        if line % 3 == 0:
            body.append(f"    // Stage {line} keeps its value in a register for the next one.")
    return KERNEL.format(tile=tile, body="\n".join(body), last=lines)


def verdict(
    outcome,
    hardware=GPU,
    noise=0.01,
    precision="fp32",
    share=1.0,
    detail="",
    own_draw=None,
    release="0.2.0",
    compiled=None,
    by_rows=None,
    unsteady=False,
):
    """`outcome` is a speedup, or the status of a failure."""
    environment = Environment(
        device="cuda",
        hardware=hardware,
        torch="2.11.0",
        python="3.12.0",
        compiler="nvcc 13.0",
        kernelgrove=release,
        mode="train",
        containment=("landlock",),
    )
    if isinstance(outcome, str):
        return Verdict(
            status=outcome, detail=detail or f"made-up {outcome}", unsteady=unsteady, environment=environment
        )

    def around(median):
        return Ratio(median=median, low=median * (1 - noise), high=median * (1 + noise), baseline_ms=1.0)

    ratio = around(outcome)
    data = {"timed_on": "outliers", "by_data": {"own": around(own_draw), "outliers": ratio}} if own_draw else {}
    sizes = (SizeTiming(sizes={"rows": n}, candidate_ms=1 / by, eager=around(by)) for n, by in (by_rows or {}).items())
    return Verdict(
        status="verified",
        precision=precision,
        speedup=outcome,
        timing=Timing(
            candidate_ms=1 / outcome,
            pairs=30,
            eager=ratio,
            same_precision=ratio,
            compiled=compiled and around(compiled),
            by_size=tuple(sizes),
            **data,
        ),
        errors=Errors(rms=1e-7, max=1e-6, pytorch_rms=1e-7, trials=("own", "signed", "large", "small")),
        own_kernel_share=share,
        kernels=(KernelProfile(name="apply", own=True, calls=1, ms=1 / outcome, registers=32),),
        environment=environment,
        seconds={"build": 1.0, "compare": 0.5, "time": 0.2},
    )


class RunBuilder:
    """Collects records, and writes them on `save`, which may be called again to extend the run.

    Ids depend only on the order of the calls, so two builders collide as two runs of one command do.
    """

    def __init__(self, path: Path, start=1000.0, **verify):
        self.path = path
        self._clock = itertools.count(start)
        self._serial = itertools.count()
        self._known = set()
        self._searches = {}
        settings = VerifySettings(device="cuda", **verify)
        self.records = [Started(time=next(self._clock), command="run", kernelgrove="0.2.0", verify=settings)]

    def search(self, of=None, hardware=GPU, verifiable=True, **facts) -> Search:
        of = of or problem()
        figures = {"processors": 100, "memory_bytes": 1 << 36, "bandwidth_gb_s": 1000.0, "fp32_tflops": 10.0}
        for key, record in (
            (hardware, Hardware(device="cuda", name=hardware, arch="9.0", **figures)),
            (of.id, of),
            ((of.id, hardware), Qualification(problem_id=of.id, hardware=hardware, verifiable=verifiable, **facts)),
        ):
            if key not in self._known:
                self._known.add(key)
                self.records.append(record)
        search = Search(id=self._id(), problem_id=of.id, hardware=hardware, backend="cuda")
        self._searches[search.id] = search
        self.records.append(search)
        return search

    def add(self, under, code, outcome, idea=None, author=MODEL, reasoning=None, shown="", **measured) -> Candidate:
        """A candidate with a new idea, `under` a search or a parent. With `outcome` None it stays unjudged."""
        parent = under if isinstance(under, Candidate) else None
        place = {
            "search_id": parent.search_id if parent else under.id,
            "round": parent.round + 1 if parent else 0,
            "parent_id": parent and parent.id,
            "author": author,
        }
        idea_id = self._id()
        text = idea or (f"Apply optimisation {idea_id}." if parent else TRANSLATION_IDEA)
        self.records.append(Idea(id=idea_id, text=text, category="compute" if parent else "translation", **place))
        candidate = Candidate(id="", problem_id=under.problem_id, idea_id=idea_id, code=code, **place)
        return self._write(candidate, outcome, reasoning, shown, measured)

    def variant(self, of, tile, outcome, **measured) -> Candidate:
        """What a sweep makes of a kernel whose tile is 256."""
        made = self.add(
            of, of.code.replace("TILE = 256", f"TILE = {tile}"), outcome, f"Change TILE to {tile}.", SWEEP, **measured
        )
        changes = {Idea: {"round": of.round, "tuned": {"TILE": str(tile)}}, Candidate: {"round": of.round}}
        self.records[-3:] = [record.model_copy(update=changes.get(type(record))) for record in self.records[-3:]]
        return made.model_copy(update=changes[Candidate])

    def branch(self, sibling, code, outcome, repair=False, reasoning=None, shown="", **measured) -> Candidate:
        """Another implementation of a candidate's idea, or its repair."""
        candidate = sibling.model_copy(update={"code": code, "repairs_id": sibling.id if repair else None})
        return self._write(candidate, outcome, reasoning, shown, measured)

    def judge(self, candidate, outcome, **measured):
        found = verdict(outcome, self._searches[candidate.search_id].hardware, **measured)
        self.records.append(Judged(candidate_id=candidate.id, time=next(self._clock), verdict=found))

    def recheck(self, candidate, outcome, libraries=(), **measured):
        found = verdict(outcome, self._searches[candidate.search_id].hardware, **measured)
        time = next(self._clock)
        self.records.append(Rechecked(candidate_id=candidate.id, time=time, verdict=found, libraries=libraries))

    def grow(self, of, rng: random.Random, rounds=3, ideas=2, branches=2, lines=12, shown=""):
        """A whole search of `(rounds + 1) * ideas * branches` candidates: half fail, and some are copies or repairs."""
        under, best, seed = self.search(of), 0.5, rng.getrandbits(32)
        for _ in range(rounds + 1):
            parent, base = under, best
            for _ in range(ideas):
                last, failed = None, False
                for _ in range(branches):
                    if rng.random() > 0.25:
                        seed = rng.getrandbits(32)
                    code = kernel(seed, rng.choice((128, 256)), lines)
                    outcome = base * rng.uniform(0.8, 1.4) if rng.random() < 0.5 else rng.choice(FAILURES)
                    extra = {"shown": shown, "detail": _compiler_errors(rng) if outcome == "build_error" else ""}
                    if last:
                        last = self.branch(last, code, outcome, repair=failed and rng.random() < 0.5, **extra)
                    else:
                        last = self.add(parent, code, outcome, **extra)
                    failed = isinstance(outcome, str)
                    if not failed and outcome > best:
                        under, best = last, outcome
        if isinstance(under, Candidate):
            self.recheck(under, best * 0.99)

    def save(self) -> Path:
        with RunLog(self.path) as log:
            log.append(*self.records)
        self.records = []
        return self.path

    def _id(self):
        return content_id(next(self._serial))

    def _write(self, candidate, outcome, reasoning, shown, measured):
        request_id = self._id() if candidate.author.kind == "model" else None
        if request_id:
            messages = (Message(role="user", content=f"Write a kernel.\n{shown}"),)
            asked = {"search_id": candidate.search_id, "model": candidate.author.name, "messages": messages}
            said = {"text": f"```python\n{candidate.code}```", "prompt_tokens": 700, "completion_tokens": 300}
            self.records.append(Request(id=request_id, purpose="implement", **asked))
            self.records.append(Reply(request_id=request_id, time=next(self._clock), reasoning=reasoning, **said))
        candidate = candidate.model_copy(update={"id": self._id(), "request_id": request_id})
        self.records.append(candidate)
        if outcome is not None:
            self.judge(candidate, outcome, **measured)
        return candidate


def _compiler_errors(rng):
    line = '/home/someone/.cache/build/cuda.cu({}): error: identifier "v{}" is undefined\n      float v = v0 + v1;\n'
    return "".join(line.format(rng.randint(1, 99), rng.randint(1, 99)) for _ in range(5))


def grown_run(path: Path, problems=4, searches=2, seed=0, **shape) -> Path:
    """Several problems, each of its own family."""
    builder, rng = RunBuilder(path, start=1000.0 + seed), random.Random(seed)
    for number in range(problems):
        calls = "".join((".relu()", ".tanh()")[int(bit)] for bit in f"{number:b}")
        of = problem(f"x{calls}", name=f"chain_{number}", level=number % 2 + 1, number=number, origin="kernelgrove")
        for _ in range(searches):
            builder.grow(of, rng, **shape)
        builder.save()
    return path
