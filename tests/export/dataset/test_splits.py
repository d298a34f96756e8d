"""Splits go by family."""

from pathlib import Path

import pytest
from kernelgrove.schemas.families import family, split_of
from kernelgrove.schemas.rows import CONFIGS
from synthetic_runs import grown_run, kernel, problem

PROBLEMS = Path(__file__).parents[2] / "verdicts" / "problems"
LAYER_NORM = (PROBLEMS / "layer_norm.py").read_text()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("4096", "512"),
        ("torch.randn(256, 4096)", "torch.rand(BATCH, 2**12)"),
        ("def get_inputs", "BATCH = 16 * 4\ndef get_inputs"),
        ("self.norm", "self.ln"),
        ("super()", "super(Model, self)"),
        ("x):\n        return self.norm(x)", 'y: torch.Tensor):\n        """Docs."""\n        return self.norm(y)'),
    ],
)
def test_sizes_and_names_stay_in_the_family(before, after):
    assert before in LAYER_NORM
    assert family(LAYER_NORM.replace(before, after)) == family(LAYER_NORM)


def test_a_constructor_that_does_nothing_does_not_count():
    plain = problem().code
    constructor = "    def __init__(self):\n        super().__init__()\n\n    def forward"
    assert family(plain.replace("    def forward", constructor)) == family(plain)


def test_other_operators_make_other_families():
    codes = [path.read_text() for path in PROBLEMS.glob("*.py")] + [LAYER_NORM.replace("LayerNorm", "RMSNorm"), "def ("]
    assert len(set(map(family, codes))) == len(codes)


def test_families_keep_their_splits_between_versions():
    """A change here would move problems from users' test sets into their training sets."""
    assert family(LAYER_NORM) == "d02869c051c2571a"
    assert sum(split_of(str(number), 0.1) == "test" for number in range(1000)) == 102


def test_no_family_straddles_the_splits_as_runs_are_added(export, load, run, tmp_path):
    def splits(exported):
        return {
            (row["problem_name"], split)
            for config in CONFIGS
            for split, rows in load(exported.folder, config, streaming=True).items()
            for row in rows
        }

    first = grown_run(tmp_path / "first", problems=8, searches=1)
    before = splits(export(first, test_share=0.5))
    assert len(before) == 8 and {split for _, split in before} == {"train", "test"}
    for size in range(1, 9):
        run.add(run.search(problem("x.relu()", size, name="chain_0")), kernel(0), 1.0)
    assert splits(export(run, first, test_share=0.5)) == before
