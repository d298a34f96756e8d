"""What `run` and `import` derive from the log when they stop."""

from pathlib import Path


def write_outputs(run: Path) -> str:
    """Writes them all into the run folder, and says what it wrote."""
    from ..export import export_dataset, package_kernels, write_report

    dataset = export_dataset([run], run / "dataset")
    packaged = sum(kernel.packaged for kernel in package_kernels([run], run / "kernels").kernels)
    write_report([run], run / "report.html", dataset=dataset)
    return f"Wrote {run / 'dataset'}, {run / 'kernels'} ({packaged or 'none'} packaged), {run / 'report.html'}"
