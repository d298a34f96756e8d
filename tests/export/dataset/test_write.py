"""The exported folder: it loads, validates, repeats byte for byte, and replaces an earlier one safely."""

import errno
import fcntl
import json
import os
import re
import shutil
import subprocess
import sys

import jsonschema
import pytest
from huggingface_hub import DatasetCard
from kernelgrove.export.dataset import dedup, fingerprints, shards
from kernelgrove.export.folder import MANIFEST
from kernelgrove.schemas import InputError, KernelgroveError
from kernelgrove.schemas.json_schemas import FOLDER
from kernelgrove.schemas.rows import CONFIGS
from synthetic_runs import RULES, grown_run, kernel, problem


@pytest.fixture(scope="module")
def grown(tmp_path_factory):
    return grown_run(tmp_path_factory.mktemp("run"), problems=6)


@pytest.fixture(scope="module")
def exported(export, grown):
    return export(grown, test_share=0.5)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("config", CONFIGS)
def test_each_config_loads_streams_and_validates(exported, load, config):
    loaded, streamed = load(exported.folder, config), load(exported.folder, config, streaming=True)
    assert {split: len(rows) for split, rows in loaded.items()} == exported.summary.configs[config].splits
    rows = [row for split in loaded.values() for row in split]
    assert rows == [row for split in streamed.values() for row in split] != []
    assert len({row["id"] for row in rows}) == len(rows)
    validator = jsonschema.Draft202012Validator(json.loads((FOLDER / f"dataset-{config}.json").read_text()))
    for row in rows:
        validator.validate(row)
        CONFIGS[config].model_validate(row)


def test_steps_is_the_default(exported, load):
    assert set(load(exported.folder)["train"].column_names) == set(CONFIGS["steps"].model_fields)


def test_every_candidate_is_kept_or_counted(exported):
    funnel = exported.summary.funnel
    assert (funnel["judged"], funnel["tokens"]) == (6 * 2 * 16, 6 * 2 * 16 * 1000)
    stages = {"attempts": "candidates", "steps": "judged", "sft": "verified", "dpo": "verified"}
    for config, stage in {**stages, "trajectories": "verified"}.items():
        assert len(exported[config]) + sum(exported.dropped(config).values()) == funnel[stage]


def test_same_bytes_from_another_process_place_and_order(export, grown, tmp_path):
    other = grown_run(tmp_path / "other", problems=2, seed=1)
    first = export(grown, other, test_share=0.1)
    moved = shutil.copytree(grown, tmp_path / "zzz")
    command = [sys.executable, "-m", "kernelgrove", "export", other, moved, "--out", tmp_path / "again"]
    subprocess.run(command, check=True, capture_output=True, env={**os.environ, "PYTHONHASHSEED": "7"})
    assert contents(tmp_path / "again") == contents(first.folder)


def test_a_new_export_serves_no_stale_rows(export, load, run):
    root = run.add(run.search(), kernel(1), 1.0)
    run.add(root, kernel(2), 2.0)
    first = export(run)
    assert load(first.folder, "steps")["train"]["speedup"] == [2.0, 1.0]
    (first.folder / "notes.txt").write_text("mine")
    run.recheck(root, 1.5)
    second = export(run, out=first.folder)
    assert load(first.folder, "steps")["train"]["speedup"] == [2.0, 1.5]
    assert set(contents(first.folder)) == {
        *second.summary.shards,
        "README.md",
        "kernelgrove.json",
        "notes.txt",
        MANIFEST,
    }


def test_a_large_split_takes_several_shards(export, load, grown, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_BYTES", 1)
    monkeypatch.setattr(shards, "_ROWS_PER_GROUP", 64)
    exported = export(grown)
    assert len(exported.summary.configs["attempts"].files["train"]) == 3
    assert len(set(load(exported.folder, "attempts")["train"]["id"])) == 192


def test_a_run_without_a_verified_step(export, load, run):
    assert export(run).summary.shards == []
    search = run.search()
    run.add(search, None, "no_code")
    run.add(search, kernel(1), None)
    exported = export(run)
    assert exported.dropped("steps") == {"no_code": 1}
    assert exported.dropped("attempts") == {"not_judged": 1}
    assert [(row["status"], row["kernel"]) for row in load(exported.folder, "attempts")["train"]] == [("no_code", None)]


def test_a_failed_export_leaves_the_earlier_one(export, grown, monkeypatch):
    folder = export(grown).folder
    before = contents(folder)

    def full_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(shards.pq.ParquetWriter, "write_table", full_disk)
    with pytest.raises(KernelgroveError, match="No space left"):
        export(grown, out=folder, min_speedup=1)
    assert contents(folder) == before


def test_a_folder_of_the_users_is_not_overwritten(export, grown, tmp_path):
    (tmp_path / "README.md").write_text("mine")
    for out in (tmp_path, tmp_path / "README.md"):
        with pytest.raises(InputError, match="neither an empty folder nor an earlier export"):
            export(grown, out=out)
    assert contents(tmp_path) == {"README.md": b"mine"}


def test_two_exports_do_not_share_a_folder(export, grown, tmp_path):
    held = os.open(tmp_path, os.O_RDONLY)
    fcntl.flock(held, fcntl.LOCK_EX)
    with pytest.raises(InputError, match="another kernelgrove is exporting"):
        export(grown, out=tmp_path)
    os.close(held)


def test_the_card_tells_what_the_data_holds(export, run):
    run.add(run.search(problem(origin="KernelBench")), kernel(1), 2.0)
    run.add(run.search(problem("x + 1")), kernel(1), 0.5, author=RULES)
    card = DatasetCard.load(export(run, license="apache-2.0").folder / "README.md")
    assert card.data.license == "apache-2.0"
    for expected in (
        "**Warning.** Rows here are derived from KernelBench",
        "| Made-up GPU | 2 | 1 | 1.00x | 1.25x | 2.00x |",
        "| made-up-model | model-written | 1 |",
        "| rules | rule-written | 1 |",
        "| `sft` | 1 | rule_written 1 |",
        "| 1,000 | 1 | 2 | 2 | 2 | 2 | 2 |",
        "| `own_kernel_share` | The part of the device time",
    ):
        assert expected in card.text


def test_the_cards_snippet_loads_its_rows(exported, load, monkeypatch):
    """TRL is no dependency, so only the line that loads is run here."""
    monkeypatch.chdir(exported.folder)
    line = re.search(r"^rows = (.*)", (exported.folder / "README.md").read_text(), re.MULTILINE)[1]
    assert len(eval(line, {"os": os, "load_dataset": load})) == exported.summary.configs["sft"].splits["train"]


def test_the_card_warns_only_of_what_is_there(exported):
    assert "**Warning.**" not in (exported.folder / "README.md").read_text()


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="one core starts no workers")
def test_workers_give_the_same_bytes(export, grown, exported, monkeypatch):
    monkeypatch.setattr(fingerprints, "WORTH_WORKERS", 0)
    monkeypatch.setattr(dedup, "fingerprint", None)  # So only the workers can have made them.
    assert contents(export(grown, test_share=0.5).folder) == contents(exported.folder)
    assert exported.summary.configs["steps"].dropped["near_duplicate"]


def test_the_card_takes_a_second_measurement_over_a_lucky_first_and_counts_no_gain_under_two_percent(run, export):
    root = run.add(run.search(), kernel(1), 1.5)
    run.recheck(run.add(root, kernel(2), 2), 1.015, noise=0.001)
    (speedups,) = export(run).summary.speedups.values()
    assert (speedups.best, speedups.faster) == (1.015, 0)
