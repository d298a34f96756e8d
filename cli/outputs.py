"""What `run` and `import` derive from the log when they stop."""

from collections.abc import Iterable
from pathlib import Path

import typer


def check_outputs(run: Path) -> None:
    """Refuses a run folder in which the outputs have no place, before any work is paid for."""
    from ..export.dataset import summary as dataset
    from ..export.folder import check_folder
    from ..export.packages import summary as packages

    check_folder(run / "dataset", dataset.SUMMARY_FILE)
    check_folder(run / "kernels", packages.SUMMARY_FILE)


def write_outputs(run: Path) -> str:
    """Writes them all into the run folder, with the options that they were last written with. Says what it wrote."""
    from ..export import export_dataset, package_kernels, write_report
    from ..export.dataset.write import earlier_settings
    from ..export.packages.collection import packaged_everything
    from ..export.report.file import free_place
    from ..schemas import InputError

    wrote, dataset = [], None
    try:
        dataset = export_dataset([run], run / "dataset", earlier_settings(run / "dataset"))
        wrote.append(str(run / "dataset"))
        tell(dataset.notes)
    except InputError as error:
        tell([f"The dataset is left as it was: {error}"])
    try:
        kernels = package_kernels([run], run / "kernels", everything=packaged_everything(run / "kernels"))
        wrote.append(f"{run / 'kernels'} ({sum(kernel.packaged for kernel in kernels.kernels) or 'none'} packaged)")
        tell(kernels.notes)
    except InputError as error:
        tell([f"The kernels are left as they were: {error}"])
    if (report := free_place(run / "report.html")).name != "report.html":
        tell([f"Kept your own {run / 'report.html'}"])
    tell(write_report([run], report, dataset=dataset))
    return f"Wrote {', '.join([*wrote, str(report)])}"


def tell(notes: Iterable[str]) -> None:
    for note in notes:
        typer.echo(f"kernelgrove: {note}", err=True)
