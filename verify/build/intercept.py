"""Stands in for `load_inline` inside a candidate's process, so that the candidate's text stays as it is."""

import importlib.util
import inspect
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import ValidationError
from torch.utils import cpp_extension

from ...schemas import Hardware
from ..toolchain import cuda_home
from .extension import Extension

BUILD_FAILED = "Error building extension"  # How PyTorch's own message begins.
stock_load_inline = cpp_extension.load_inline


def aim_at(hardware: Hardware) -> None:
    """Make stock builds target this hardware, whether or not it is present."""
    if hardware.device == "cuda":
        os.environ["TORCH_CUDA_ARCH_LIST"] = hardware.arch
        cpp_extension.CUDA_HOME = str(cuda_home())


def intercept(load: Callable[[Extension], Any], otherwise: Callable[..., Any] = stock_load_inline) -> None:
    """Calls that cannot be built elsewhere, such as those that read the candidate's own files, go to `otherwise`."""
    scratch = os.getcwd()

    def load_inline(*args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(stock_load_inline).bind(*args, **kwargs).arguments
        fields = {name: value for name, value in given.items() if name in Extension.model_fields and value is not None}
        for name in ("cpp_sources", "cuda_sources"):
            if isinstance(fields.get(name), str):
                fields[name] = [fields[name]] if fields[name] or name == "cpp_sources" else []
        try:
            extension = Extension(**fields, arch_list=os.environ.get("TORCH_CUDA_ARCH_LIST", ""))
        except ValidationError:
            return otherwise(*args, **kwargs)
        local = scratch in str(fields) or not all(map(os.path.isabs, extension.extra_include_paths))
        if local or given.get("build_directory") or not extension.name.isidentifier():
            return otherwise(*args, **kwargs)
        return load(extension)

    cpp_extension.load_inline = load_inline


def import_source(code: str, path: Path, seems_in: Path | None = None) -> ModuleType:
    """From a real file, because Triton and tracebacks read the source back."""
    path.write_text(code, encoding="utf-8")
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec is not None
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    module.__file__ = str((seems_in or path.parent) / path.name)
    exec(compile(code, path, "exec"), module.__dict__)
    return module


def is_build_failure(error: BaseException | None) -> bool:
    while error is not None:
        message = str(error)
        if isinstance(error, SyntaxError) or BUILD_FAILED in message or "undefined symbol" in message:
            return True
        if type(error).__module__.startswith("triton") and "Compil" in type(error).__name__:
            return True
        error = error.__cause__
    return False
