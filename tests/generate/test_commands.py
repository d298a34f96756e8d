"""The commands as a user runs them: a private Ray cluster, real compilers and the real verifier."""

import json
import subprocess
import sys
from pathlib import Path

import datasets
import pytest
from command_line import kernelgrove
from kernelgrove import generate, schemas
from kernelgrove.cli import options
from kernelgrove.cli.main import app
from kernelgrove.cli.verify import _in_words
from kernelgrove.schemas import Candidate, InputError, Judged, Rechecked
from model_server import prompt_of
from run_checks import assert_whole, logged
from standins import verified
from typer.testing import CliRunner

CASES = Path(__file__).parents[1] / "verdicts"
RELU = (CASES / "cpu/relu_plain.py").read_text()
LOOPBACK = {"127.0.0.1", "::ffff:127.0.0.1", "::1", "localhost"}


def scripted_model(body):
    """A wrong translation and its repair; a round with no winner; then a right improvement."""
    prompt = prompt_of(body)
    if "distinct idea" in prompt:
        return "1. [compute] Vectorise the loop." if "tried so far" in prompt else "1. [control_flow] Unroll it."
    if "Unroll it" in prompt:
        return "I cannot."
    if "Vectorise" in prompt:
        code = RELU.replace("-O2", "-O3")
    else:
        code = RELU if "The verdict: incorrect" in prompt else (CASES / "cpu/relu_copy.py").read_text()
    return f"<think>Let me see.</think>\n```python\n{code}```"


def test_a_model_leads_through_rounds_to_a_dataset_and_nothing_leaves_loopback(tmp_path, server):
    guard, notes, home, out = tmp_path / "guard.so", tmp_path / "addresses", tmp_path / "home", tmp_path / "run"
    source = Path(__file__).with_name("loopback_guard.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-w", f'-DNOTES="{notes}"', source, "-o", guard, "-ldl"], check=True)
    home.mkdir()
    server.script = scripted_model
    done = kernelgrove(
        *("run", CASES / "problems/relu.py", "--out", out, "--model", "scripted", "--device", "cpu", "--json"),
        *("--rounds", 2, "--ideas", 1, "--branches", 1, "--beam", 1, "--no-compile-baseline"),
        OPENAI_BASE_URL=server.url,
        LD_PRELOAD=guard,
        HOME=home,
        KERNELGROVE_CACHE=None,
        XDG_CACHE_HOME=None,
    )
    assert done.returncode == 0, done.stderr
    summary = json.loads(done.stdout)
    assert summary["statuses"] == {"verified": 2, "incorrect": 1, "no_code": 2}
    assert summary == json.loads(kernelgrove("status", out, "--json").stdout) and summary["finished"]
    assert_whole(out, server)

    addresses = notes.read_text().split()
    assert len(addresses) > 2 * len(server.bodies) and set(addresses) <= LOOPBACK  # Ray's own are among them.
    assert any((home / ".cache/kernelgrove").iterdir()) and not (home / "ray_bootstrap_config.yaml").exists()

    (rechecked,) = logged(out, Rechecked)
    assert rechecked.verdict.status == "verified" and (out / rechecked.libraries[0].file).read_bytes()[:4] == b"\x7fELF"
    for path in (path for path in out.rglob("*") if path.is_file()):
        assert not any(str(place).encode() in path.read_bytes() for place in (tmp_path, CASES, sys.prefix)), path
    steps = datasets.load_dataset(str(out / "dataset"), "steps", cache_dir=str(tmp_path / "datasets"))
    kernels = {row["kernel"] for split in steps.values() for row in split}
    assert kernels and kernels <= {RELU, RELU.replace("-O2", "-O3")}


def test_the_rules_need_no_model_and_their_dataset_imports(tmp_path):
    shape = ("--rounds", 1, "--ideas", 1, "--branches", 1, "--device", "cpu", "--no-recheck")
    done = kernelgrove("run", "--level", 1, "--ids", 2, "--out", tmp_path / "run", *shape)
    assert done.returncode == 0, done.stderr
    assert "No model is in use" in done.stderr and "\r" not in done.stderr and "No GPU" not in done.stderr
    assert "2_rms_norm" in done.stdout and "2 candidates: 2 verified" in done.stdout
    assert {(each.round, each.author.kind) for each in logged(tmp_path / "run", Candidate)} == {
        (0, "rules"),
        (1, "rules"),
    }

    done = kernelgrove("import", tmp_path / "run/dataset", "--out", tmp_path / "again", *shape[-3:])
    assert done.returncode == 0, done.stderr
    assert {each.verdict.status for each in logged(tmp_path / "again", Judged)} == {"verified"}
    assert "2_rms_norm" in done.stdout


