"""What goes into a dataset."""

from pydantic import Field

from ...schemas import Author, Frozen, Precision, Problem


class ExportSettings(Frozen):
    min_speedup: float = Field(default=0.0, ge=0)
    """Over eager PyTorch."""
    min_own_share: float = Field(default=0.0, ge=0, le=1)
    """Above 0, a kernel whose share could not be measured is dropped too."""
    precisions: tuple[Precision, ...] = ()
    """Empty for all, as for levels and authors."""
    levels: tuple[int, ...] = ()
    authors: tuple[str, ...] = ()
    """Names, or kinds: model, rules, user, import, sweep. A kernel's variants go with it."""
    max_per_problem: int | None = Field(default=None, ge=1)
    """For each config but `attempts`, and each kind of hardware. The fastest stay."""
    include_rules: bool = False
    """Train on rule-written kernels even when there are model-written ones."""
    include_mostly_pytorch: bool = False
    """Train on kernels whose own code takes less than a tenth of their time."""
    max_length: int | None = Field(default=None, ge=1)
    """In characters. Longer rows are left out of each config that has a `length`."""
    reasoning: bool = False
    """Begin the completions of `sft` and `repair` with the model's reasoning, where it gave any."""
    exclude: tuple[Problem, ...] = ()
    """A benchmark. Problems with the graph or the code of one in it are left out of every config."""
    test_share: float = Field(default=0.1, ge=0, lt=1)
    """The expected part of the problem families that is held out."""
    license: str = Field(default="mit", pattern=r"^[a-z0-9][a-z0-9.+-]*$")
    """One of the Hub's licence identifiers. If none is given, an earlier export in the same folder keeps its own."""

    def wants(self, author: Author) -> bool:
        return not self.authors or author.name in self.authors or author.kind in self.authors
