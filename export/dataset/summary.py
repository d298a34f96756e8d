"""What an export wrote. It is stored beside the card, which is made from it."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path

from ...schemas import Frozen, Ratio, package_version
from ...schemas.ranking import beats_baseline
from ...schemas.rows import CONFIGS, DATASET_FORMAT_VERSION, AttemptRow, DatasetRow, SftRow, SizedRow
from ..attempts import Attempt
from ..runs import Runs
from .families import Families, Overlap
from .settings import ExportSettings
from .shards import ShardWriter

SUMMARY_FILE = "kernelgrove.json"


class ConfigSummary(Frozen):
    rows: int
    older_checks: int = 0
    """The rows that were judged before release 0.2's checks."""
    splits: dict[str, int]
    """Rows by split. An empty split is left out."""
    files: dict[str, tuple[str, ...]]
    dropped: dict[str, int]
    """By reason."""
    lengths: dict[str, int] = {}
    """Of its rows, in characters: the shortest, the median, the 90th percentile and the longest."""


class Speedups(Frozen):
    """Of the best step of each problem, on one kind of hardware."""

    problems: int
    faster: int
    """Than eager PyTorch, beyond the noise."""
    geometric_mean: float
    median: float
    best: float


class ExportSummary(Frozen):
    format: int = DATASET_FORMAT_VERSION
    kernelgrove: str
    settings: dict[str, object]
    """`test_share`, and the others that differ from the defaults."""
    funnel: dict[str, int]
    """Tokens, replies, ideas, candidates, judged, verified. The variants from sweeps are counted apart."""
    tokens_estimated: bool = False
    """Some replies came without a count."""
    configs: dict[str, ConfigSummary]
    speedups: dict[str, Speedups]
    """By hardware."""
    authors: dict[str, dict[str, int]]
    """Rows of `attempts`, by kind of author and name."""
    origins: dict[str, int]
    """Problems, by whom to credit."""
    licenses: dict[str, dict[str, int]] = {}
    """Problems, by whom to credit and by their licence."""
    overlap: Overlap | None = None
    notes: tuple[str, ...] = ()
    """What the user should know of this export, such as which of their files were kept. They are not stored."""

    @property
    def license(self) -> str:
        return str(self.settings.get("license", ExportSettings().license))

    @property
    def shards(self) -> list[str]:
        return [name for config in self.configs.values() for names in config.files.values() for name in names]


def read_summary(folder: Path) -> ExportSummary | None:
    try:
        return ExportSummary.model_validate_json((folder / SUMMARY_FILE).read_bytes())
    except (OSError, ValueError):
        return None


class SummaryBuilder:
    """Watches the rows go by."""

    def __init__(self) -> None:
        self.dropped: dict[str, Counter[str]] = defaultdict(Counter)
        self._best: dict[str, list[Ratio]] = defaultdict(list)
        self._authors: dict[str, Counter[str]] = defaultdict(Counter)
        self._credits: dict[str, tuple[str, str]] = {}
        self._older = Counter[type[DatasetRow]]()
        self._lengths: dict[type[DatasetRow], list[int]] = defaultdict(list)
        self._samples: dict[bool, SftRow] = {}

    @property
    def sample(self) -> SftRow | None:
        """The shortest improvement to train on, or else the shortest translation."""
        return self._samples.get(True) or self._samples.get(False)

    def see(self, row: DatasetRow, split: str) -> None:
        if isinstance(row, SizedRow) and row.length:
            self._lengths[type(row)].append(row.length)
        if isinstance(row, SftRow) and split == "train":
            improves = row.gain is not None
            self._samples[improves] = min(self._samples.get(improves, row), row, key=lambda each: each.length or 0)
        self._credits[row.problem_id] = row.origin or "unstated", row.problem_license or "unstated"
        self._older[type(row)] += row.older_checks
        if isinstance(row, AttemptRow):
            self._authors[row.author.kind][row.author.name] += 1

    def see_best(self, step: Attempt | None) -> None:
        if step and step.final.eager:
            self._best[step.target.hardware].append(step.final.eager)

    def summary(
        self, runs: Runs, settings: ExportSettings, families: Families, writers: Mapping[tuple[str, str], ShardWriter]
    ) -> ExportSummary:
        changed = settings.model_dump(mode="json", exclude_defaults=True, exclude={"exclude"})
        changed["test_share"] = settings.test_share
        if settings.exclude:
            changed["exclude"] = f"{len(settings.exclude)} problems"
        licenses: dict[str, dict[str, int]] = defaultdict(dict)
        for (origin, license_), count in sorted(Counter(self._credits.values()).items()):
            licenses[origin][license_] = count
        written = runs.written
        variants = len(runs.attempts) - len(written)
        return ExportSummary(
            kernelgrove=package_version(),
            settings=changed,
            funnel={
                "tokens": sum(spend.tokens for spend in runs.replies.values()),
                "replies": len(runs.replies),
                "ideas": len(runs.ideas),
                "candidates": len(written) + runs.unjudged,
                "judged": len(written),
                "verified": sum(attempt.verified for attempt in written),
                **({"variants from sweeps": variants} if variants else {}),
            },
            tokens_estimated=runs.tokens_estimated,
            configs={config: self._config(config, writers) for config in CONFIGS},
            speedups={hardware: _speedups(best) for hardware, best in sorted(self._best.items())},
            authors={kind: dict(sorted(names.items())) for kind, names in sorted(self._authors.items())},
            origins={origin: sum(counts.values()) for origin, counts in licenses.items()},
            licenses=licenses,
            overlap=families.overlap(self._credits),
        )

    def _config(self, config: str, writers: Mapping[tuple[str, str], ShardWriter]) -> ConfigSummary:
        splits = {split: writers[config, split] for split in ("train", "test") if (config, split) in writers}
        return ConfigSummary(
            rows=sum(writer.rows for writer in splits.values()),
            older_checks=self._older[CONFIGS[config]],
            splits={split: writer.rows for split, writer in splits.items()},
            files={split: tuple(writer.files) for split, writer in splits.items()},
            dropped=dict(sorted((+self.dropped[config]).items())),
            lengths=_spread(sorted(self._lengths[CONFIGS[config]])),
        )


def _spread(ordered: list[int]) -> dict[str, int]:
    places = {"shortest": 0.0, "median": 0.5, "90%": 0.9, "longest": 1.0}
    return {name: ordered[math.ceil(place * (len(ordered) - 1))] for name, place in places.items() if ordered}


def _speedups(best: list[Ratio]) -> Speedups:
    medians = [ratio.median for ratio in best]
    return Speedups(
        problems=len(best),
        faster=sum(map(beats_baseline, best)),
        geometric_mean=statistics.geometric_mean(medians),
        median=statistics.median(medians),
        best=max(medians),
    )
