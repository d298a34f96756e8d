"""The search loop with a model author, in one process: a scripted model, and the stand-in judge's verdicts."""

import asyncio
import dataclasses
import re
from pathlib import Path

import pytest
from kernelgrove.generate import Settings
from kernelgrove.generate.models.author import ModelAuthor
from kernelgrove.generate.models.body import request_body
from kernelgrove.generate.models.prompts import load_templates
from kernelgrove.generate.models.replies import read_completion
from kernelgrove.generate.seams import Example, Job
from kernelgrove.generate.search import grow
from kernelgrove.schemas import InputError, KernelProfile, Problem, Search, Verdict
from model_server import climber, completion, kernel, prompt_of
from standins import hardware, marked, problem_code, qualification, verified

PROFILE = KernelProfile(name="fused", own=True, calls=1, ms=0.5, registers=168, spill_bytes=24, shared_bytes=4096)


class MemoryLab:
    def __init__(self, script=climber, *marks):
        self.script, self.problem = script, Problem.from_code(problem_code(1, *marks))
        self.ideas, self.judged, self.requests, self.replies = {}, {}, {}, {}
        self.ended, self.bank = None, []

    async def keep(self, idea):
        return self.ideas.setdefault(idea.id, idea)

    async def judge(self, candidate):
        status = marked(candidate.code, "status") if candidate.code else "no_code"
        verdict = Verdict(status=status, detail="off by 0.5 at [3, 4]") if status else None
        verdict = verdict or verified(
            float(marked(candidate.code, "speedup")), kernels=(PROFILE,), compiler_notes=("serialized",)
        )
        return self.judged.setdefault(candidate.id, (candidate, verdict))

    async def ask(self, request):
        if request.id not in self.requests:
            body = request_body(request, Settings(), "max_tokens", 100)
            self.requests[request.id] = request
            self.replies[request.id] = read_completion(completion(self.script(body)), request, Settings().of_model(""))
        return self.replies[request.id]

    async def examples(self, search):
        return self.bank

    async def counters(self, candidate, request_id):
        return {"fused": {"achieved_occupancy": 12.5}}

    def grow(self, starts=(), device="cuda", seed=0, **settings):
        settings = Settings(**{"model": "m", "rounds": 2, "ideas": 2, "beam": 1} | settings).on(device)
        search = Search(id=f"s{seed}", problem_id=self.problem.id, hardware="h", seed=seed, backend=settings.backend)
        job = Job(search, self.problem, qualification(self.problem), hardware(device), settings, starts)
        job = dataclasses.replace(
            job, logged_ideas=tuple(self.ideas.values()), rounds_done=self.ended.rounds if self.ended else 0
        )
        self.ended = asyncio.run(grow(job, ModelAuthor(job, self, "m", load_templates(settings.prompts)), self))
        return self

    def candidates(self, round_=None):
        return [candidate for candidate, _ in self.judged.values() if round_ in (None, candidate.round)]

    def prompts(self, purpose):
        return [request.messages[1].content for request in self.requests.values() if request.purpose == purpose]

    def speedup(self, candidate_id):
        return self.judged[candidate_id][1].speedup


def ideas_or(write):
    return lambda body: climber(body) if "distinct idea" in prompt_of(body) else write(body)


def test_the_fastest_kernel_of_a_round_seeds_the_next():
    lab = MemoryLab().grow(rounds=3, attempts=3)
    assert [len(lab.candidates(round_)) for round_ in range(4)] == [3, 4, 4, 4]
    for round_ in (1, 2, 3):
        fastest = max(lab.speedup(each.id) for each in lab.candidates(round_ - 1))
        assert {lab.speedup(each.parent_id) for each in lab.candidates(round_)} == {fastest}
    assert lab.ended.rounds == 3


def test_a_replay_asks_for_nothing_and_more_rounds_only_add():
    lab = MemoryLab().grow(beam=2)
    before = dict(lab.requests)
    assert lab.grow(beam=2).requests == before
    assert lab.grow(beam=2, rounds=3).requests.keys() == MemoryLab().grow(beam=2, rounds=3).requests.keys()


