"""Sweeps and edits within a search."""

import pytest
from kernelgrove.generate.errors import Waiting
from kernelgrove.schemas import Verdict
from model_server import kernel, prompt_of
from standins import verified

from .test_loop import MemoryEffects, ideas_or

MARKS = (
    "TILE = 32  # tune: 16, 64, 128, 256  # best: 128\n"
    "STAGES = 4  # tune: 1, 2, 8  # best: 2\n"
    "WARPS = 4  # tune: 1, 2, 8  # best: 4\n"
)


def tunable(*marks, constants=MARKS):
    return kernel(*marks).replace("class ModelNew", constants + "class ModelNew")


def edit(old, new):
    return f"```\n<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE\n```\n"


def variants(effects, round_=None):
    return [each for each in effects.candidates(round_) if each.author.kind == "sweep"]


def test_a_sweep_finds_the_best_of_80_in_12_verdicts_and_the_next_round_builds_on_it():
    effects = MemoryEffects(ideas_or(lambda body: tunable("speedup: 2"))).grow(rounds=0, attempts=1)
    (written, *tried), requests = effects.candidates(), len(effects.requests)
    assert len({each.code for each in tried}) == 12 and requests == 1
    assert {(each.parent_id, each.round, each.author.kind) for each in tried} == {(written.id, 0, "sweep")}
    best = max(tried, key=lambda each: effects.speedup(each.id))
    assert effects.speedup(best.id) == 2 and "TILE = 128  # tune: 16, 32, 64, 256  # best" in best.code
    assert effects.ideas[best.idea_id].text == "Change TILE from 32 to 128 and STAGES from 4 to 2."

    effects.grow(rounds=1, attempts=1, beam=2)
    assert {each.parent_id for each in effects.candidates(1)} == {best.id}
    (prompt,) = effects.prompts("ideas")
    assert (
        "speedup of 1.024;" in prompt and "128 and STAGES from 4 to 2. -> 2 (the current kernel), with spills" in prompt
    )
    assert "tried so far" not in prompt


def test_only_a_rounds_best_kernels_are_swept():
    speedups = iter([1, 4, 3.9, 3.8])
    effects = MemoryEffects(ideas_or(lambda body: tunable(f"speedup: {next(speedups, 2)}", body["seed"])))
    effects.grow(rounds=1, attempts=4, sweep=5)
    swept = [effects.judged[each.parent_id][0].code.partition("\n")[0] for each in variants(effects)]
    assert sorted(swept) == ["# speedup: 3.9"] * 5 + ["# speedup: 4"] * 5


def test_constants_that_work_only_together_are_found_and_failures_get_no_repair():
    class Coupled(MemoryEffects):
        async def judge(self, candidate):
            doubled = ("A = 2" in candidate.code) + ("B = 2" in candidate.code)
            code = ["# speedup: 1", "# status: build_error", "# speedup: 3"][doubled]
            _, verdict = await super().judge(candidate.model_copy(update={"code": code}))
            return candidate, verdict

    constants = "A = 1  # tune: 2\nB = 1  # tune: 2\nC = 1 + 1  # tune: 4\n"
    effects = Coupled(ideas_or(lambda body: tunable(constants=constants))).grow(rounds=1, attempts=1)
    assert not effects.prompts("repair")
    (prompt,) = effects.prompts("ideas")
    assert "B from 1 to 2. -> 3 (the current" in prompt and "- Change A from 1 to 2. -> build_error: off by" in prompt
    assert "count.\n    C = 1 + 1  # tune: 4\n" in prompt


def test_a_replay_keeps_every_logged_variant_whatever_has_changed():
    effects = MemoryEffects(ideas_or(lambda body: tunable("speedup: 2", body["seed"]))).grow()
    before = dict(effects.judged), dict(effects.requests)
    assert (effects.grow().judged, effects.requests) == before
    late = variants(effects, 0)[0]
    effects.judged[late.id] = late, verified(0.01)
    for sweep in (0, 12):
        assert (effects.grow(sweep=sweep).judged.keys(), effects.requests) == (before[0].keys(), before[1])


def test_a_run_from_before_sweeps_keeps_its_past_rounds():
    effects = MemoryEffects(ideas_or(lambda body: tunable("speedup: 2", body["seed"]))).grow(sweep=0)
    assert not variants(effects) and "tune:" not in next(iter(effects.requests.values())).messages[0].content
    before = dict(effects.requests)
    assert {each.round for each in variants(effects.grow())} == {2} and effects.requests == before


def test_it_sweeps_what_it_has_while_a_repair_is_awaited():
    def script(body):
        if "A file that failed" in prompt_of(body) and not answers:
            raise Waiting("batch replies are wanted")
        return answers.pop()

    answers = [tunable("status: incorrect"), tunable("speedup: 2"), tunable("speedup: 3")]
    effects = MemoryEffects(script)
    with pytest.raises(Waiting):
        effects.grow(rounds=0, attempts=3)
    assert len(variants(effects)) == 24
    effects.requests.popitem()
    answers.append(edit("# status: incorrect", "# speedup: 4"))
    assert len(variants(effects.grow(rounds=0, attempts=3))) == 36


def test_edits_that_do_not_fit_come_back_with_their_fault_and_a_repair_edits_the_failed_file():
    answers = [
        kernel("speedup: 1"),
        edit("# speedup: 7", "# speedup: 2"),
        edit("# speedup: 1", "# status: incorrect"),
        edit("# status: wrong", "# speedup: 2"),
        edit("# status: incorrect", "# speedup: 2"),
    ]
    effects = MemoryEffects(ideas_or(lambda body: answers.pop(0)))
    effects.grow(rounds=1, attempts=1, ideas=1, branches=1, repairs=3)
    first, *children = effects.candidates()
    assert [bool(each.edit_fault) for each in children] == [True, False, True, False]
    assert children[-1].code == "# speedup: 2\nclass ModelNew:\n    pass\n" and children[-1].parent_id == first.id
    assert "SEARCH" not in effects.prompts("translate")[0] and "SEARCH" in effects.prompts("implement")[0]
    assert "# speedup: 7\n=======" in effects.prompts("implement")[1]
    assert "the file has:\n# speedup: 1" in effects.prompts("implement")[1]
    assert "off by 0.5" in effects.prompts("repair")[1] and "# status: wrong" in effects.prompts("repair")[1]


def test_no_round_builds_on_a_sweep_with_an_unsteady_variant():
    class Racy(MemoryEffects):
        async def judge(self, candidate):
            if "A = 2" in candidate.code:
                self.judged[candidate.id] = candidate, Verdict(status="incorrect", detail="at times", unsteady=True)
            return await super().judge(candidate)

    replies = iter([tunable("speedup: 5", constants="A = 1  # tune: 2, 4\n"), kernel("speedup: 2")])
    effects = Racy(ideas_or(lambda body: next(replies, kernel(body["seed"])))).grow(rounds=1, attempts=2, beam=2)
    assert len(variants(effects)) == 2
    assert {effects.speedup(each.parent_id) for each in effects.candidates(1)} == {2}
