"""Whole evals through Ray, with a loopback model and the stand-in judge."""

import functools
import json
from collections import Counter

import pyarrow.parquet as pq
import pytest
from kernelgrove import generate
from kernelgrove.cli.main import app
from kernelgrove.export import ExportSettings, export_dataset
from kernelgrove.generate import Settings, evaluate, import_kernels, run, score
from kernelgrove.schemas import Claim, InputError, Paused, Rechecked
from model_server import completion, kernel, prompt_of
from pytest import approx
from run_checks import assert_whole, logged
from standins import problem_code, stand_in_tools, write_problems
from typer.testing import CliRunner

pytestmark = pytest.mark.usefixtures("cluster")
WRONG, SLOW, FAST = kernel("status: incorrect"), kernel("speedup: 0.001"), kernel("speedup: 4", "compiled: 1.25")


def in_turn(answers):
    """By model: what it answers to each problem, one after another."""
    queues = {}

    def script(body):
        return next(queues.setdefault((body["model"], prompt_of(body)), iter(answers[body["model"]])))

    return script


def test_every_sample_counts_and_the_same_command_costs_nothing(tmp_path, server, monkeypatch):
    problems, out = write_problems(tmp_path / "problems", 3), tmp_path / "run"
    (problems / "4_constant.py").write_text(problem_code(4, "unverifiable: always_zero"))
    server.script = in_turn({"<weak>": [WRONG, WRONG, "No.", SLOW], "strong": [FAST, FAST, FAST, WRONG]})
    tools = stand_in_tools(tmp_path / "diary")
    monkeypatch.setattr(generate, "evaluate", functools.partial(evaluate, tools=tools), raising=False)
    command = ["eval", str(problems), "--model", "<weak>", "--model", "strong", "--samples", "4", "--out", str(out)]
    command += ["--base-url", server.url]

    done = CliRunner().invoke(app, [*command, "--json"], catch_exceptions=False)
    weak, strong = map(json.loads, done.stdout.splitlines())
    assert (weak["model"], weak["pass_at"]) == ("<weak>", {"1": 0.25, "2": 0.5, "4": 1.0})
    assert weak["statuses"] == {"incorrect": 6, "no_code": 3, "verified": 3} and weak["completion_tokens"] > 0
    assert weak["eager"]["fast_p"]["1"]["value"] == 0 and weak["eager"]["geometric_mean"]["value"] == approx(0.001)
    assert strong["pass_at"]["1"] == strong["eager"]["fast_p"]["2"]["value"] == 0.75 and weak["compiled"] is None
    assert [each["value"] for each in strong["compiled"]["fast_p"].values()] == [0.75, 0, 0]
    assert strong["compiled"]["geometric_mean"]["value"] == approx(1.25)
    versus = strong["versus"]["<weak>"]
    assert (versus["pass_at"]["1"]["value"], versus["speedup_ratio"]["value"]) == approx((0.5, 4000))
    assert len({body["seed"] for body in server.bodies}) == 24 and len(set(map(prompt_of, server.bodies))) == 3
    calls = Counter(line.split("\t")[0] for line in (tmp_path / "diary").read_text().splitlines())
    assert calls == {"qualify": 4, "verify": 9, "recheck": 6}
    page = (out / "eval.html").read_text()
    assert "strong vs &lt;weak&gt;" in page and "<weak>" not in page and "unverifiable: always_zero" in page

    (out / "eval.html").write_text(page + "My notes")
    assert "75.0% (" in CliRunner().invoke(app, command).stdout and len(server.bodies) == 24
    assert (out / "eval.html").read_text().endswith("My notes") and (out / "eval.newer.html").exists()
    assert CliRunner().invoke(app, ["eval", "--out", str(out), "--json"]).stdout == done.stdout
    assert "--style short" in str(CliRunner().invoke(app, [*command, "--style", "guided"]).exception)
    with pytest.raises(InputError, match="cannot share"):
        run(out, Settings(model="m", base_url=server.url), tools=tools)
    assert_whole(out, server)
    export_dataset([out], tmp_path / "dataset", ExportSettings(test_share=0))
    prompts = pq.read_table(tmp_path / "dataset/rl")["prompt"].to_pylist()
    assert all(body["messages"] in prompts for body in server.bodies)
    said = CliRunner().invoke(app, ["eval", str(tmp_path / "dataset"), *command[2:], "--seed", "1"]).stderr
    assert "give --split test" in said


def test_a_fault_of_the_machine_is_no_miss_and_a_failed_recheck_is(tmp_path, server):
    broken, lucky = kernel("status: broken_machine"), kernel("speedup: 2", "recheck: incorrect")
    server.script = in_turn({"m": [broken, FAST, lucky, lucky]})
    settings = Settings(sources=write_problems(tmp_path / "problems", 1), model="m", base_url=server.url, samples=4)
    tools = stand_in_tools(tmp_path / "diary")
    (scores,) = evaluate(tmp_path / "run", settings, tools=tools).models
    assert (scores.samples, scores.unjudged, scores.pass_at["1"], scores.pass_at["4"]) == (3, 1, approx(1 / 3), None)
    (tmp_path / "mended").touch()
    (scores,) = evaluate(tmp_path / "run", settings, tools=stand_in_tools(tmp_path / "diary")).models
    assert scores.statuses == {"verified": 2, "incorrect": 2} and scores.pass_at["4"] == 1


def test_batch_files_and_a_budget_that_shortens_no_reply(tmp_path):
    out, tools = tmp_path / "run", stand_in_tools()
    asked = {"sources": write_problems(tmp_path / "problems", 1), "model": "m", "batch": True, "style": "guided"}
    with pytest.raises(Paused, match="might exceed"):
        evaluate(out, Settings(**asked, samples=2, max_tokens=20_000), tools=tools)
    assert not logged(out, Claim)
    del asked["style"]
    with pytest.raises(Paused, match="batch replies"):
        evaluate(out, Settings(**asked, max_tokens=10**6), tools=tools)
    one, other = map(json.loads, (out / "batch/requests.jsonl").read_text().splitlines())
    assert one["body"]["messages"] == other["body"]["messages"] and one["body"]["messages"][0]["role"] == "system"
    lines = [{"custom_id": each["custom_id"], "response": {"body": completion(FAST)}} for each in (one, other)]
    (out / "batch/replies.jsonl").write_text("\n".join(map(json.dumps, lines)))
    assert evaluate(out, Settings(**asked), tools=tools).models[0].pass_at == {"1": 1, "2": 1}


def test_imported_samples_keep_their_model_and_are_scored(tmp_path):
    answers = {"a": [FAST, FAST, None, WRONG], "b": [FAST, "", "", ""]}
    rows = [
        {"problem": problem_code(level), "level": level, "kernel": code if level == 1 else WRONG, "model": model}
        | ({"sample": str(number)} if model == "a" else {})
        for level in (1, 2)
        for model, codes in answers.items()
        for number, code in enumerate(codes)
    ]
    (source := tmp_path / "rows.json").write_text(json.dumps(rows))
    for _ in range(2):
        assert import_kernels(source, tmp_path / "run", tools=stand_in_tools()).candidates == 16
    a, b = score(tmp_path / "run").models
    assert (a.model, a.pass_at["1"], b.pass_at["1"], b.pass_at["4"]) == ("a", 0.25, 0.125, 0.5)
    assert {level: each.pass_at["1"] for level, each in a.by_level.items()} == {"1": 0.5, "2": 0}
    assert b.statuses["no_code"] == 3 and len(logged(tmp_path / "run", Rechecked)) == 1