def test_a_verdict_that_comes_late_does_not_rewrite_past_rounds():
    lab = MemoryLab().grow()
    late, before = lab.candidates(0)[0], len(lab.requests)
    lab.judged[late.id] = late, verified(50.0)
    assert len(lab.grow().requests) == before
    assert {each.parent_id for each in lab.grow(rounds=3).candidates(3)} == {late.id}


def test_with_no_winner_the_next_round_translates_again():
    wrong_at_first = lambda body: climber(body) if "tried so far" in prompt_of(body) else kernel("status: incorrect")  # noqa: E731
    lab = MemoryLab(wrong_at_first).grow(repairs=0, rounds=1)
    assert [each.parent_id for each in lab.candidates(1)] == [None, None]
    assert all(lab.speedup(each.id) for each in lab.candidates(1))
    assert "incorrect: off by 0.5" in lab.prompts("translate")[-1]


@pytest.mark.parametrize(("status", "tries"), [("incorrect", 3), ("build_error", 3), ("harness_error", 1)])
def test_repairs_are_bounded_and_only_for_the_candidates_own_faults(status, tries):
    lab = MemoryLab(lambda body: kernel(f"status: {status}")).grow(rounds=0, attempts=1, repairs=2)
    chain = lab.candidates()
    assert [each.repairs_id for each in chain] == [None, *(each.id for each in chain[: tries - 1])]
    assert [("off by 0.5 at [3, 4]" in prompt) for prompt in lab.prompts("repair")] == [True] * (tries - 1)


def test_a_reworded_idea_gets_no_code_but_another_size_does():
    ideas = "1. Use shared memory tiles of 64 rows.\n2. Using tiles of 64 rows in shared memory\n"
    ideas += "3. Use shared memory tiles of 32 rows."
    lab = MemoryLab(lambda body: ideas if "distinct idea" in prompt_of(body) else climber(body)).grow(rounds=1, ideas=3)
    assert [bool(idea.dropped) for idea in lab.ideas.values() if idea.round] == [False, True, False]
    assert len(lab.candidates(1)) == 4


def test_gains_within_the_noise_stall_the_search_and_do_not_move_the_beam():
    noise = ideas_or(
        lambda body: kernel(f"speedup: {2.01 if 'current kernel' in prompt_of(body) else 2}", body["seed"])
    )
    lab = MemoryLab(noise).grow(rounds=9, patience=2, attempts=1)
    assert (lab.ended.rounds, lab.ended.reason) == (2, "no gain beyond the noise in 2 rounds")
    assert {each.parent_id for each in lab.candidates(2)} == {lab.candidates(0)[0].id}
    assert lab.grow(rounds=9, patience=2, attempts=1).ended.rounds == 2
    assert lab.grow(rounds=4, patience=0, attempts=1).ended.rounds == 4


def test_a_search_stops_at_the_bandwidth_floor():
    lab = MemoryLab(lambda body: kernel("speedup: 2"), "floor_bytes: 500000000").grow()
    assert (lab.ended.rounds, lab.ended.reason) == (0, "reached the memory-bandwidth floor")


def test_the_beam_holds_neither_copies_nor_two_branches_of_one_idea():
    copies = MemoryLab(ideas_or(lambda body: kernel("speedup: 2"))).grow(rounds=1, attempts=3, beam=3)
    assert len({each.parent_id for each in copies.candidates(1)}) == 1
    lab = MemoryLab().grow(attempts=1, beam=2, branches=4)
    parents = {each.parent_id for each in lab.candidates(2)}
    assert len({lab.judged[parent][0].idea_id for parent in parents}) == 2


def test_the_users_ideas_and_kernels_join_the_search():
    lab = MemoryLab().grow(starts=("# speedup: 9\nclass ModelNew: ...",), suggest="Prefetch the next row.")
    (mine,) = [idea for idea in lab.ideas.values() if idea.text == "Prefetch the next row."]
    assert (mine.round, mine.category, mine.author.kind) == (1, "asynchrony", "user")
    assert lab.judged[mine.parent_id][0].author.kind == "user"
    assert sum(each.idea_id == mine.id for each in lab.candidates()) == 2


