"""A sweep in which one kernel is wrong only at times."""

import pytest
from kernelgrove.export.runs import load_runs
from kernelgrove.export.winners import best_of
from kernelgrove.generate import status
from synthetic_runs import kernel


@pytest.mark.parametrize(
    ("first", "recheck", "is_suspect"),
    [
        ({"outcome": "incorrect", "unsteady": True}, None, True),
        ({"outcome": 3.2}, "incorrect", True),
        ({"outcome": "incorrect"}, None, False),
        ({"outcome": 3.2}, "runtime_error", False),
    ],
)
def test_only_an_unsteady_variant_takes_the_labels_of_its_sweep(run, first, recheck, is_suspect):
    search = run.search()
    other, written = run.add(search, kernel(1), 2.0), run.add(search, kernel(2), 3.0)
    earlier, failing, later = (
        run.variant(written, 32, 2.9),
        run.variant(written, 64, **first),
        run.variant(written, 128, 2.8),
    )
    copy = run.add(search, written.code, 3.0)
    if recheck:
        run.recheck(failing, recheck)
    run.recheck(written, 3.0)
    attempts = load_runs([path := run.save()]).attempts
    statuses = {attempts[one.id].final.verdict.status for one in (written, earlier, later, copy)}
    assert statuses == {"suspect" if is_suspect else "verified"}
    assert attempts[failing.id].final.status == (recheck or "incorrect")
    winner = other if is_suspect else written
    assert best_of(attempts.values()).id == status(path).best[0].candidate_id == winner.id


def test_a_sweep_speaks_only_for_its_own_hardware(run):
    elsewhere = run.add(run.search(hardware="Another GPU"), kernel(1), 2.0)
    run.variant(run.add(run.search(), kernel(1), 3.0), 64, "incorrect", unsteady=True)
    attempts = load_runs([path := run.save()]).attempts
    assert best_of(attempts.values()).id == status(path).best[0].candidate_id == elsewhere.id
