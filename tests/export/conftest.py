import tarfile
from pathlib import Path

import datasets
import pyarrow.parquet as pq
import pytest
from kernelgrove.export import ExportSettings, export_dataset
from synthetic_runs import RunBuilder


class Exported:
    """`exported["sft"]` is that config's rows, of both splits."""

    def __init__(self, folder, summary):
        self.folder, self.summary = folder, summary

    def __getitem__(self, config):
        names = [name for names in self.summary.configs[config].files.values() for name in names]
        return [row for name in names for row in pq.read_table(self.folder / name).to_pylist()]

    def ids(self, config):
        return {row["id"] for row in self[config]}

    def parents(self, config="steps"):
        return {row["id"]: row["parent_id"] for row in self[config]}

    def dropped(self, config):
        return self.summary.configs[config].dropped


@pytest.fixture
def run(tmp_path):
    return RunBuilder(tmp_path / "run")


@pytest.fixture(scope="session")
def export(tmp_path_factory):
    def export(*runs, out=None, **settings):
        out = out or tmp_path_factory.mktemp("dataset")
        paths = [run.save() if isinstance(run, RunBuilder) else run for run in runs]
        return Exported(out, export_dataset(paths, out, ExportSettings(**{"test_share": 0} | settings)))

    return export


@pytest.fixture
def load(monkeypatch, tmp_path):
    """`load_dataset` with a cache of its own, and without its download counter, which calls out."""
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    return lambda folder, *config, **options: datasets.load_dataset(
        str(folder), *config, cache_dir=str(tmp_path / "cache"), **options
    )


@pytest.fixture(scope="session")
def example(tmp_path_factory):
    """The two run folders of the example."""
    folder = tmp_path_factory.mktemp("example")
    with tarfile.open(Path(__file__).parents[2] / "examples/crfm.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return [folder / "crfm", folder / "crfm-fp32"]
