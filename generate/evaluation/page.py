"""The scores as tables, for the terminal and for a page that compares the models."""

from importlib import resources
from typing import NamedTuple

import jinja2

from .scores import Evaluation, Scores
from .statistics import Score

FORMATS = {"share": "{:.1%}", "ratio": "{:.2f}x", "points": "{:+.1%}"}


class ScoreTable(NamedTuple):
    title: str
    note: str
    rows: list[list[str]]
    """The first holds the headings."""


def tables(evaluation: Evaluation) -> list[ScoreTable]:
    """The main ones, with a column for each model or pair."""
    models = evaluation.models
    statuses = dict.fromkeys(status for each in models for status in each.statuses)
    counts = [
        {status: str(each.statuses.get(status, 0)) for status in statuses}
        | {
            "not counted": str(each.unjudged),
            "replies cut off": str(each.cut_off),
            "prompt tokens": f"{each.prompt_tokens:,}",
            "completion tokens": f"{each.completion_tokens:,}",
            "cost": "-" if each.cost is None else f"{each.cost:.2f}",
        }
        for each in models
    ]
    pairs = {}
    for place, later in enumerate(models):
        for earlier in models[:place]:
            difference = later.versus[earlier.model]
            pairs[f"{later.model} vs {earlier.model}"] = {
                **{f"pass@{k}": _shown(each, "points") for k, each in difference.pass_at.items()},
                **{f"fast_{p}": _shown(each, "points") for p, each in difference.fast_p.items()},
                "speedup ratio": _shown(difference.speedup_ratio, "ratio"),
            }
    scores = {each.model: _column(each) for each in models}
    found = [
        _table("Scores", "With 95% intervals over the problems.", scores),
        _table("Differences", "Paired by problem. One whose interval holds 0, or a ratio of 1, may be chance.", pairs),
        _table("Samples", "Faults of the machine are not counted.", dict(zip(scores, counts, strict=True))),
    ]
    return [table for table in found if table.rows[1:]]


def render_page(evaluation: Evaluation) -> str:
    levels = sorted({level for each in evaluation.models for level in each.by_level})
    by_level = [
        _table(
            f"Level {level}",
            "",
            {m.model: _column(m.by_level[level]) for m in evaluation.models if level in m.by_level},
        )
        for level in levels
        if levels[1:]
    ]
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    template = environment.from_string((resources.files(__package__) / "templates/eval.html").read_text("utf-8"))
    return template.render(evaluation=evaluation, tables=tables(evaluation) + by_level)


def _column(scores: Scores) -> dict[str, str]:
    def shown(score: Score | None, kind: str) -> str:
        return _shown(score, kind) + (f" on {score.problems}" if score and score.problems != scores.problems else "")

    column = {"problems": str(scores.problems)}
    column |= {f"pass@{k}": shown(each, "share") for k, each in scores.pass_at_interval.items()}
    for baseline, speed in (("eager", scores.eager), ("torch.compile", scores.compiled)):
        if speed:
            column |= {f"fast_{p}, {baseline}": shown(each, "share") for p, each in speed.fast_p.items()}
            column[f"geometric mean, {baseline}"] = shown(speed.geometric_mean, "ratio")
    return column


def _table(title: str, note: str, columns: dict[str, dict[str, str]]) -> ScoreTable:
    names = dict.fromkeys(name for column in columns.values() for name in column)
    rows = [[name, *(column.get(name, "-") for column in columns.values())] for name in names]
    return ScoreTable(title, note, [["", *columns], *rows])


def _shown(score: Score | None, kind: str) -> str:
    if score is None:
        return "-"
    show = FORMATS[kind].format
    return show(score.value) + ("" if score.low is None else f" ({show(score.low)} to {show(score.high)})")
