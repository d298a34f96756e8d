"""The search loop with a model author, in one process: a scripted model, and the stand-in judge's verdicts."""

import asyncio
import dataclasses
import re
from pathlib import Path

import pytest
from kernelgrove.generate import Settings
from kernelgrove.generate.authors.model.author import ModelAuthor, ModelNames
from kernelgrove.generate.authors.model.body import request_body
from kernelgrove.generate.authors.model.replies import read_completion
from kernelgrove.generate.search.interfaces import Example, SearchJob
from kernelgrove.generate.search.loop import grow
from kernelgrove.prompts import load_templates
from kernelgrove.schemas import InputError, KernelProfile, Problem, Search, Verdict
from kernelgrove.schemas.varying import SizeRange
from model_server import climber, completion, kernel, prompt_of
from standins import hardware, marked, problem_code, qualification, speedup_of, verified

MB = 10**6
PROFILE = KernelProfile(name="fused", own=True, calls=1, ms=0.5, registers=168, spill_bytes=24, shared_bytes=4096)


class MemoryEffects:
    def __init__(self, script=climber, *marks):
        self.script, self.problem = script, Problem.from_code(problem_code(1, *marks))
        self.facts = qualification(self.problem)
        self.ideas, self.judged, self.requests, self.replies = {}, {}, {}, {}
        self.ended, self.bank, self.promises = None, [], {}

    async def keep(self, idea):
        return self.ideas.setdefault(idea.id, idea)

    async def judge(self, candidate):
        status = marked(candidate.code, "status") if candidate.code else "no_code"
        verdict = Verdict(status=status, detail="off by 0.5 at [3, 4]") if status else None
        verdict = verdict or verified(speedup_of(candidate.code), kernels=(PROFILE,), compiler_notes=("serialized",))
        return self.judged.setdefault(candidate.id, (candidate, verdict))

    async def ask(self, request):
        if request.id not in self.requests:
            body = request_body(request, Settings(), "max_tokens", 100)
            self.requests[request.id] = request
            self.replies[request.id] = read_completion(completion(self.script(body)), request, Settings().of_model(""))
        return self.replies[request.id]

    async def begin_round(self, search_id, round_, promise):
        self.promises[round_] = promise

    async def examples(self, search):
        return self.bank

    async def counters(self, candidate, request_id):
        return {"fused": {"achieved_occupancy": 12.5}}

    def grow(self, starts=(), device="cuda", seed=0, **settings):
        settings = Settings(**{"model": "m", "rounds": 2, "ideas": 2, "beam": 1} | settings).on(device)
        search = Search(id=f"s{seed}", problem_id=self.problem.id, hardware="h", seed=seed, backend=settings.backend)
        job = SearchJob(
            search,
            self.problem,
            self.facts,
            hardware(device),
            settings,
            settings.for_verifier(),
            starts,
        )
        job = dataclasses.replace(
            job, logged_ideas=tuple(self.ideas.values()), rounds_done=self.ended.rounds if self.ended else 0
        )
        self.ended = asyncio.run(
            grow(
                job,
                ModelAuthor(job, self, ModelNames("m", settings.idea_model or "m"), load_templates(settings.prompts)),
                self,
            )
        )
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
    effects = MemoryEffects().grow(rounds=3, attempts=3)
    assert [len(effects.candidates(round_)) for round_ in range(4)] == [3, 4, 4, 4]
    for round_ in (1, 2, 3):
        fastest = max(effects.speedup(each.id) for each in effects.candidates(round_ - 1))
        assert {effects.speedup(each.parent_id) for each in effects.candidates(round_)} == {fastest}
    assert effects.ended.rounds == 3


def test_a_replay_asks_for_nothing_and_more_rounds_only_add():
    effects = MemoryEffects().grow(beam=2)
    before = dict(effects.requests)
    assert effects.grow(beam=2).requests == before
    assert effects.grow(beam=2, rounds=3).requests.keys() == MemoryEffects().grow(beam=2, rounds=3).requests.keys()


def test_a_verdict_that_comes_late_does_not_rewrite_past_rounds():
    effects = MemoryEffects().grow()
    late, before = effects.candidates(0)[0], len(effects.requests)
    effects.judged[late.id] = late, verified(50.0)
    assert len(effects.grow().requests) == before
    assert {each.parent_id for each in effects.grow(rounds=3).candidates(3)} == {late.id}


def test_with_no_winner_the_next_round_translates_again():
    wrong_at_first = lambda body: climber(body) if "tried so far" in prompt_of(body) else kernel("status: incorrect")  # noqa: E731
    effects = MemoryEffects(wrong_at_first).grow(repairs=0, rounds=1)
    assert [each.parent_id for each in effects.candidates(1)] == [None, None]
    assert all(effects.speedup(each.id) for each in effects.candidates(1))
    assert "incorrect: off by 0.5" in effects.prompts("translate")[-1]


