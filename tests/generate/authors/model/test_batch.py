"""A search through batch files alone, with the stand-in judge, moving between a GPU host and a machine without one."""

import itertools
import json
import random

import pytest
from kernelgrove.generate import Settings, run, status
from kernelgrove.generate.cluster import dispatcher
from kernelgrove.schemas import Candidate, Paused, Request
from model_server import climber, completion, kernel, prompt_of
from run_checks import Heard, assert_whole, logged
from standins import stand_in_tools, write_problems

from .asking import requests_in

pytestmark = pytest.mark.usefixtures("cluster")


def reply_to(request, text=None):
    body = completion(text or climber(request["body"]), request["body"])
    return {"id": "b", "custom_id": request["custom_id"], "response": {"status_code": 200, "body": body}, "error": None}


def put(folder, lines):
    random.Random(0).shuffle(lines)
    (folder / "batch/replies.jsonl").write_text("".join(json.dumps(line) + "\r\n" for line in lines), "utf-8-sig")


def test_several_rounds_while_the_folder_moves(tmp_path, monkeypatch):
    shape = {"model": "m", "rounds": 2, "ideas": 2, "branches": 2, "beam": 1}
    names, folder, heard = itertools.count(), tmp_path / "run", Heard()
    all_nodes = dispatcher.nodes

    def call(gpu, **more):
        """In a new place each time. Returns why it paused. Only the first says --batch."""
        nonlocal folder
        if folder.exists():
            folder = folder.rename(tmp_path / f"moved{next(names)}")
        without_gpus = lambda: {node: resources | {"GPU": 0} for node, resources in all_nodes().items()}  # noqa: E731
        monkeypatch.setattr(dispatcher, "nodes", all_nodes if gpu else without_gpus)
        try:
            run(folder, Settings(**shape | more), listener=heard, tools=stand_in_tools())
        except Paused as pause:
            return str(pause)

    assert "2 requests are in" in call(gpu=True, batch=True, sources=write_problems(tmp_path / "problems", 1))
    first, second = requests_in(folder)
    assert (first["method"], first["url"], first["body"]["model"]) == ("POST", "/v1/chat/completions", "m")
    assert status(folder).bottleneck == "model"

    failed = {"custom_id": second["custom_id"], "response": None, "error": {"code": "batch_expired"}}
    put(folder, [reply_to(first, kernel("status: build_error")), failed, reply_to(first | {"custom_id": "stranger"})])
    assert "GPU" not in call(gpu=False)
    assert sum("batch_expired" in each or "'stranger'" in each for each in heard.messages) == 2
    again, repair = requests_in(folder)
    assert again == second and "expected a ';'" in prompt_of(repair["body"])

    put(folder, [reply_to(again), reply_to(repair), reply_to(repair)])
    assert "a GPU is wanted for judging" in call(gpu=False)
    assert not (folder / "batch/requests.jsonl").exists() and status(folder).verified == 0

    for _ in range(2):
        assert "1 requests are in" in call(gpu=True)
        put(folder, [reply_to(each) for each in requests_in(folder)])
        assert "4 requests are in" in call(gpu=False)
        put(folder, [reply_to(each) for each in requests_in(folder)])
    assert call(gpu=True) is None
    assert status(folder).statuses == {"verified": 10, "build_error": 1} and status(folder).best[0].rechecked
    assert {each.round for each in logged(folder, Candidate)} == {0, 1, 2}
    assert not (folder / "batch/requests.jsonl").exists()
    assert_whole(folder)
    assert not any(str(tmp_path).encode() in path.read_bytes() for path in folder.rglob("*") if path.is_file())


def test_requests_that_were_written_count_against_the_budget(tmp_path):
    problems = write_problems(tmp_path / "problems", 3)
    settings = Settings(
        sources=problems, model=["a", "b/c"], searches=2, batch=True, max_tokens=110_000, reply_tokens=16384
    )
    for _ in range(2):
        with pytest.raises(Paused, match="--max-tokens 110000"):
            run(tmp_path / "run", settings, tools=stand_in_tools())
        assert len(logged(tmp_path / "run", Request)) == 5
    files = {path.name: path.read_text().splitlines() for path in (tmp_path / "run/batch").iterdir()}
    assert sum(map(len, files.values())) == 5
    for name, lines in files.items():
        assert {json.loads(line)["body"]["model"] for line in lines} == {
            {"requests-a.jsonl": "a", "requests-b_c.jsonl": "b/c"}[name]
        }
