"""The example's later runs, as format 2 wrote them on a GPU. Later versions must open them."""

import tarfile
from collections import Counter
from pathlib import Path

import pytest
from kernelgrove.export import package_kernels
from kernelgrove.schemas import read_run


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    with tarfile.open(Path(__file__).parents[2] / "examples/crfm.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return [folder / "crfm-again", folder / "crfm-fp32-again", folder / "crfm-continued"]


def test_they_open_whole(runs):
    records = [record for run in runs for record in read_run(run)]
    assert len(records) == sum(len(path.read_bytes().splitlines()) for run in runs for path in run.glob("log/*.jsonl"))
    verdicts = [record.verdict for record in records if record.kind == "judged"]
    assert Counter(verdict.status for verdict in verdicts) == {"verified": 146 + 71}
    assert sum(verdict.speedup < 0.8 * verdict.timing.on_own_draw.median for verdict in verdicts) == 33


def test_their_packages_have_the_speedups_that_the_manual_gives(runs, tmp_path):
    speedups = {best.problem: best.speedup for best in package_kernels(runs, tmp_path).kernels if best.packaged}
    expected = [6.32, 12.6, 23.2, 2.06, 58.6, 1.03, 1.32]
    assert [speedups[name] for name in sorted(speedups)] == pytest.approx(expected, rel=0.005)
