"""The model-written run in examples/ can be exported and packaged by anyone."""

import pytest
from kernelgrove.cli.main import app
from kernelgrove.export import package_kernels
from typer.testing import CliRunner


def test_the_card_and_the_packages_agree_on_the_winners(example, export, tmp_path):
    dataset, packages = export(*example), package_kernels(example, tmp_path / "best")
    assert (len(dataset["attempts"]), len(dataset["steps"])) == (154, 122)
    assert {row["author"]["kind"] for row in dataset["attempts"]} == {"model"}
    assert [best.packaged for best in packages.kernels] == [True] * 7
    (speedups,) = dataset.summary.speedups.values()
    assert (speedups.faster, speedups.best) == (7, pytest.approx(max(best.speedup for best in packages.kernels)))
    assert "estimated from their length" in (dataset.folder / "README.md").read_text()


def test_status_says_that_its_tokens_are_an_estimate(example):
    said = CliRunner().invoke(app, ["status", str(example[1])]).stdout
    assert "27 requests, about 467,660 tokens" in said and "The run is finished" in said