def test_a_run_says_once_that_it_fell_to_the_cpu(tmp_path):
    arguments = ("run", "--level", 1, "--ids", 2, "--model", "m", "--batch", "--out", tmp_path / "run")
    commands = [kernelgrove(*arguments, CUDA_VISIBLE_DEVICES="") for _ in range(2)]
    assert [(done.returncode, "No GPU was found" in done.stderr) for done in commands] == [(3, True), (3, False)]


def test_a_dry_run_estimates_and_writes_nothing(tmp_path):
    (config := tmp_path / "run.toml").write_text("model = 'm'\n[models.m]\ninput_price = 1\noutput_price = 4\n")
    arguments = ["run", "--config", str(config), "--out", str(tmp_path / "run"), "--rounds", "1", "--dry-run"]
    estimate = json.loads(CliRunner().invoke(app, [*arguments, "--json"]).stdout)
    assert (estimate["problems"], estimate["most_requests"]) == (12, 12 * (2 + 2 * (2 + 12)))
    assert estimate["cost"] == round((estimate["prompt_tokens"] + 4 * estimate["completion_tokens"]) / 1e6, 2)
    assert "at most 360" in CliRunner().invoke(app, arguments).stdout and not (tmp_path / "run").exists()
    for budget, over in (
        (["--max-tokens", "9999"], True),
        (["--max-cost", "0.1"], True),
        (["--max-cost", "99"], False),
    ):
        assert ("over the budget" in CliRunner().invoke(app, [*arguments, *budget]).stdout) is over
    with_one_parent = json.loads(CliRunner().invoke(app, [*arguments, "--attempts", "1", "--json"]).stdout)
    assert with_one_parent["most_requests"] == 12 * (1 + 2 * (1 + 6))


@pytest.mark.parametrize(
    ("arguments", "environment", "words"),
    [
        (["run", "--out", "{}/run", "--device", "cpu"], {"CXX": "no-such-compiler"}, "no-such-compiler"),
        (["run", "--out", "{}/run", "--device", "cuda"], {"CUDA_VISIBLE_DEVICES": ""}, "there is no GPU here"),
        (["run", "--out", "{}/run", "--model", "m", "--device", "cpu"], {}, "needs a key in OPENAI_API_KEY"),
    ],
)
def test_what_the_machine_lacks_gets_one_line(tmp_path, arguments, environment, words):
    done = kernelgrove(*(each.format(tmp_path) for each in arguments), **environment)
    assert done.returncode == 2 and words in done.stderr.splitlines()[-1] and "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "--out", "{}/run", "--ideas", "0"], "--ideas: Input should be greater"),
        (["run", "--out", "{}/run", "--start", "{}/kernel.py"], "must name one problem"),
        (["import", "{}/absent.jsonl", "--out", "{}/run"], "does not exist"),
        (["status", "{}"], "is not a run"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, arguments, words):
    refusal = CliRunner().invoke(app, [each.format(tmp_path) for each in arguments]).exception
    assert isinstance(refusal, InputError) and words in str(refusal) and not any(tmp_path.iterdir())


def test_the_options_offer_what_the_records_allow():
    offered = (options.Devices, options.Backends, options.Precisions, options.Modes)
    assert offered == (schemas.Device, schemas.Backend, schemas.AcceptedPrecision, schemas.Mode)


@pytest.mark.parametrize(("command", "function"), [(["run"], "run"), (["import", "rows.jsonl"], "import_kernels")])
def test_run_and_import_take_the_same_options_for_judging(tmp_path, monkeypatch, command, function):
    def refuse(*arguments, **more):
        raise InputError(arguments[-1].for_verifier().model_dump_json())

    monkeypatch.setattr(generate, function, refuse, raising=False)
    done = CliRunner().invoke(app, [*command, "--out", str(tmp_path), "--mode", "eval", "--allow-unconfined"])
    assert json.loads(str(done.exception)).items() >= {("mode", "eval"), ("allow_unconfined", True)}


def test_verify_shows_the_figure_on_the_own_draw_when_it_differs():
    verdict = verified(0.6)
    timing = verdict.timing.model_copy(update={"timed_on": "outliers", "by_data": {"own": verified(1.42).timing.eager}})
    assert "1.42x on the problem's own draw" in _in_words(verdict.model_copy(update={"timing": timing}))
    assert "own draw" not in _in_words(verdict)
