"""A judged candidate, as the exports see it. Its code, verdict and reply stay on disk until they are asked for."""

from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple, Self

from ..schemas import (
    Author,
    Candidate,
    Device,
    Idea,
    Judged,
    Library,
    Precision,
    Ratio,
    Rechecked,
    Reply,
    Status,
    Verdict,
)
from ..schemas.ranking import LEAST_REAL_GAIN, SUSPECT, Standing, beats
from ..schemas.runlog import Position

_WHY_SUSPECT = "It passed, but the same code, with these or other marked constants, is wrong on some calls."


class Target(NamedTuple):
    """All that a candidate was asked to meet."""

    problem_id: str
    hardware: str
    mode: Literal["train", "eval"]
    device: Device
    backend: Literal["cpp", "cuda", "triton"]
    accepted_precision: Literal["fp32", "reduced", "loose"]

    @property
    def contest(self) -> tuple[str, str, str]:
        """Speedups are comparable where this is equal."""
        return self.problem_id, self.hardware, self.mode


@dataclass(frozen=True, slots=True)
class Outcome:
    """The figures of a verdict that selection needs, and the way to the rest."""

    run: Path
    position: Position
    time: float
    standing: Standing
    status: Status
    precision: Precision | None
    eager: Ratio | None
    own_draw_speedup: float | None
    worst_size_speedup: float | None
    own_kernel_share: float | None
    has_detail: bool
    unsteady: bool

    @property
    def rechecked(self) -> bool:
        return self.standing.rechecked

    @property
    def older_checks(self) -> bool:
        return not self.standing.current_checks

    @property
    def verdict(self) -> Verdict:
        logged = self._record().verdict
        if self.status == "suspect":
            return Verdict(status="suspect", detail=_WHY_SUSPECT, environment=logged.environment)
        return logged

    @property
    def libraries(self) -> tuple[Library, ...]:
        """Their files are relative to `self.run`."""
        record = self._record()
        return record.libraries if isinstance(record, Rechecked) else ()

    def as_suspect(self) -> Self:
        return replace(
            self,
            standing=SUSPECT,
            status="suspect",
            precision=None,
            eager=None,
            own_draw_speedup=None,
            worst_size_speedup=None,
            own_kernel_share=None,
            has_detail=True,
        )

    def _record(self) -> Judged | Rechecked:
        record = self.position.read()
        assert isinstance(record, Judged | Rechecked)
        return record


@dataclass(slots=True, eq=False)
class Attempt:
    """A judged candidate."""

    id: str
    """The log's id, unless an older run used that for another candidate."""
    search_id: str
    target: Target
    round: int
    idea: Idea
    author: Author
    parent: "Attempt | None"
    repairs: "Attempt | None"
    code_id: str | None
    """A hash of the code; null when the reply held none."""
    position: Position
    reply_position: Position | None
    first: Outcome
    final: Outcome
    """That of a recheck of the same code, where there was one."""
    edit_characters: int = 0
    """The length of the edits that its reply gave in place of a whole file."""

    @property
    def code(self) -> str | None:
        return _read_code(self.position, self.code_id)

    @property
    def reply(self) -> Reply | None:
        record = self.reply_position.read() if self.reply_position else None
        return record if isinstance(record, Reply) else None

    @property
    def is_variant(self) -> bool:
        """A sweep made it from its parent."""
        return self.author.kind == "sweep"

    @property
    def as_written(self) -> "Attempt":
        return self.parent if self.is_variant and self.parent else self

    @property
    def verified(self) -> bool:
        return self.final.status == "verified"

    @property
    def speedup(self) -> float:
        """Zero unless verified, so that failures sort last."""
        return self.final.standing.speedup

    @property
    def rank(self) -> tuple[Standing, bool, int]:
        """The greatest is the best. Of copies that is the earliest, and not an import, which has no idea."""
        return self.final.standing, self.author.kind != "import", -self.round

    def beats(self, other: "Attempt", by: float = LEAST_REAL_GAIN) -> bool:
        """Both are verified, and this one is faster beyond the noise."""
        return beats(self.final.eager, other.final.eager, by)


@lru_cache(maxsize=4096)
def _read_code(position: Position, code_id: str | None) -> str | None:
    """The hash is part of the cache's key because a run can be deleted and made anew in the same folder."""
    record = position.read()
    assert isinstance(record, Candidate)
    return record.code
