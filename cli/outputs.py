"""What `run` and `import` derive from the log when they stop."""

from pathlib import Path


def write_outputs(run: Path) -> list[Path]:
    """Writes them all into the run folder, and returns their paths."""
    from ..export import export_dataset, package_kernels, write_report

    dataset = export_dataset([run], run / "dataset")
    package_kernels([run], run / "kernels")
    write_report([run], run / "report.html", dataset=dataset)
    return [run / "dataset", run / "kernels", run / "report.html"]
