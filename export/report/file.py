"""Writes the page, replacing only one that we wrote and the user has not changed. A page ends in its own digest."""

import hashlib
import os
from pathlib import Path

from ...schemas import InputError, KernelgroveError

_SEAL = b"<!-- kernelgrove sha256 "
_OUR_TITLE = b"<title>kernelgrove report</title>"


def is_theirs(out: Path) -> bool:
    try:
        page = out.read_bytes()
    except FileNotFoundError:
        return False
    except OSError:
        return os.path.lexists(out)
    if _SEAL in page:
        return page != _sealed(page.rpartition(_SEAL)[0])
    return bool(page) and _OUR_TITLE not in page[:1000]


def free_place(out: Path) -> Path:
    """Where a page can go without replacing the user's own."""
    while is_theirs(out):
        out = out.with_suffix(".newer.html")
    return out


def check_page(out: Path) -> None:
    if out.suffix.lower() not in (".html", ".htm") or out.is_dir():
        raise InputError(f"{out} is no name for the report: give a file that ends in .html")
    if is_theirs(out):
        raise InputError(f"{out} is not a report as kernelgrove wrote it; move it, or choose another --out")


def write_page(out: Path, page: str) -> list[str]:
    """Returns what the user should be told."""
    partial, notes = out.with_name(f".{out.name}.{os.getpid()}"), []
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(_sealed(page.encode()))
            if out.is_file() and (earlier := out.read_bytes()) and _SEAL not in earlier:  # as release 0.1 wrote it
                backup = out.rename(out.with_suffix(f".previous-{hashlib.sha256(earlier).hexdigest()[:6]}.html"))
                notes.append(f"{out} had no record of whether you changed it, so a copy is in {backup}")
            partial.replace(out)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise KernelgroveError(f"cannot write the report to {out}: {error.strerror or error}") from None
    return notes


def _sealed(page: bytes) -> bytes:
    return page + _SEAL + hashlib.sha256(page).hexdigest().encode() + b" -->\n"
