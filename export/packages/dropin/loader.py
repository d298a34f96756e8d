"""Imports the kernel's file as it was verified, and answers its `load_inline` calls."""

import contextlib
import ctypes
import hashlib
import inspect
import os
import re
import shutil
import sys
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from .conditions import HERE, VERIFIED, Unusable
from .processor import own_instruction_sets

KERNEL_MODULE = f"{__package__}.kernel"
_lock = threading.RLock()


class Loader:
    def __init__(self) -> None:
        self._answers: dict[str, Any] = {}

    def import_kernel(self) -> ModuleType:
        """A new module each time, since a kernel may keep what it derives from its weights in a global."""
        path = HERE / "kernel.py"
        module = sys.modules[KERNEL_MODULE] = ModuleType(KERNEL_MODULE)
        module.__file__ = str(path)
        exec(compile(path.read_text(encoding="utf-8"), path, "exec", dont_inherit=True), vars(module))
        return module

    @contextlib.contextmanager
    def answering(self) -> Iterator[None]:
        """For the kernel's file alone: any other caller, even meanwhile, gets PyTorch's own `load_inline`."""
        from torch.utils import cpp_extension  # Importing it touches the GPU, so not before a kernel is wanted.

        with _lock:
            stock, environment = cpp_extension.load_inline, dict(os.environ)

            def load_inline(*args: Any, **kwargs: Any) -> Any:
                if sys._getframe(1).f_globals.get("__name__") != KERNEL_MODULE:
                    return stock(*args, **kwargs)
                given = dict(inspect.signature(stock).bind(*args, **kwargs).arguments)
                key = repr(given)
                if key not in self._answers:
                    self._answers[key] = self._answer(stock, given)
                return self._answers[key]

            load_inline.__signature__ = inspect.signature(stock)  # type: ignore[attr-defined]
            cpp_extension.load_inline = load_inline
            try:
                yield
            finally:
                cpp_extension.load_inline = stock
                # Kernels often set these for their own build.
                for name in ("TORCH_CUDA_ARCH_LIST", "TORCH_EXTENSIONS_DIR", "CUDA_HOME", "CC", "CXX", "PATH"):
                    if name in environment:
                        os.environ[name] = environment[name]
                    else:
                        os.environ.pop(name, None)

    def _answer(self, stock: Any, given: dict[str, Any]) -> Any:
        sources = [_joined(given.get(name)) for name in ("cpp_sources", "cuda_sources")]
        library = HERE / f"{_hash(*sources)}.so"
        if given.get("is_python_module", True) or not library.is_file():
            obstacle = "no built library comes with it"
        elif hashlib.sha256(library.read_bytes()).hexdigest() != VERIFIED["libraries"].get(library.name):
            obstacle = "its built library is damaged"  # Loading one that was cut short would kill the process.
        elif not (obstacle := _wrong_processor(given, sources)):
            try:
                ctypes.CDLL(str(library))
                return str(library)
            except OSError as error:
                obstacle = f"its built library does not load here ({error})"
        if missing := _missing_tools(with_cuda=bool(sources[1] or given.get("with_cuda"))):
            raise Unusable(f"{obstacle}, and building it needs {' and '.join(missing)}")
        warnings.warn(f"{VERIFIED['name']}: {obstacle}, so it is built here, once", stacklevel=2)
        # PyTorch keeps builds by name, and many kernels share one.
        if not re.search(rf"PYBIND11_MODULE\(\s*{re.escape(given['name'])}\b", "".join(sources)):
            given["name"] += f"_{_hash(repr(given), *own_instruction_sets())}"
        os.environ["PATH"] = _path()
        try:
            return stock(**given)
        except (RuntimeError, OSError, ImportError) as error:
            errors = [line for line in str(error).splitlines() if "error" in line.lower()[1:]] or [str(error)]
            raise Unusable(f"{obstacle}, and building it failed: {' '.join(errors[:3])[:600]}") from error


LOADER = Loader()


def _wrong_processor(given: dict[str, Any], sources: list[str]) -> str:
    """An instruction that the processor lacks kills the process, and processors of one name can differ in them."""
    flags = " ".join([*(given.get("extra_cflags") or ()), *(given.get("extra_cuda_cflags") or ())])
    tuned = re.search(r"(?<![\w-])-m(?!axrreg|tune|64)", flags) or re.search(r"target\W+[a-z]", sources[0])
    if not tuned or (VERIFIED["device"] == "cuda" and not sources[0].strip()):
        return ""
    if not VERIFIED["instruction_sets"]:
        return "its built library is tuned to another CPU, whose instructions were not recorded"
    missing = sorted(set(VERIFIED["instruction_sets"]) - set(own_instruction_sets()))
    return f"its built library is tuned to another CPU, which has {', '.join(missing[:3])}" if missing else ""


def _missing_tools(with_cuda: bool) -> list[str]:
    from torch.utils import cpp_extension

    compiler = (os.environ.get("CXX") or "c++").split()[0]
    found = {
        "a C++ compiler (g++, or one named in CXX)": shutil.which(compiler),
        "ninja (pip install ninja)": shutil.which("ninja", path=_path()),
        "nvcc (the CUDA toolkit, at CUDA_HOME)": not with_cuda or Path(f"{cpp_extension.CUDA_HOME}/bin/nvcc").exists(),
    }
    return [tool for tool, present in found.items() if not present]


def _path() -> str:
    """pip puts ninja beside Python, which is not on PATH unless the environment was activated."""
    return os.pathsep.join([os.environ.get("PATH", os.defpath), os.path.dirname(sys.executable)])


def _joined(sources: str | list[str] | None) -> str:
    return sources if isinstance(sources, str) else "\n".join(sources or ())


def _hash(*parts: str) -> str:
    """As the run named its libraries."""
    encoded = (part.encode("utf-8", "surrogatepass") for part in parts)
    return hashlib.sha256(b"".join(len(data).to_bytes(8, "big") + data for data in encoded)).hexdigest()[:16]
