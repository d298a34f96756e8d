"""What `status` and the progress line make of a log."""

import io

import pytest
from kernelgrove.cli import terminal
from kernelgrove.export.runs import load_runs
from kernelgrove.export.winners import best_of
from kernelgrove.generate import Settings, status
from kernelgrove.generate.driver.progress import Progress
from kernelgrove.generate.driver.summary import RunTally
from kernelgrove.schemas import Judged, Rechecked, Reply, Started, VerifySettings
from standins import verified
from synthetic_runs import RunBuilder, kernel


def summary_of(every_s, judges=1, build_s=0.0, model_s=0.0):
    """Two commands, a day apart, of 100 verdicts that each hold a GPU for a second."""
    tally, verdict = RunTally(), verified(2, seconds={"build": build_s, "check": 0.25, "time": 0.75})
    for start in (1000, 87400):
        tally.add(Started(time=start, command="run", kernelgrove="", verify=VerifySettings(device="cuda")))
        for number in range(100):
            now = start + 60 + number * every_s
            tally.add(Reply(request_id="r", time=now, text="", prompt_tokens=1, completion_tokens=1, seconds=model_s))
            tally.add(Judged(candidate_id=f"{now}", time=now, verdict=verdict, judges=judges))
    return tally.summary()


@pytest.mark.parametrize(
    ("summary", "share", "bottleneck"),
    [
        (summary_of(1.1, build_s=60), 0.91, "gpu"),
        (summary_of(4, build_s=60, model_s=5), 0.25, "build"),
        (summary_of(1, judges=4, build_s=2, model_s=30), 0.19, "model"),
    ],
)
def test_busy_share_and_bottleneck(summary, share, bottleneck):
    assert (round(summary.gpu_busy_share, 2), summary.bottleneck, summary.device_seconds) == (share, bottleneck, 200)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_spend_and_time_left(monkeypatch, is_terminal):
    stderr, now = io.StringIO(), 0
    stderr.isatty = lambda: is_terminal
    monkeypatch.setattr("sys.stderr", stderr)
    monkeypatch.setattr(terminal, "monotonic", lambda: now)
    monkeypatch.setattr("tqdm.std._screen_shape_wrapper", lambda: lambda file: (200, 50))
    prices = {"m": {"input_price": 1, "output_price": 1}}
    shown = terminal.Terminal(Settings(model="m", max_tokens=2_000_000, max_cost=5, models=prices))
    for now, done, candidates in [(0, 0.0, 30), (1, 0.5, 31), (61, 0.6, 40)]:  # noqa: B007
        shown.progress(Progress(done, candidates, 25, 3, 1.5, 1_200_000, 1.2))
    shown.close()
    assert "04:00 left, 25/40 verified, best 1.50x (3 faster), 1.20M/2.00M tokens, cost 1.20/5" in stderr.getvalue()
    assert ("\r" in stderr.getvalue()) == is_terminal


def test_status_and_export_agree_on_the_best(tmp_path):
    run = RunBuilder(tmp_path)
    sure, noisy = (run.add(run.search(), kernel(seed), 1.5) for seed in (1, 2))
    run.add(run.search(), kernel(3), 9.0)
    for candidate, verdict in ((sure, verified(1.2)), (noisy, verified(1.4, noise=0.5))):
        run.records.append(Rechecked(candidate_id=candidate.id, time=1, verdict=verdict))
    assert status(run.save()).best[0].candidate_id == best_of(load_runs([tmp_path]).attempts.values()).id == sure.id
