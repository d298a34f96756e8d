"""Runs the compilers, in a sandbox that sees no GPU."""

import json
import os
import re
import subprocess
import sysconfig
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch.utils import cpp_extension

from ..process.supervisor import Context
from .blame import Route, is_own_error
from .extension import Extension
from .intercept import aim_at, is_build_failure, stock_load_inline
from .shortcuts import PRECOMPILED_HEADER, operator_includes, shadow_headers, write_slim_headers
from .split import Split, split

_NAMELESS = "-UTORCH_EXTENSION_NAME"
_NO_COLLECTING = "--param=ggc-min-heapsize=1500000"  # GCC would spend a sixth of its time collecting garbage.
_FEW_ERRORS = "-fmax-errors=20"  # An error in a header can lead to megabytes of others, which take minutes.
_LOG_BYTES = 1 << 20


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
    arguments["extra_cuda_cflags"] = cuda_flags
    built = False
    for route, build in _shortcuts(extension, arguments, context.scratch, precompiled) if shortcuts else ():
        if (built := build()) or is_own_error(_printed(), extension, route, _include_folders()):
            break
        os.ftruncate(1, 0)  # These errors may be the shortcut's.
    else:
        built = _build(arguments, context.scratch)
    context.channel.send_bytes((context.scratch / f"{extension.name}.so").read_bytes() if built else b"")


def precompile_header(context: Context) -> None:
    """Let the stock build compile its own first line as a header, so that every flag matches. Linking then fails."""
    os.nice(5)
    flags, with_cuda, hardware = context.channel.recv()
    aim_at(hardware)
    shadow_headers(context.scratch, PRECOMPILED_HEADER)
    as_header = [*flags, _NAMELESS, _NO_COLLECTING, f"-I{context.scratch}", "-x c++-header"]
    _build({"name": "header", "cpp_sources": [], "extra_cflags": as_header, "with_cuda": with_cuda}, context.scratch)
    context.channel.send_bytes(b"")


def _shortcuts(
    extension: Extension, arguments: dict[str, Any], folder: Path, header: Path | None
) -> Iterator[tuple[Route, Callable[[], bool]]]:
    """The quickest first."""
    torch_headers = Path(torch.__file__).parent / "include"
    for_main, for_host = (
        operator_includes(one, torch_headers) for one in (extension.cpp_sources, extension.cuda_sources)
    )
    if for_main is None:
        header = None
    if header is not None:
        # A precompiled header is passed over unless the command line's macros are the same as when it was made.
        arguments = arguments | {
            "extra_cflags": [*extension.extra_cflags, _NAMELESS, _NO_COLLECTING, f"-I{header}"],
            "cpp_sources": [f"{for_main}#define TORCH_EXTENSION_NAME {extension.name}", *extension.cpp_sources],
        }
        halves = split("\n".join(extension.cuda_sources), extension.extra_cuda_cflags, "\n".join(extension.cpp_sources))
        if halves is not None and for_host is not None:
            yield "split", partial(_build_apart, halves, for_host, arguments, folder)
    slim = folder / "slim"
    if write_slim_headers(extension, torch_headers, slim):
        flags = [*arguments["extra_cuda_cflags"], f"-I{slim}"]
        yield "slim", partial(_build, arguments | {"extra_cuda_cflags": flags}, folder)
    elif header is not None:
        yield "precompiled", partial(_build, arguments, folder)


def _printed() -> str:
    return os.pread(1, _LOG_BYTES, 0).decode(errors="replace")


def _include_folders() -> list[str]:
    cuda = [f"{cpp_extension.CUDA_HOME}/include"] if cpp_extension.CUDA_HOME else []
    return [*cpp_extension.include_paths(), *cuda, sysconfig.get_path("include"), "/usr/include"]


def _build_apart(halves: Split, operators: str, arguments: dict[str, Any], folder: Path) -> bool:
    """The host half is compiled as one file with the bindings, so that PyTorch's templates are instantiated once."""
    (folder / "host.cpp").write_text(f'#include <torch/extension.h>\n#include "main.cpp"\n{operators}{halves.host}')
    arguments = arguments | {"no_implicit_headers": True, "cuda_sources": [halves.device]}
    if not _build(arguments, folder, "host.cpp"):
        return False
    if (complete := halves.instantiating(_undefined(folder / "host.o"))) != halves.device:
        flags = [*arguments["extra_cuda_cflags"], "-static-global-template-stub=false"]
        if not _build(arguments | {"cuda_sources": [complete], "extra_cuda_cflags": flags}, folder, "host.cpp"):
            return False
    missing = "\n".join(_undefined(folder / f"{arguments['name']}.so"))
    return not any(re.search(rf"^(void )?{name}\b", missing, re.M) for name in halves.kernels)


def _undefined(binary: Path) -> list[str]:
    command = ["nm", "--undefined-only", "--demangle", "--format=posix", str(binary)]
    listed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return [line.rstrip().rpartition(" ")[0] for line in listed.splitlines()]


def _build(arguments: dict[str, Any], folder: Path, main_file: str = "main.cpp") -> bool:
    """PyTorch's own build, which is told neither to load the library nor to link what is not there."""
    stock_flags, stock_compile = cpp_extension._prepare_ldflags, cpp_extension._jit_compile

    def compile_all(name: str, sources: list[str], *args: Any, **kwargs: Any) -> Any:
        return stock_compile(name, [str(folder / main_file), *sources[1:]], *args, **kwargs)

    def link_flags(*args: Any, **kwargs: Any) -> list[str]:
        # A CPU-only PyTorch lacks these, and can still check a header-free CUDA kernel.
        absent = () if torch.version.cuda else ("-lc10_cuda", "-ltorch_cuda")
        return [flag for flag in stock_flags(*args, **kwargs) if flag not in absent]

    cpp_extension.JIT_EXTENSION_VERSIONER.entries.clear()
    arguments = json.loads(json.dumps(arguments))  # The stock build changes the lists that it is given.
    arguments["extra_cflags"].append(_FEW_ERRORS)
    with mock.patch.multiple(
        cpp_extension, _import_module_from_library=mock.DEFAULT, _prepare_ldflags=link_flags, _jit_compile=compile_all
    ):
        try:
            stock_load_inline(**arguments, build_directory=str(folder), verbose=True)
        except Exception as error:
            if not is_build_failure(error):
                print(f"error: {error}", flush=True)
            return False
    return True
