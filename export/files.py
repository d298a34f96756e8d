"""What the dataset, the packages and the report share in writing their files."""

import contextlib
import fcntl
import os
import shutil
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import jinja2

from ..schemas import InputError

TEMPLATES = Path(__file__).parent / "templates"
_STAGING = ".partial"


def render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(**values)


@contextlib.contextmanager
def staging_folder(out: Path, marker: str) -> Iterator[Path]:
    """An empty folder on the same disk, so that a failed export leaves the earlier one, which has `marker`, whole."""
    if out.is_file() or (any(out.glob("[!.]*")) and not (out / marker).is_file()):
        raise InputError(f"{out} is neither an empty folder nor an earlier export; choose another --out")
    out.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as cleanup:
        lock = os.open(out, os.O_RDONLY)
        cleanup.callback(os.close, lock)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another kernelgrove is exporting to {out}; wait, or choose another --out") from None
        staging = out / _STAGING
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        cleanup.callback(shutil.rmtree, staging, ignore_errors=True)
        yield staging


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["cell"] = _cell
    environment.filters["number"] = "{:,}".format
    return environment


def _cell(text: object) -> str:
    """One line of Markdown that holds no markup."""
    return " ".join(str(text).split()).replace("|", "\\|").replace("<", "&lt;").replace("](", "]\\(")
