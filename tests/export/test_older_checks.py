"""Outputs give the own-draw speedup beside the one that counts, and say what predates release 0.2's checks."""

import json

from kernelgrove.export import package_kernels
from kernelgrove.schemas import Author
from synthetic_runs import RunBuilder, kernel, problem


def test_the_own_draw_stands_beside_the_speedup(export, run, tmp_path):
    failed = run.add(run.search(), kernel(0), "incorrect")
    run.recheck(run.branch(failed, kernel(1), 1.7, repair=True), 1.8, own_draw=6.1)
    dataset = export(run)
    for config in ("steps", "trajectories", "sft", "repair", "attempts"):
        assert [(row["speedup"], row["own_draw_speedup"]) for row in dataset[config] if row["speedup"]] == [(1.8, 6.1)]
    assert (dataset["dpo"][0]["chosen_own_draw_speedup"], dataset["steps"][0]["timed_on"]) == (6.1, "outliers")
    summary = package_kernels([run.path], tmp_path / "best")
    assert "| 1.80x | 6.10x |" in (tmp_path / "best/README.md").read_text()
    assert (
        "| the problem's own draw | 6.10x |" in (tmp_path / "best" / summary.kernels[0].path / "README.md").read_text()
    )
    assert summary.notes == dataset.summary.notes == ()
    assert "judged before" not in (dataset.folder / "README.md").read_text()


def test_older_verdicts_are_counted_and_the_way_to_renew_them_is_given(export, run, tmp_path):
    run.recheck(run.add(run.search(), kernel(1), 2, release="0.1.2"), 2, release="0.1.2")
    run.recheck(run.add(run.search(problem("-x")), kernel(2), 3), 3)
    dataset, best = export(run), package_kernels([run.path], tmp_path / "best")
    assert {row["speedup"]: row["older_checks"] for row in dataset["steps"]} == {2: True, 3: False}
    assert json.loads((dataset.folder / "kernelgrove.json").read_text())["configs"]["sft"]["older_checks"] == 1
    readmes = [(folder / "README.md").read_text() for folder in (dataset.folder, tmp_path / "best")]
    for text in (*dataset.summary.notes, *best.notes, *readmes):
        assert "1 of 2 " in text and "kernelgrove import" in text
    assert (len(dataset.summary.notes), len(best.notes)) == (1, 1)


def test_an_import_renews_the_verdicts_of_the_old_steps_and_keeps_their_ideas(export, run, tmp_path):
    root = run.add(run.search(), kernel(1), 1, release="0.1.2")
    step = run.add(root, kernel(2), 6, idea="Tile it.", release="0.1.2")
    run.recheck(step, 6, release="0.1.2")
    run.add(root, kernel(3), 5, release="0.1.2")
    again = RunBuilder(tmp_path / "again", start=9000.0)
    search = again.search()
    for seed, outcome in ((1, 1), (2, 1.8), (3, "incorrect")):
        again.add(search, kernel(seed), outcome, author=Author(kind="import", name="made-up-model"))
    steps = export(run, again)["steps"]
    assert [(row["id"], row["speedup"], row["older_checks"]) for row in steps] == [
        (step.id, 1.8, False),
        (root.id, 1, False),
    ]


def test_a_training_prompt_says_which_argument_to_update(export, run):
    run.add(run.search(), kernel(1), 2)
    run.records = [
        record.model_copy(update={"updated_inputs": ("1",)}) if record.kind == "qualification" else record
        for record in run.records
    ]
    prompt = export(run)["sft"][0]["prompt"][0]["content"]
    assert "update argument 1" in prompt and "leave its inputs unchanged" not in prompt
