"""What `run`, `import` and `status` show: progress on stderr, results on stdout."""

import contextlib
import statistics
import sys
import textwrap
from collections.abc import Callable
from pathlib import Path
from time import monotonic

import typer
from tqdm import tqdm

from ..generate.driver.progress import Listener, Progress
from ..generate.driver.settings import Settings
from ..generate.driver.summary import Summary, status
from ..schemas import InputError, KernelgroveError
from .outputs import check_outputs, write_outputs

LINE_EVERY_S = 30
MOST_ROWS, ROWS_OF_MANY = 40, 10
BOTTLENECKS = {"model": "the model", "build": "building", "gpu": "the GPU", "cpu": "judging on the CPU"}


class Terminal(Listener):
    """A bar on a terminal, and a plain line now and then anywhere else."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._bar: tqdm | None = None
        self._began: tuple[float, float] | None = None
        self._printed = monotonic()
        self._candidates_before: int | None = None

    def say(self, message: str) -> None:
        tqdm.write(printable(message), file=sys.stderr)

    def progress(self, progress: Progress) -> None:
        line, now = self._line(progress), monotonic()
        if sys.stderr.isatty():
            if self._bar is None:
                self._bar = tqdm(total=1, bar_format="{percentage:3.0f}%|{bar:12}| {desc}", dynamic_ncols=True)
            self._bar.n = progress.done
            self._bar.set_description_str(line)
        elif now - self._printed >= LINE_EVERY_S:
            self._printed = now
            self.say(f"{progress.done:4.0%} {line}")

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _line(self, progress: Progress) -> str:
        parts = [self._time_left(progress), f"{progress.verified}/{progress.candidates} verified"]
        if progress.best_speedup:
            parts.append(f"best {progress.best_speedup:.2f}x ({progress.faster} faster)")
        if self._settings.model:
            limit = self._settings.max_tokens
            parts.append(f"{_short(progress.tokens)}{f'/{_short(limit)}' if limit else ''} tokens")
        if progress.cost is not None:
            parts.append(f"cost {progress.cost:.2f}" + (f"/{most:g}" if (most := self._settings.max_cost) else ""))
        return ", ".join(filter(None, parts))

    def _time_left(self, progress: Progress) -> str:
        # The clock starts with the first new candidate, since replaying the log goes much faster than searching.
        if self._candidates_before is None:
            self._candidates_before = progress.candidates
        if self._began is None and progress.candidates > self._candidates_before:
            self._began = monotonic(), progress.done
        if self._began is None or progress.done < self._began[1] + 0.02:
            return ""
        since, done_then = self._began
        left = (monotonic() - since) * (1 - progress.done) / (progress.done - done_then)
        return f"{tqdm.format_interval(left)} left"


def attend(run: Path, settings: Settings, work: Callable[[Listener], Summary], as_json: bool) -> None:
    """Shows the work, then writes the outputs and the table: after a pause too, of what there is so far."""
    check_outputs(run)
    stopped: KernelgroveError | None = None
    # Ray prints news of lost nodes to stdout, which is for the result alone.
    with contextlib.closing(Terminal(settings)) as terminal, contextlib.redirect_stdout(sys.stderr):
        try:
            summary = work(terminal)
        except KernelgroveError as error:
            if isinstance(error, InputError) or not (run / "log").is_dir():
                raise
            summary, stopped = status(run), error
    written = None
    if stopped is None:
        written = write_outputs(run)
    elif summary.verified and summary.state != "unfinished" and not summary.reason.startswith("interrupted"):
        with contextlib.suppress(KernelgroveError):  # Why the run stopped matters more.
            written = write_outputs(run)
    if as_json:
        typer.echo(summary.model_dump_json())
    elif summary.statuses or not stopped:
        show_best(summary)
        show_counts(summary)
        if written:
            typer.echo(written)
    if stopped:
        raise stopped


def show_best(summary: Summary) -> None:
    shown = summary.best
    if len(shown) > MOST_ROWS:
        shown = tuple(sorted(shown, key=lambda best: -(best.speedup or 0))[:ROWS_OF_MANY])
    width = min(44, max((len(best.problem) for best in shown), default=0))
    typer.echo(f"{'problem':{width}}  speedup  idea")
    for best in shown:
        figure = f"{best.speedup:.2f}x" if best.speedup else "-"
        remark = textwrap.shorten(best.idea or best.note or "", 90 if best.idea else 250, placeholder=" ...")
        marks = ["slower than PyTorch"] if best.speedup and best.speedup < 1 else []
        marks += ["measured once"] if best.speedup and not best.rechecked else []
        remark += f" ({'; '.join(marks)})" if marks else ""
        typer.echo(printable(f"{best.problem[:width]:{width}}  {figure:>7}  {remark}"))
    if len(shown) < len(summary.best):
        speedups = [best.speedup for best in summary.best if best.speedup]
        median = f", with a median of {statistics.median(speedups):.2f}x" if speedups else ""
        typer.echo(
            f"These are the best {len(shown)} of {len(summary.best):,} problems. {len(speedups):,} have a verified"
            f" kernel{median}, and {summary.unverifiable:,} are unverifiable. --json lists them all."
        )


def show_counts(summary: Summary) -> None:
    counts = ", ".join(f"{count} {name}" for name, count in summary.statuses.items())
    typer.echo(f"{summary.candidates} candidate{'s' * (summary.candidates != 1)}" + (f": {counts}" if counts else ""))
    if summary.variants:
        tried, verified = sum(summary.variants.values()), summary.variants.get("verified", 0)
        typer.echo(f"{tried} variant{'s' * (tried != 1)} from sweeps: {verified} verified")
    if summary.requests:
        cost = "" if summary.cost is None else f", cost {summary.cost:.2f}"
        tokens = f"{'about ' * summary.tokens_estimated}{summary.tokens:,} tokens"
        typer.echo(f"{summary.requests} request{'s' * (summary.requests != 1)}, {tokens}{cost}")
    if summary.bottleneck:
        busy = (
            "" if summary.gpu_busy_share is None else f"; the judges were busy {summary.gpu_busy_share:.0%} of the time"
        )
        typer.echo(f"The bottleneck is {BOTTLENECKS[summary.bottleneck]}{busy}")


def printable(text: str) -> str:
    """Models and problem files write some of what is shown, and must not drive the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def _short(count: int) -> str:
    return tqdm.format_sizeof(count) if count >= 1000 else str(count)