@pytest.mark.parametrize(("status", "tries"), [("incorrect", 3), ("build_error", 3), ("harness_error", 1)])
def test_repairs_are_bounded_and_only_for_the_candidates_own_faults(status, tries):
    effects = MemoryEffects(lambda body: kernel(f"status: {status}")).grow(rounds=0, attempts=1, repairs=2)
    chain = effects.candidates()
    assert [each.repairs_id for each in chain] == [None, *(each.id for each in chain[: tries - 1])]
    assert [("off by 0.5 at [3, 4]" in prompt) for prompt in effects.prompts("repair")] == [True] * (tries - 1)


def test_a_reworded_idea_gets_no_code_but_another_size_does():
    ideas = "1. Use shared memory tiles of 64 rows.\n2. Using tiles of 64 rows in shared memory\n"
    ideas += "3. Use shared memory tiles of 32 rows."
    effects = MemoryEffects(lambda body: ideas if "distinct idea" in prompt_of(body) else climber(body)).grow(
        rounds=1, ideas=3
    )
    assert [bool(idea.dropped) for idea in effects.ideas.values() if idea.round] == [False, True, False]
    assert len(effects.candidates(1)) == 4


def test_gains_within_the_noise_stall_the_search_and_do_not_move_the_beam():
    noise = ideas_or(
        lambda body: kernel(f"speedup: {2.01 if 'current kernel' in prompt_of(body) else 2}", body["seed"])
    )
    effects = MemoryEffects(noise).grow(rounds=9, patience=2, attempts=1)
    assert (effects.ended.rounds, effects.ended.reason) == (2, "no gain beyond the noise in 2 rounds")
    assert {each.parent_id for each in effects.candidates(2)} == {effects.candidates(0)[0].id}
    assert effects.grow(rounds=9, patience=2, attempts=1).ended.rounds == 2
    assert effects.grow(rounds=4, patience=0, attempts=1).ended.rounds == 4


@pytest.mark.parametrize(
    ("facts", "stops"),
    [
        ({"floor_bytes": 600 * MB}, True),
        ({"floor_bytes": 500 * MB}, False),  # As fast as a copy, but it only reads.
        ({"floor_bytes": 552 * MB, "output_bytes": 302 * MB}, True),
        ({"floor_bytes": 500 * MB, "output_bytes": 250 * MB}, False),  # The last writes stay in L2.
        ({"floor_bytes": 600 * MB, "unread_bytes": 590 * MB}, False),
        ({"floor_bytes": 6000 * MB}, False),  # It is ten times faster than that, so that is no floor.
        ({"floor_bytes": 600 * MB, "varying": {"rows": SizeRange(1, 64, 16)}}, False),
    ],
)
def test_a_search_stops_at_the_floor_only_when_it_is_one(facts, stops):
    effects = MemoryEffects(lambda body: kernel("speedup: 2"))
    effects.facts = effects.facts.model_copy(update=facts)
    assert effects.grow(rounds=1).ended.reason == ("reached the memory-bandwidth floor" if stops else "all rounds done")


def test_promise_is_the_room_to_the_floor_and_halves_without_a_gain():
    effects = MemoryEffects(ideas_or(lambda body: kernel("speedup: 2")), "floor_bytes: 150000000").grow(rounds=3)
    assert effects.promises == pytest.approx({1: 2, 2: 1, 3: 0.5})


def test_the_beam_holds_neither_copies_nor_two_branches_of_one_idea():
    copies = MemoryEffects(ideas_or(lambda body: kernel("speedup: 2"))).grow(rounds=1, attempts=3, beam=3)
    assert len({each.parent_id for each in copies.candidates(1)}) == 1
    effects = MemoryEffects().grow(attempts=1, beam=2, branches=4)
    parents = {each.parent_id for each in effects.candidates(2)}
    assert len({effects.judged[parent][0].idea_id for parent in parents}) == 2


def test_the_users_ideas_and_kernels_join_the_search():
    effects = MemoryEffects().grow(starts=("# speedup: 9\nclass ModelNew: ...",), suggest="Prefetch the next row.")
    (mine,) = [idea for idea in effects.ideas.values() if idea.text == "Prefetch the next row."]
    assert (mine.round, mine.category, mine.author.kind) == (1, "asynchrony", "user")
    assert effects.judged[mine.parent_id][0].author.kind == "user"
    assert sum(each.idea_id == mine.id for each in effects.candidates()) == 2


@pytest.mark.parametrize(
    ("starts", "translated_in"),
    [(("# speedup: 9\nclass ModelNew: ...",), []), (("# status: incorrect",), [1, 1]), ((), [0, 0])],
)
def test_with_no_attempts_only_a_search_that_has_nothing_to_start_from_translates(starts, translated_in):
    written = MemoryEffects().grow(starts=starts, attempts=0).candidates()
    assert [one.round for one in written if not one.parent_id and one.author.kind == "model"] == translated_in


def test_ideas_and_code_can_come_from_different_models():
    effects = MemoryEffects().grow(idea_model="thinker")
    assert {(each.purpose == "ideas", each.model) for each in effects.requests.values()} == {
        (True, "thinker"),
        (False, "m"),
    }