def test_ideas_and_code_can_come_from_different_models():
    lab = MemoryLab().grow(idea_model="thinker")
    assert {(each.purpose == "ideas", each.model) for each in lab.requests.values()} == {
        (True, "thinker"),
        (False, "m"),
    }


def test_a_request_holds_what_an_expert_needs():
    lab = MemoryLab()
    lab.bank = [Example("c1", "9_gemm", 1.25, "# the gemm")]
    request = [each for each in lab.grow(counters=True).requests.values() if each.purpose == "ideas"][-1]
    system, user = (message.content for message in request.messages)
    for fact in (
        "132 multiprocessors",
        "227 KiB",
        "1,000 GB/s",
        "code=sm_90a",
        "__CUDA_NO_HALF_OPERATORS__",
        "float64",
    ):
        assert fact in system
    for fact in (
        "shape [16, 64], strides [64, 1]",
        "`norm.weight`",
        "168 registers, 24 bytes spilled",
        "The compiler notes: serialized",
        "% of the ceiling",
    ):
        assert fact in user
    assert "achieved_occupancy 12.5" in user and "# the gemm" in user and "a gain" in user
    assert request.bank_ids == ("c1",)


@pytest.mark.parametrize(
    ("device", "backend", "present", "absent"),
    [("cpu", None, "-fopenmp", "multiprocessor"), ("cuda", "triton", "@triton.jit", "load_inline")],
)
def test_the_prompt_follows_the_backend(device, backend, present, absent):
    system = next(iter(MemoryLab().grow(device=device, backend=backend).requests.values())).messages[0].content
    assert present in system and absent not in system


@pytest.mark.parametrize(
    ("marks", "settings", "on_hopper", "in_half"),
    [
        ((), {}, False, False),
        (("operators: mm",), {}, True, False),
        (("operators: mm", "dtype: float16"), {"backend": "triton"}, False, True),
        (("operators: mm",), {"device": "cpu"}, False, False),
    ],
)
def test_the_prompt_holds_only_what_the_problem_needs(marks, settings, on_hopper, in_half):
    prompt = MemoryLab(climber, *marks).grow(rounds=0, **settings).prompts("translate")[0]
    assert ("wgmma.mma_async" in prompt, "in half precision" in prompt) == (on_hopper, in_half)


def test_prompts_share_their_beginning_and_stay_bounded():
    lab = MemoryLab().grow(rounds=30, ideas=3, patience=0)
    assert len({request.messages[0] for request in lab.requests.values()}) == 1
    beginning = lab.prompts("translate")[0].partition("\n\n# Your task")[0]
    assert all(request.messages[1].content.startswith(beginning) for request in lab.requests.values())
    sizes = [len(prompt) for prompt in lab.prompts("ideas")]
    assert sizes[29] < 1.05 * sizes[14]


def test_searches_and_branches_are_asked_differently():
    one, other = MemoryLab().grow(), MemoryLab().grow(seed=1)
    assert not one.requests.keys() & other.requests.keys()
    assert len({lab.prompts("ideas")[0].partition("categories:")[2] for lab in (one, other)}) == 2
    assert len(set(one.prompts("implement"))) == len(one.prompts("implement"))


def test_templates_can_be_overridden(tmp_path: Path):
    (tmp_path / "answer.jinja").write_bytes(b"\xef\xbb\xbfBe brief, {{ hardware.arch }}.\r\n")
    assert MemoryLab().grow(rounds=0, prompts=tmp_path).prompts("translate")[0].endswith("\nBe brief, 9.0.\n")
    for text, complaint in [("{{ nothing }}", "'nothing' is undefined"), ("\n{% if %}", "answer.jinja, line 2")]:
        (tmp_path / "answer.jinja").write_text(text)
        with pytest.raises(InputError, match=re.escape(complaint)):
            MemoryLab().grow(prompts=tmp_path)
    (tmp_path / "answer.jinja").rename(tmp_path / "answers.jinja")
    with pytest.raises(InputError, match=r"did you mean answer\.jinja"):
        load_templates(tmp_path)
