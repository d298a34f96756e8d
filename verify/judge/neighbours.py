"""The modules and weights that lie beside a problem's file on the user's disk."""

import os
import re
import sys
from pathlib import Path

_MOST_BYTES = 1 << 30
_IN_A_PATH = re.compile(r"""(?<=["'/])[^"'/\n]+(?=["'/])""")
_entered: list[Path] = []
_loaded_before: set[str] = set()


def enter(folder: Path | None, otherwise: Path) -> None:
    """As if the problem were run from its folder. Another folder may have modules of the same names."""
    if _entered:
        for name in _modules_in(left := _entered.pop()):
            del sys.modules[name]
        sys.path.remove(str(left))
    os.chdir(folder or otherwise)
    if folder:
        _entered.append(folder)
        _loaded_before.update(sys.modules)
        sys.path.append(str(folder))


def used_files(folder: Path | None, code: str) -> dict[str, bytes]:
    """Those that the problem imports or names. A candidate gets copies of these, and no way into the folder."""
    if folder is None:
        return {}
    paths = set(_modules_in(folder).values())
    text = code + "".join(path.read_text(errors="replace") for path in paths if path.suffix == ".py")
    names = set(_IN_A_PATH.findall(text))
    named = [path for path in folder.iterdir() if path.name in names]
    paths |= {file for path in named for file in (path, *path.rglob("*")) if file.is_file() and file.name[0] != "."}
    fits = sum(path.stat().st_size for path in paths) <= _MOST_BYTES
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths if fits or path.suffix == ".py"}


def _modules_in(folder: Path) -> dict[str, Path]:
    """Found through the folder itself, unlike those of a virtual environment inside it."""
    origins = {name: getattr(getattr(one, "__spec__", None), "origin", None) for name, one in list(sys.modules.items())}
    return {
        name: Path(origin)
        for name, origin in origins.items()
        if isinstance(origin, str)
        and name not in _loaded_before
        and name != "problem"
        and origin.startswith(str(folder / name.partition(".")[0]))
    }
