"""A run as format 1 wrote it. Never regenerate it: users hold runs like it, and later versions must open them.

Its verdicts are made up. It holds every kind of record, and its first file ends in a torn line.
"""

import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from kernelgrove.export import export_dataset
from kernelgrove.export.runs import load_runs
from kernelgrove.generate import status
from kernelgrove.schemas import RunLog, Stopped, read_run

STORED = Path(__file__).parent / "format_1"


def test_it_opens_and_can_be_extended(tmp_path):
    records = list(read_run(STORED))
    assert (len(records), len({record.kind for record in records})) == (23, 13)
    run = shutil.copytree(STORED, tmp_path / "run")
    with RunLog(run) as log:
        log.append(last := Stopped(time=1.0, outcome="paused"))
    assert list(read_run(run)) == [*records, last]


def test_it_exports(tmp_path):
    summary = export_dataset([STORED], tmp_path)
    assert [config.rows for config in summary.configs.values()] == [2, 1, 2, 1, 1, 1, 1, 3]
    steps = pq.read_table(tmp_path / "steps").to_pylist()
    assert [(step["idea"], step["speedup"], step["gain"]) for step in steps[:1]] == [("Use vector loads.", 1.5, 3.0)]


@pytest.mark.parametrize("lost", range(23))
def test_it_opens_without_any_one_line(tmp_path, lost):
    with RunLog(tmp_path) as log:
        log.append(*(record for number, record in enumerate(read_run(STORED)) if number != lost))
    attempts = load_runs([tmp_path]).attempts.values()
    assert sum(status(tmp_path).statuses.values()) == len(attempts)
    assert all(bool(attempt.parent) == bool(attempt.idea.parent_id) for attempt in attempts)
