import csv
import json

import pyarrow
import pyarrow.parquet
import pytest
from kernelgrove.generate.importing import readers
from kernelgrove.schemas import InputError
from standins import problem_code, write_problems

KERNEL = '"""Has ``` in it."""\nclass ModelNew: ...\n'
ROW = {"problem": problem_code(1), "kernel": KERNEL}


def read(source, columns=("problem", "kernel"), problems=()):
    said = []
    found = readers.read_kernels(source, columns, problems, said.append)
    return [(problem.name, each.code) for problem, kernels in found.items() for each in kernels], said


def test_parquet_with_other_columns(tmp_path):
    rows = [{"ref": problem_code(1), "Code": text, "name": "one"} for text in (KERNEL, None, "No code here.")]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path := tmp_path / "kernels.parquet")
    with pytest.raises(InputError, match="no column 'problem'; name one of ref, Code, name with --problem-column"):
        read(path)
    kernels, said = read(path, ("ref", "code"))
    assert kernels == [("one", KERNEL), ("one", None)]
    assert said == [f"Skipped {path}, row 2: its 'code' is not source code"]


def test_a_kernelbench_runs_folder_finds_its_checkout(tmp_path):
    (tmp_path / "KernelBench").mkdir()
    write_problems(tmp_path / "KernelBench/level1", 2)
    (folder := tmp_path / "runs/mine").mkdir(parents=True)
    for number in (2, 7):
        (folder / f"level_1_problem_{number}_sample_0_kernel.py").write_text(KERNEL, newline="\r\n")
    (folder / "eval_results.json").write_text('{"2": {"correctness": true}}')
    (folder / "level_1_problem_2_sample_1_kernel.py").symlink_to("../left_behind/kernel.py")
    kernels, said = read(folder)
    assert kernels == [("2_shift", KERNEL)]
    assert "sample_1_kernel.py: it is a link to nothing" in said[0] and "there is no problem 7 of level 1" in said[1]

    elsewhere = (tmp_path / "KernelBench").rename(tmp_path / "elsewhere")
    with pytest.raises(InputError, match="--problems"):
        read(folder)
    assert read(folder, problems=[str(elsewhere)])[0] == kernels


def test_the_limits(tmp_path, monkeypatch):
    (path := tmp_path / "kernels.jsonl").write_text(f"{json.dumps(ROW)}\n{json.dumps(ROW | {'kernel': '#' * 2**21})}\n")
    assert "line 2: its 'kernel' is larger than 1 MiB" in read(path)[1][0]
    monkeypatch.setattr(readers, "MAX_KERNELS", 1)
    with pytest.raises(InputError, match="more than 1 kernels"):
        read(path)
    with path.open("ab") as sparse:
        sparse.truncate(2**31 + 1)
    with pytest.raises(InputError, match="larger than 2 GiB"):
        read(path)


def test_kernels_come_from_csv(tmp_path):
    with (tmp_path / "kernels.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["name", *ROW], ["one", *ROW.values()]])
    assert read(tmp_path) == ([("one", KERNEL)], [])
