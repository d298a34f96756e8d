"""Joining logs into attempts with their final verdicts."""

import shutil

import pytest
from kernelgrove.export.runs import load_runs
from kernelgrove.schemas import Library
from synthetic_runs import RunBuilder, kernel


def test_an_attempt_reaches_its_text_and_relatives(run):
    root = run.add(run.search(), kernel(1), 1.0)
    failed = run.add(root, kernel(2), "incorrect", idea="Unroll.", detail="off by one")
    fix = run.branch(failed, kernel(3), 2.0, repair=True, reasoning="Count again.")
    library = Library(sources_id="abc", file="libraries/abc.so")
    run.recheck(fix, 1.9, libraries=(library,))
    attempt = load_runs([run.save()]).attempts[fix.id]
    assert (attempt.code, attempt.idea.text, attempt.reply.reasoning) == (kernel(3), "Unroll.", "Count again.")
    assert (attempt.parent.code, attempt.repairs.final.verdict.detail) == (kernel(1), "off by one")
    assert (attempt.first.verdict.speedup, attempt.speedup, attempt.final.libraries) == (2.0, 1.9, (library,))


@pytest.mark.parametrize(
    ("recheck", "status", "speedup"),
    [(1.5, "verified", 1.5), ("incorrect", "incorrect", 0.0), ("harness_error", "verified", 2.0)],
)
def test_a_recheck_outranks_the_first_verdict_of_every_copy(run, recheck, status, speedup):
    run.recheck(run.add(run.search(), kernel(1), 2.0), recheck)
    run.add(run.search(), kernel(1), 2.0)
    attempts = load_runs([run.save()]).attempts.values()
    assert [(attempt.final.status, attempt.speedup) for attempt in attempts] == [(status, speedup)] * 2


def test_a_failed_recheck_is_not_undone_by_a_lucky_one(run):
    winner = run.add(run.search(), kernel(1), 2.0)
    run.recheck(winner, "incorrect")
    run.recheck(winner, 2.0)
    run.recheck(run.add(run.search(), kernel(1), 2.0), 2.0)
    assert not any(attempt.verified for attempt in load_runs([run.save()]).attempts.values())


def test_a_retried_harness_error_gives_way(run):
    candidate = run.add(run.search(), kernel(1), "harness_error")
    run.judge(candidate, 2.0)
    assert load_runs([run.save()]).attempts[candidate.id].speedup == 2.0


def test_runs_whose_ids_collide_stay_apart(run, tmp_path):
    newer = RunBuilder(tmp_path / "a_newer_run", start=5000.0)
    for builder, seed in ((run, 10), (newer, 20)):
        child = builder.add(builder.add(builder.search(), kernel(seed), 1.0), kernel(seed + 1), 2.0)
    runs = load_runs([newer.save(), run.save()])
    assert (len(runs.attempts), len(runs.searches), len(runs.ideas)) == (4, 2, 4)
    assert runs.attempts[child.id].code == kernel(11)
    families = {(attempt.parent.code, attempt.code) for attempt in runs.attempts.values() if attempt.parent}
    assert families == {(kernel(10), kernel(11)), (kernel(20), kernel(21))}


def test_a_run_and_its_extended_copy_count_once(run, tmp_path):
    root = run.add(run.search(), kernel(1), 1.0)
    copy = shutil.copytree(run.save(), tmp_path / "copy")
    child = run.add(root, kernel(2), 2.0)
    runs = load_runs([copy, run.save(), run.path])
    assert (list(runs.attempts), len(runs.replies)) == ([root.id, child.id], 2)
    assert runs.attempts[child.id].parent is runs.attempts[root.id]


@pytest.mark.parametrize("lost", ["problem", "search", "idea"])
def test_a_log_with_a_hole_is_named(run, lost, caplog):
    run.add(run.search(), kernel(1), 1.0)
    run.records = [record for record in run.records if record.kind != lost]
    assert not load_runs([run.save()]).attempts and "build on a line which the log has lost" in caplog.text
