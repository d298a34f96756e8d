"""A log that has lost a line, to damage or to an editor, still serves, and a resumed run makes the line again."""

import json
import shutil

import pytest
from kernelgrove.export import export_dataset
from kernelgrove.generate import Settings, run, status
from standins import stand_in_tools, write_problems

pytestmark = pytest.mark.usefixtures("cluster")


def test_a_resumed_run_mends_its_log_and_pays_for_nothing_twice(tmp_path, server, caplog):
    shape = {"rounds": 2, "ideas": 1, "branches": 1, "beam": 1, "recheck": False}
    settings = Settings(sources=write_problems(tmp_path / "problems", 1), model="m", base_url=server.url, **shape)
    whole = run(out := tmp_path / "run", settings, tools=stand_in_tools())
    lines = (out / "log/000001.jsonl").read_text().splitlines()
    kinds = [json.loads(line)["kind"] for line in lines]

    def nth(kind, number=0):
        return [at for at, each in enumerate(kinds) if each == kind][number]

    for name, lost in {
        "beginning": {nth("started"), nth("idea", 1), nth("reply"), nth("request", 1)},
        "the rest": {*map(nth, ["problem", "hardware", "search", "candidate"]), nth("judged", 1)},
    }.items():
        copy = shutil.copytree(out, tmp_path / name)
        (copy / "log/000001.jsonl").write_text("".join(f"{x[:40] if n in lost else x}\n" for n, x in enumerate(lines)))
        assert status(copy).verified < whole.verified and f"line {min(lost) + 1}, is damaged" in caplog.text
        assert run(copy, settings, tools=stand_in_tools()).best == whole.best
        assert status(copy).statuses == whole.statuses and len(server.bodies) == whole.requests
        assert export_dataset([copy], copy / "dataset").configs["attempts"].rows == whole.candidates
