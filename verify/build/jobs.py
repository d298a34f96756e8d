"""The sandboxed halves of building. None of them sees a GPU."""

import contextlib
import ctypes
import json
import os
import shutil
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch.utils import cpp_extension

from ...schemas import Hardware
from ..process.supervisor import Context
from .extension import Extension
from .intercept import BUILD_FAILED, aim_at, import_source, intercept, is_build_failure, stock_load_inline
from .shortcuts import write_slim_headers

_NOT_BUILT = "not-built-yet.so"


class _NeedsTheJudge(BaseException):
    """Ends discovery, past any `except Exception` of the candidate's."""


def discover(context: Context) -> None:
    """Import a candidate only to learn what it builds. Extensions that are known to fail, fail here too."""
    os.nice(5)
    problem_code, code, hardware, failures = context.channel.recv()
    found: list[Extension] = []

    def tell(message: dict[str, Any]) -> None:
        context.channel.send_bytes(json.dumps(message).encode())

    def load(extension: Extension) -> Any:
        found.append(extension)
        tell({"extension": extension.model_dump()})
        if extension.id in failures:
            raise RuntimeError(f"{BUILD_FAILED} '{extension.name}'")
        return mock.MagicMock() if extension.is_python_module else _NOT_BUILT

    _pretend(hardware)
    intercept(load, otherwise=mock.Mock(side_effect=_NeedsTheJudge))
    try:
        candidate = import_source(code, context.scratch / "candidate.py")
        if len(found) < code.count("load_inline("):
            with torch.device("meta"):
                candidate.ModelNew(*import_source(problem_code, context.scratch / "problem.py").get_init_inputs())
    except BaseException as error:
        tell({"failed": bool(found) and found[-1].id in failures and is_build_failure(error)})
    else:
        tell({"failed": False})


def compile_extension(context: Context) -> None:
    """Answers with the library, or with nothing when the compilers, whose output the owner reads, refuse."""
    os.nice(5)
    extension, hardware, shortcuts, precompiled = context.channel.recv()
    aim_at(hardware)
    if extension.arch_list:
        os.environ["TORCH_CUDA_ARCH_LIST"] = extension.arch_list
    arguments = extension.model_dump(exclude={"arch_list"})
    # With no GPU in sight, "native" would mean the compiler's default.
    target = f"-arch=sm_{hardware.arch.replace('.', '')}"
    cuda_flags = [flag.replace("-arch=native", target) for flag in extension.extra_cuda_cflags] + ["-Xptxas=-v"]
    if precompiled:
        arguments["extra_cflags"].append(f"-I{precompiled}")
    slim = context.scratch / "slim"
    built = False
    if shortcuts and write_slim_headers(extension, Path(torch.__file__).parent / "include", slim):
        built = _build(arguments | {"extra_cuda_cflags": [*cuda_flags, f"-I{slim}"]}, context.scratch)
    if not built:
        os.ftruncate(1, 0)  # Only the stock headers' errors count.
        built = _build(arguments | {"extra_cuda_cflags": cuda_flags}, context.scratch)
    context.channel.send_bytes((context.scratch / f"{extension.name}.so").read_bytes() if built else b"")


def precompile_header(context: Context) -> None:
    """Let the stock build compile its own first line as a header, so that every flag matches. Linking then fails."""
    os.nice(5)
    flags, with_cuda, hardware = context.channel.recv()
    aim_at(hardware)
    as_header = [*flags, "-UTORCH_EXTENSION_NAME", "-x c++-header"]
    _build({"name": "header", "cpp_sources": [], "extra_cflags": as_header, "with_cuda": with_cuda}, context.scratch)
    with contextlib.suppress(FileNotFoundError):
        shutil.move("main.o", "extension.h.gch")
    context.channel.send_bytes(b"")


def _build(arguments: dict[str, Any], folder: Path) -> bool:
    stock_flags = cpp_extension._prepare_ldflags

    def link_flags(*args: Any, **kwargs: Any) -> list[str]:
        # A CPU-only PyTorch lacks these, and can still check a header-free CUDA kernel.
        absent = () if torch.version.cuda else ("-lc10_cuda", "-ltorch_cuda")
        return [flag for flag in stock_flags(*args, **kwargs) if flag not in absent]

    cpp_extension.JIT_EXTENSION_VERSIONER.entries.clear()
    arguments = json.loads(json.dumps(arguments))  # The stock build changes the lists that it is given.
    with mock.patch.multiple(cpp_extension, _import_module_from_library=mock.DEFAULT, _prepare_ldflags=link_flags):
        try:
            stock_load_inline(**arguments, build_directory=str(folder), verbose=True)
        except Exception as error:
            if not is_build_failure(error):
                print(f"error: {error}", flush=True)
            return False
    return True


def _pretend(hardware: Hardware) -> None:
    """Answer the questions that a candidate asks before it builds as the judge's process would."""
    aim_at(hardware)
    real_library = ctypes.CDLL

    def library(name: str, *args: Any, **kwargs: Any) -> Any:
        return mock.MagicMock() if str(name) == _NOT_BUILT else real_library(name, *args, **kwargs)

    mock.patch.object(ctypes, "CDLL", library).start()
    mock.patch.object(cpp_extension, "load", side_effect=_NeedsTheJudge).start()
    if hardware.device == "cuda":
        capability = tuple(map(int, hardware.arch.split(".")))
        mock.patch.object(torch.cuda, "is_available", return_value=True).start()
        mock.patch.object(torch.cuda, "get_device_capability", return_value=capability).start()
        mock.patch.object(torch.cuda, "_lazy_init", side_effect=_NeedsTheJudge).start()
