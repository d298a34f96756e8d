"""Whole runs through Ray on pretend GPUs, with a loopback model and the stand-in judge."""

import json
import os
import re
from collections import Counter

import pytest
from kernelgrove.export import export_dataset
from kernelgrove.generate import Settings, dry_run, import_kernels, run, status
from kernelgrove.generate.driver.choose import choose_problems
from kernelgrove.generate.problems import load_problems
from kernelgrove.schemas import (
    Candidate,
    InputError,
    Judged,
    KernelgroveError,
    Paused,
    Problem,
    Rechecked,
    Request,
    RunLog,
    Search,
    Started,
)
from kernelgrove.schemas.families import family, split_of
from model_server import Raw, climber, completion, error, kernel, prompt_of
from run_checks import Heard, assert_whole, logged
from standins import problem_code, stand_in_tools, write_problems

pytestmark = pytest.mark.usefixtures("cluster")


def settings_for(problems, server, **more):
    shape = {"rounds": 2, "ideas": 2, "branches": 2, "beam": 1}
    return Settings(**{"sources": problems, "model": "m", "base_url": server.url} | shape | more)


def diary_of(path):
    return [line.split("\t") for line in path.read_text().splitlines()]


def test_a_run_finishes_resumes_for_nothing_and_extends(tmp_path, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-made-up-for-this-test")
    problems, out, heard = write_problems(tmp_path / "problems", 3), tmp_path / "run", Heard()
    (problems / "4_constant.py").write_text(problem_code(4, "unverifiable: always_zero"))
    tools, settings = stand_in_tools(tmp_path / "diary", judge_s=0.05), settings_for(problems, server, repairs=0)

    summary = run(out, settings, listener=heard, tools=tools)
    assert summary == status(out) and summary.finished and heard.steps[-1].done == 1
    assert (summary.candidates, summary.verified, summary.requests, summary.unverifiable) == (30, 30, 36, 1)
    assert dry_run(out, settings.model_copy(update={"ids": (1, 2, 3)})).most_requests == 36
    assert [best.rechecked for best in summary.best] == [True, True, True, False]
    assert "always_zero" in summary.best[3].note and not any("always_zero" in prompt_of(each) for each in server.bodies)
    assert 0 < summary.gpu_busy_share <= 1
    diary = diary_of(tmp_path / "diary")
    assert Counter(line[0] for line in diary) == {"qualify": 4, "verify": 30, "recheck": 3}
    assert {line[5] for line in diary} == {os.environ["HOME"]}
    for rechecked in logged(out, Rechecked):
        assert (out / rechecked.libraries[0].file).read_bytes() == b"pretend library"
    problem_of = {each.id: each.problem_id for each in logged(out, Candidate | Search)}
    shown = [(problem_of[each.search_id], problem_of[id_]) for each in logged(out, Request) for id_ in each.bank_ids]
    assert shown and all(asked != example for asked, example in shown)

    assert run(out, settings, tools=tools) == summary
    assert len(server.bodies) == 36 and diary_of(tmp_path / "diary") == diary

    (problems / "5_shift.py").write_text(problem_code(5))
    assert run(out, settings.model_copy(update={"rounds": 3}), tools=tools).candidates == 4 * 14
    assert len(server.bodies) == 4 * 17
    assert_whole(out, server)
    with pytest.raises(InputError, match="--ideas 2, and cannot go on with --ideas 5"):
        run(out, settings.model_copy(update={"ideas": 5}), tools=tools)
    with RunLog(out), pytest.raises(InputError, match="another kernelgrove is writing"):
        run(out, settings, tools=tools)
    assert status(out).finished
    text = "".join(path.read_text() for path in (out / "log").iterdir())
    assert key not in text and str(tmp_path) not in text and server.url not in text

    (other := tmp_path / "1_other.py").write_text(problem_code(1).replace("(16, 64)", "(32, 64)"))
    alone = settings_for(other, server, rounds=0, bank=out, examples=9)
    run(tmp_path / "second", alone, tools=tools)
    names = {each.id: each.name for each in logged(out, Problem)}
    source_of = {each.id: names[each.problem_id] for each in logged(out, Candidate)}
    shown = {source_of[id_] for id_ in logged(tmp_path / "second", Request)[0].bank_ids}
    assert shown == {"3_shift", "5_shift"}  # Not 1_shift, which is of its family, nor one that may be held out.
    assert [split_of(family(problem_code(number)), 0.25) for number in (1, 2)] == ["train", "test"]


def test_a_failed_recheck_passes_over_the_rest_of_its_sweep(tmp_path, server):
    racy = kernel("speedup: 9", "recheck: incorrect").replace("class", "TILE = 1  # tune: 2, 4, 8, 16\nclass")
    replies = [racy, kernel("speedup: 5")]
    server.script = lambda body: replies[int(re.search(r"attempt (\d+) of", prompt_of(body))[1]) - 1]
    settings = settings_for(write_problems(tmp_path / "problems", 1), server, rounds=0, attempts=2)
    for _ in range(2):
        summary = run(tmp_path / "run", settings, tools=stand_in_tools())
        assert [each.verdict.speedup for each in logged(tmp_path / "run", Rechecked)] == [None, 5]
        assert (summary.variants, summary.best[0].speedup) == ({"verified": 4}, 5)


def test_the_device_gets_only_what_it_must_judge(tmp_path, server):
    replies = [
        kernel("speedup: 9", "recheck: incorrect"),
        kernel("speedup: 5"),
        kernel("speedup: 5"),
        kernel("speedup: 4"),
        kernel("speedup: 3", "precision: reduced"),
        kernel("status: build_error"),
        "I would rather not.",
        kernel("speedup: 7", "status: broken_machine"),
    ]
    server.script = lambda body: replies[int(re.search(r"attempt (\d+) of", prompt_of(body))[1]) - 1]
    out, tools = tmp_path / "run", stand_in_tools(tmp_path / "diary")
    settings = settings_for(write_problems(tmp_path / "problems", 1), server, rounds=0, attempts=8, repairs=0)

    summary = run(out, settings, tools=tools)
    assert summary.statuses == {"verified": 5, "build_error": 1, "no_code": 1, "harness_error": 1}
    assert Counter(line[0] for line in diary_of(tmp_path / "diary")) == {"qualify": 1, "verify": 4 + 3, "recheck": 3}
    assert [each.verdict.speedup for each in logged(out, Judged) if each.reused] == [5]
    assert [each.verdict.speedup for each in logged(out, Rechecked)] == [None, 5, 3]
    assert summary.best[0].speedup == 5
    assert ".../cuda.cu(3): expected a ';'" in {each.verdict.detail for each in logged(out, Judged)}

    (tmp_path / "mended").touch()
    summary = run(out, settings, tools=tools)
    assert "harness_error" not in summary.statuses and summary.best[0].speedup == 7 and len(server.bodies) == 8


def test_a_misspelt_model_and_a_spent_budget_are_both_resumable(tmp_path, server):
    server.script = lambda body: climber(body) if body["model"] == "m" else error(404, "no such model")
    problems, out, tools = write_problems(tmp_path / "problems", 2), tmp_path / "run", stand_in_tools()
    with pytest.raises(InputError, match="does not know the model n"):
        run(out, settings_for(problems, server, model="n"), tools=tools)
    assert status(out).state == "failed"

    with pytest.raises(Paused, match="--max-tokens 20000"):
        run(out, settings_for(problems, server, max_tokens=20_000), tools=tools)
    paused = status(out)
    assert paused.state == "paused" and 10_000 < paused.tokens <= 20_000 and any(best.rechecked for best in paused.best)

    with pytest.raises(Paused, match="--max-tokens 20000"):
        run(out, settings_for(problems, server), tools=tools)
    assert status(out).tokens <= 20_000

    summary = run(out, settings_for(problems, server, max_tokens=10**6), tools=tools)
    assert summary.finished and summary.requests == sum(body["model"] == "m" for body in server.bodies) == 24
    assert summary.searches == summary.searches_ended == 2


def test_a_problem_is_qualified_again_once_its_advice_is_followed(tmp_path, server):
    server.script = lambda body: kernel("status: incorrect")
    problems = write_problems(tmp_path / "problems", 1, "unverifiable: dropout")
    (problems / "2_needy.py").write_text(problem_code(2, "unverifiable: package"))
    out, tools, heard = tmp_path / "run", stand_in_tools(tmp_path / "diary"), Heard()
    assert run(out, settings_for(problems, server, rounds=0), tools=tools).unverifiable == 2
    assert run(out, settings_for(problems, server, rounds=0, mode="eval"), tools=tools).unverifiable == 1

    (tmp_path / "mended").touch()
    summary = run(out, Settings(model="m", base_url=server.url), listener=heard, tools=tools)
    assert (summary.problems, summary.unverifiable, summary.searches) == (2, 0, 2)
    assert {best.note for best in summary.best} == {"no verified kernel; the last was incorrect: pretend incorrect"}
    assert "--mode eval" in heard.messages[0] and "--rounds 0" in heard.messages[0]
    assert export_dataset([out], tmp_path / "dataset").configs["rl"].rows == 2

    (problems / "2_needy.py").write_text(problem_code(3))
    assert run(out, settings_for(problems, server, rounds=0), listener=heard, tools=tools).problems == 3
    assert "2_needy has changed" in heard.messages[-1]


def test_a_run_goes_on_with_its_own_problems(tmp_path):
    (softmax,) = load_problems(["crfm"], ids=[4])
    with RunLog(tmp_path) as log:
        log.append(softmax)
    assert choose_problems(Settings(), tmp_path, print) == [softmax]


def test_import_trusts_no_verdict_and_skips_bad_rows(tmp_path):
    good = {"problem": problem_code(1), "kernel": "# speedup: 2\nclass ModelNew: ...\n", "problem_name": "one"}
    rows = [
        json.dumps(good),
        json.dumps(good),
        "",
        json.dumps(good | {"kernel": kernel("status: incorrect"), "correct": True, "speedup": 99}),
        "{torn",
        json.dumps({"problem": problem_code(1)}),
        json.dumps(good | {"problem": problem_code(2, "unverifiable: constant")}),
    ]
    (source := tmp_path / "kernels.json").write_text("\r\n".join(rows), "utf-8-sig")
    heard = Heard()
    summary = import_kernels(source, tmp_path / "run", listener=heard, tools=stand_in_tools())
    assert summary.statuses == {"verified": 1, "incorrect": 1, "unverifiable": 1}
    assert (summary.best[0].problem, summary.best[0].speedup, summary.best[0].rechecked) == ("one", 2, True)
    assert [re.search(r"line \d", message)[0] for message in heard.messages] == ["line 5", "line 6"]
    assert_whole(tmp_path / "run")


def test_problems_that_need_no_search_do_not_count_as_progress(tmp_path, server):
    problems, heard = write_problems(tmp_path / "problems", 1), Heard()
    for number in (2, 3, 4):
        (problems / f"{number}_constant.py").write_text(problem_code(number, "unverifiable: always_zero"))
    settings = settings_for(problems, server, rounds=0, attempts=1, recheck=False)
    run(tmp_path / "run", settings, listener=heard, tools=stand_in_tools(tmp_path / "diary", judge_s=2))
    assert {step.done for step in heard.steps if step.candidates and not step.verified} == {0}
    assert heard.steps[-1].done == 1


def test_a_search_that_the_budget_puts_off_is_not_done_before_its_winner_is_measured_again(tmp_path, server):
    out, heard, rechecks_when_done = tmp_path / "run", Heard(), set()
    heard.progress = lambda step: step.done == 1 and rechecks_when_done.add(len(logged(out, Rechecked)))
    shape = {"rounds": 50, "attempts": 1, "ideas": 1, "branches": 1, "reply_tokens": 1024}
    settings = settings_for(write_problems(tmp_path / "problems", 1), server, max_tokens=20_000, **shape)
    with pytest.raises(Paused, match="--max-tokens 20000"):
        run(out, settings, listener=heard, tools=stand_in_tools(judge_s=1.5))
    assert rechecks_when_done == {1}


def test_a_winner_that_falls_far_behind_when_measured_again_gives_way_to_the_next(tmp_path):
    kernels = [kernel("again: 1.05", "speedup: 1.9"), kernel("speedup: 1.7"), kernel("speedup: 1.6")]
    rows = [{"problem": problem_code(1), "kernel": code} for code in kernels]
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    summary = import_kernels(tmp_path / "rows.json", tmp_path / "run", tools=stand_in_tools())
    assert [each.verdict.speedup for each in logged(tmp_path / "run", Rechecked)] == [1.05, 1.7]
    assert summary.best[0].speedup == 1.7


def test_a_judge_that_fails_to_qualify_a_problem_again_costs_no_kernel(tmp_path):
    kernels = [kernel("speedup: 3", "unqualifies: once", "recheck: unverifiable"), kernel("speedup: 2")]
    (rows := tmp_path / "rows.json").write_text(
        json.dumps([{"problem": problem_code(1), "kernel": k} for k in kernels])
    )
    out, tools = tmp_path / "run", stand_in_tools(tmp_path / "diary")
    summary = import_kernels(rows, out, tools=tools)
    assert summary.statuses == {"verified": 2} and (summary.best[0].speedup, summary.best[0].rechecked) == (3, False)
    assert {each.verdict.status for each in logged(out, Judged | Rechecked)} == {"verified", "harness_error"}
    (tmp_path / "mended").touch()
    best = import_kernels(rows, out, Settings(allow_unconfined=True), tools=tools).best[0]
    assert (best.speedup, best.rechecked) == (3, True)
    assert [each.verify.allow_unconfined for each in logged(out, Started)] == [False, True]


def test_a_prompt_that_is_too_long_is_asked_again_by_the_next_command(tmp_path, server):
    too_long, heard = error(400, "too long for the context", "context_length_exceeded"), Heard()
    server.script = lambda body: (
        too_long if "attempt 2" in prompt_of(body) or "+ 2" in prompt_of(body) else climber(body)
    )
    settings = settings_for(write_problems(tmp_path / "problems", 2), server, rounds=0, examples=0)
    with pytest.raises(KernelgroveError, match=r"1 failed.* 2_shift: a prompt is too long"):
        run(tmp_path / "run", settings, listener=heard, tools=stand_in_tools())
    assert status(tmp_path / "run").statuses == {"verified": 1} and "Going on without a request" in heard.messages[0]
    server.script = climber
    assert run(tmp_path / "run", settings, tools=stand_in_tools()).statuses == {"verified": 4}
    assert_whole(tmp_path / "run", server)


def test_a_scarce_budget_goes_to_the_search_that_is_furthest_from_its_floor(tmp_path, server):
    (problems := tmp_path / "problems").mkdir()
    for number, megabytes in enumerate((500, 5, 400), 1):
        (problems / f"{number}_shift.py").write_text(problem_code(number, f"floor_bytes: {megabytes}000000"))
    server.script = lambda body: Raw(
        200, completion(climber(body)) | {"usage": {"prompt_tokens": 9999, "completion_tokens": 1}}
    )
    shape = {"rounds": 4, "ideas": 1, "branches": 1, "repairs": 0, "reply_tokens": 1024, "patience": 0}
    out, settings = tmp_path / "run", settings_for(problems, server, max_tokens=96_000, **shape)

    with pytest.raises(Paused, match="--max-tokens 96000"):
        run(out, settings, tools=stand_in_tools())
    names = {each.id: each.name for each in logged(out, Problem)}
    written = Counter(names[each.problem_id] for each in logged(out, Candidate))
    assert written == {"1_shift": 1, "2_shift": 4, "3_shift": 1}
    assert all(best.rechecked for best in status(out).best)
    assert run(out, settings.model_copy(update={"max_tokens": 290_000}), tools=stand_in_tools()).candidates == 15
    assert_whole(out, server)


def test_status_counts_variants_apart_and_a_misfit_edit_gets_its_verdict(tmp_path, server):
    marked = kernel("speedup: 2").replace("class", "N = 1  # tune: 2, 4  # best: 2\nclass")
    misfit = "<<<<<<< SEARCH\nN = 3\n=======\nN = 5\n>>>>>>> REPLACE"
    server.script = lambda body: (
        climber(body)
        if "distinct" in (p := prompt_of(body))
        else misfit
        if "current" in p.partition("# The problem")[2]
        else marked
    )
    settings = settings_for(write_problems(tmp_path / "problems", 1), server, rounds=1, ideas=1, branches=1, repairs=0)
    summary = run(tmp_path / "run", settings, tools=stand_in_tools())
    assert (summary.statuses, summary.variants) == ({"verified": 1, "no_code": 1}, {"verified": 2})
    assert summary.best[0].speedup == 2 and summary.best[0].idea.endswith("kernel. Then: Change N from 1 to 2.")
    assert "Edit 1 of 1: its SEARCH part is not in the file" in logged(tmp_path / "run", Judged)[-1].verdict.detail