def test_a_request_holds_what_an_expert_needs():
    effects = MemoryEffects()
    effects.bank = [Example("c1", "9_gemm", 1.25, "# the gemm")]
    request = [each for each in effects.grow(counters=True).requests.values() if each.purpose == "ideas"][-1]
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
    system = next(iter(MemoryEffects().grow(device=device, backend=backend).requests.values())).messages[0].content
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
    prompt = MemoryEffects(climber, *marks).grow(rounds=0, **settings).prompts("translate")[0]
    assert ("wgmma.mma_async" in prompt, "in half precision" in prompt) == (on_hopper, in_half)


def test_prompts_share_their_beginning_and_stay_bounded():
    effects = MemoryEffects().grow(rounds=30, ideas=3, patience=0)
    assert len({request.messages[0] for request in effects.requests.values()}) == 1
    beginning = effects.prompts("translate")[0].partition("\n\n# Your task")[0]
    assert all(request.messages[1].content.startswith(beginning) for request in effects.requests.values())
    sizes = [len(prompt) for prompt in effects.prompts("ideas")]
    assert sizes[29] < 1.05 * sizes[14]


def test_searches_and_branches_are_asked_differently():
    one, other = MemoryEffects().grow(), MemoryEffects().grow(seed=1)
    assert not one.requests.keys() & other.requests.keys()
    assert len({effects.prompts("ideas")[0].partition("categories:")[2] for effects in (one, other)}) == 2
    assert len(set(one.prompts("implement"))) == len(one.prompts("implement"))


def test_templates_can_be_overridden(tmp_path: Path):
    (tmp_path / "answer.jinja").write_bytes(b"\xef\xbb\xbfBe brief, {{ hardware.arch }}.\r\n")
    assert MemoryEffects().grow(rounds=0, prompts=tmp_path).prompts("translate")[0].endswith("\nBe brief, 9.0.\n")
    for text, complaint in [("{{ nothing }}", "'nothing' is undefined"), ("\n{% if %}", "answer.jinja, line 2")]:
        (tmp_path / "answer.jinja").write_text(text)
        with pytest.raises(InputError, match=re.escape(complaint)):
            MemoryEffects().grow(prompts=tmp_path)
    (tmp_path / "answer.jinja").rename(tmp_path / "answers.jinja")
    with pytest.raises(InputError, match=r"did you mean answer\.jinja"):
        load_templates(tmp_path)


def tuned(body):
    """Answers as the `sft` rows do, always with the same idea."""
    prompt, seed = prompt_of(body), body["seed"]
    if "Write no code" in prompt:
        return f"Idea: Use tiles of {seed} elements."
    before = re.search(r"a speedup of ([\d.]+)", prompt)
    code = kernel(f"speedup: {float(before[1] if before else 1) * 1.2:.4f}", f"seed: {seed}").partition("\n")[2]
    return f"Idea: Unroll the loop.\n\n{code}" if '"Idea:"' in prompt else code


@pytest.mark.parametrize("style", ["short", "chat"])
def test_one_reply_gives_idea_and_kernel(style):
    effects = MemoryEffects(tuned).grow(style=style)
    purposes = [request.purpose for request in effects.requests.values()]
    assert purposes == ["translate"] * 2 + ["improve"] * 8
    assert sorted(each.request_id for each, _ in effects.judged.values()) == sorted(effects.requests)
    assert {(idea.text, idea.category) for idea in effects.ideas.values() if idea.parent_id} == {
        ("Unroll the loop.", "control_flow")
    }
    assert max(verdict.speedup for _, verdict in effects.judged.values()) == pytest.approx(1.2**3)
    assert {len(each.messages) for each in effects.requests.values()} == ({1} if style == "short" else {1, 3, 5})
    assert all(len(each.messages[0].content) < 2000 for each in effects.requests.values())
    assert len(effects.grow(style=style).requests) == len(effects.judged) == 10


def test_a_short_search_takes_its_ideas_from_an_idea_model():
    effects = MemoryEffects(tuned).grow(style="short", idea_model="thinker", rounds=1)
    asked = sorted((request.purpose, request.model) for request in effects.requests.values())
    assert asked == [("ideas", "thinker")] * 2 + [("implement", "m")] * 4 + [("translate", "m")] * 2


@pytest.mark.parametrize(
    ("reply", "idea", "statuses"),
    [
        (kernel("speedup: 3").partition("\n")[2], "The reply stated no idea.", ["verified"]),
        ("**Idea:** Fuse both\npasses.\n" + kernel("status: incorrect")[12:], "Fuse both passes.", ["incorrect"]),
        ("Idea: Fuse both passes.\n```python\nimport to", "Fuse both passes.", ["no_code"]),
    ],
)
def test_a_reply_that_lacks_a_part_is_still_judged_and_mended(reply, idea, statuses):
    effects = MemoryEffects(lambda body: reply if '"Idea:"' in prompt_of(body) else kernel("speedup: 1"))
    effects.grow(style="short", rounds=1, ideas=1, branches=1)
    assert [each.text for each in effects.ideas.values() if each.parent_id] == [idea]
    mended = ["verified"] * (statuses != ["verified"])
    assert [verdict.status for each, verdict in effects.judged.values() if each.parent_id] == statuses + mended
