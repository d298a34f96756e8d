"""The settings that shape one search. docs/search.md describes each."""

from typing import Annotated

from pydantic import Field

from ...schemas import Frozen
from ...schemas.search import Style
from ..fields import OneOrMore


class SearchSettings(Frozen):
    rounds: int = Field(default=4, ge=0)
    attempts: int | None = Field(default=None, ge=0)
    ideas: int = Field(default=3, ge=1)
    branches: int = Field(default=2, ge=1)
    beam: int = Field(default=2, ge=1)
    repairs: int = Field(default=1, ge=0)
    sweep: int = Field(default=12, ge=0, le=256)
    patience: int = Field(default=3, ge=0)
    examples: int = Field(default=1, ge=0)
    suggest: Annotated[tuple[Annotated[str, Field(pattern=r"\S")], ...], OneOrMore] = ()
    counters: bool = False
    style: Style = "guided"

    @property
    def translations(self) -> int:
        """With no attempts, only a search that has no verified kernel to start from translates."""
        return self.attempts or self.branches
