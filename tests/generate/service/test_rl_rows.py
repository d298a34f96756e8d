"""Rows for RL, straight from a problem source."""

import json

import pytest
from kernelgrove.generate import Settings, write_rl_rows
from kernelgrove.schemas import InputError
from pyarrow import parquet
from standins import problem_code, stand_in_tools, write_problems


def test_each_verifiable_problem_gets_a_row_in_both_forms_and_is_qualified_once(cluster, tmp_path):
    source, diary = write_problems(tmp_path / "problems", 2), tmp_path / "diary"
    (source / "3_constant.py").write_text(problem_code(3, "unverifiable: constant"))
    settings, tools = Settings(sources=source, precision="fp32"), stand_in_tools(diary)
    write_rl_rows(tmp_path / "run", settings, tools=tools)
    files = write_rl_rows(tmp_path / "run", settings, "triton", tools=tools)
    trl, verl = (parquet.read_table(file).to_pylist() for file in (files.trl, files.verl))
    assert (files.rows, files.unverifiable, len(diary.read_text().splitlines())) == (2, 1, 3)
    assert [row["problem"] for row in trl] == [problem_code(1), problem_code(2)]
    for ours, theirs in zip(trl, verl, strict=True):
        (question,) = ours["prompt"]
        assert all(
            part in question["content"] for part in (ours["problem"], "Stand-in GPU", "Triton", "full precision")
        )
        assert (theirs["prompt"], theirs["reward_model"]["ground_truth"]) == (ours["prompt"], ours["problem"])
        assert theirs["extra_info"]["accepted_precision"] == ours["accepted_precision"] == "fp32"
    with pytest.raises(InputError, match="none of the 1 problems"):
        write_rl_rows(tmp_path / "run", Settings(sources=source, ids=[3]), tools=tools)
    with pytest.raises(InputError, match="--backend cpp does not run"):
        write_rl_rows(tmp_path / "run", settings, "cpp", tools=tools)


def test_a_problem_that_is_only_for_evaluation_gets_no_row(tmp_path):
    source = tmp_path / "problems.jsonl"
    source.write_text(json.dumps({"name": "theirs", "code": problem_code(1), "license": "evaluation-only"}))
    with pytest.raises(InputError, match="the licence of theirs forbids training"):
        write_rl_rows(tmp_path / "run", Settings(sources=source))
