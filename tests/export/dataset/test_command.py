"""`kernelgrove export`, and its push through the real client to a loopback Hub."""

import json
import os
import subprocess
import sys

import pytest
from kernelgrove.cli.main import app
from kernelgrove.schemas import InputError
from synthetic_runs import RULES, grown_run, kernel, problem
from typer.testing import CliRunner
from writable_hub import REPO, TOKEN, WritableHub


@pytest.fixture
def hub():
    with WritableHub() as hub:
        yield hub
        hub.shutdown()


@pytest.fixture
def push(hub, tmp_path):
    run = grown_run(tmp_path / "grown", problems=2)

    def push(*options, token=TOKEN):
        environment = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "HUGGING"))}
        environment |= {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "hf"), "HF_HUB_DISABLE_XET": "1"}
        command = [sys.executable, "-m", "kernelgrove", "export", run, "--out", tmp_path / "out", "--push", REPO]
        done = subprocess.run(
            [*command, *options], env=environment | {"HF_TOKEN": token}, capture_output=True, text=True
        )
        assert "Traceback" not in done.stderr
        return done

    return push


def test_a_push_of_ones_own_problems_says_that_their_source_goes_too(push, run):
    run.add(run.search(problem("x + 7")), kernel(1), 2.0)
    done = push(run.save())
    assert done.returncode == 0 and "your own problems (1 of unstated origin) is pushed" in done.stderr


def holds_the_export(hub, folder, *others):
    exported = {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("[!.]*.*")}
    return {name: data for name, data in hub.files.items() if name not in (".gitattributes", *others)} == exported


def test_a_push_is_one_private_commit_and_survives_a_failure(hub, push, tmp_path):
    done = push("--json")
    assert json.loads(done.stdout)["url"] == f"{hub.url}/datasets/{REPO}"
    assert (hub.private, len(hub.commits)) == (True, 2)
    assert "your own problems" not in done.stderr
    assert holds_the_export(hub, tmp_path / "out")

    hub.files["steps/mine.parquet"] = b"not ours"
    before, hub.room_for_blobs = dict(hub.files), len(hub.blobs) + 1
    failed = push("--min-speedup", "0.7")
    assert (failed.returncode, len(hub.blobs)) == (1, hub.room_for_blobs)
    assert "safe to run the same command again" in failed.stderr
    assert (len(hub.commits), hub.files) == (2, before)

    hub.room_for_blobs = None
    for _ in range(2):  # the second time there is nothing to commit
        assert push("--min-speedup", "0.7").returncode == 0
        assert len(hub.commits) == 3
    assert set(before) - set(hub.files) and hub.files["steps/mine.parquet"] == b"not ours"
    assert holds_the_export(hub, tmp_path / "out", "steps/mine.parquet")


def test_public_only_when_asked(hub, push):
    assert (push("--public").returncode, hub.private) == (0, False)
    refused = push("--min-speedup", "0.7")
    assert (refused.returncode, len(hub.commits)) == (2, 2)
    assert "is public; add --public" in refused.stderr


def test_a_filter_that_leaves_no_step_does_not_empty_the_published_dataset(hub, push):
    assert push().returncode == 0
    published, refused = dict(hub.files), push("--min-speedup", "100")
    assert (refused.returncode, hub.files) == (2, published) and "no verified step" in refused.stderr


def test_someone_elses_commit_is_not_overwritten(hub, push):
    hub.on_upload = lambda: hub.commits.append({"theirs": b""})
    done = push()
    assert (done.returncode, hub.files) == (1, {"theirs": b""})
    assert "changed during the push" in done.stderr


@pytest.mark.parametrize("token", ["", "wrong"])
def test_a_missing_or_wrong_token_says_how_to_log_in(hub, push, token):
    done = push(token=token)
    assert (done.returncode, hub.private) == (2, None)
    assert "hf auth login" in done.stderr


def invoke(*arguments):
    return CliRunner().invoke(app, ["export", *map(str, arguments)], catch_exceptions=False)


def test_options_reach_the_export(run, tmp_path):
    run.add(run.search(problem(level=1)), kernel(0), 2.0)
    search = run.search(problem("x + 1", level=1))
    run.add(search, kernel(0), 2.0)
    run.add(search, kernel(1), 0.5)
    run.add(search, kernel(2), 3.0, precision="loose")
    (benchmark := tmp_path / "1_relu.py").write_text("import transformers\n" + problem(size=64).code)
    options = ["--exclude", benchmark, "--min-speedup", 1, "--precision", "fp32,reduced", "--level", "1-2"]
    done = invoke(run.save(), "--out", tmp_path / "out", "--test-share", 0, *options)
    assert " ".join(done.stdout.splitlines()[1].split()) == "steps 1 0 excluded 1, min_speedup 1, precision 1"


@pytest.mark.parametrize("second", ["{broken", '{"code": "class Model("}'])
def test_a_benchmark_is_not_excluded_in_part(run, tmp_path, second):
    (benchmark := tmp_path / "benchmark.jsonl").write_text(json.dumps({"code": problem().code}) + f"\n{second}\n")
    with pytest.raises(InputError, match=r"--exclude needs every problem.*line 2"):
        invoke(run.save(), "--out", tmp_path / "out", "--exclude", benchmark)


def test_an_empty_train_split_is_pointed_out(run, tmp_path):
    run.add(run.search(), kernel(0), 2.0)
    assert "--test-share 0" in invoke(run.save(), "--out", tmp_path / "out", "--test-share", 0.9999).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--precision", "fp23"], "--precision fp23: Input should be 'fp32'"),
        (["--min-own-share", "50"], "--min-own-share 50.0: Input should be less than or equal to 1"),
        (["--min-speedup", "nan"], "--min-speedup nan"),
        (["--max-per-problem", "0"], "--max-per-problem 0"),
        (["--public"], "--public needs --push"),
        (["--push", "a/b/c"], "no Hub dataset id"),
        (["no-such-run"], "no-such-run is not a run"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(run, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        invoke(run.save(), "--out", tmp_path / "out", *options)
    assert not (tmp_path / "out").exists()


def test_training_configs_that_the_rule_written_rows_left_empty_are_explained(run, tmp_path):
    run.add(run.search(), kernel(0), 2.0, author=RULES)
    run.add(run.search(problem("x + 1")), kernel(1), 0.5)
    command = ["export", str(run.save()), "--out", str(tmp_path / "out"), "--min-speedup", "1", "--test-share", "0"]
    assert "--include-rules" in CliRunner().invoke(app, command).stderr
    assert not CliRunner().invoke(app, [*command, "--include-rules"]).stderr
