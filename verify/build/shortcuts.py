"""Ways around the minute that PyTorch's headers cost a classic extension."""

import re
from collections.abc import Sequence
from pathlib import Path

from .extension import Extension

_PLAIN_FLAG = re.compile(r"-O[0-3]|-Ofast|-std=c\+\+\d\d|-fopenmp|-ffast-math|-funroll-loops|-march=native|-fPIC")
_DTYPES = {
    "kUInt8": "Byte",
    "kInt8": "Char",
    "kInt16": "Short",
    "kInt32": "Int",
    "kInt64": "Long",
    "kFloat16": "Half",
    "kFloat32": "Float",
    "kFloat64": "Double",
    "kF16": "Half",
    "kF32": "Float",
    "kF64": "Double",
    "kI32": "Int",
    "kI64": "Long",
}


_TENSOR_CLASS = "".join(
    [
        *(f"#include <ATen/{name}.h>\n" for name in ("core/Tensor", "TensorOperators", "Dispatch", "DeviceGuard")),
        "namespace torch {\nusing namespace at;\nusing Dtype = at::ScalarType;\n",
        *(f"constexpr auto {alias} = at::k{name};\n" for alias, name in _DTYPES.items()),
        "}\n",
    ]
)
# GCC instantiates a header's templates again for each file, even when it is precompiled, so it holds the least that
# bindings need. Operators are included by name. A source that needs more fails to compile, and gets the stock build.
PRECOMPILED_HEADER = f"""#ifndef KERNELGROVE_HEADER
#define KERNELGROVE_HEADER
{_TENSOR_CLASS}#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>
#endif
"""
_BESIDE_THE_OPERATORS = {"parallel_for": "ATen/Parallel.h", "get_num_threads": "ATen/Parallel.h"}


def precompilable_flags(extension: Extension) -> list[str] | None:
    """The flags to precompile headers with; None unless all are too plain to poison a shared header."""
    flags = [flag.strip() for flag in extension.extra_cflags if flag.strip()]
    plain = all(_PLAIN_FLAG.fullmatch(flag) for flag in flags)
    return flags if plain and not extension.no_implicit_headers else None


def shadow_headers(folder: Path, text: str) -> None:
    """With `folder` first on the include path, PyTorch's two main headers hold only this."""
    (folder / "torch").mkdir(parents=True, exist_ok=True)
    (folder / "torch/extension.h").write_text(text)
    (folder / "torch/types.h").write_text("#include <torch/extension.h>\n")


def operator_includes(sources: Sequence[str], torch_headers: Path) -> str | None:
    """For what the sources name. None where that would change the meaning: `torch::tensor` is not `at::tensor`."""
    source = "\n".join(sources)
    named = sorted(set(re.findall(r"\b(?:torch|at)::(\w+)", source)))
    if "tensor" in named or "requires_grad" in source:
        return None
    headers = (_BESIDE_THE_OPERATORS.get(name, f"ATen/ops/{name}.h") for name in named)
    return "".join(f"#include <{header}>\n" for header in headers if (torch_headers / header).exists())


def write_slim_headers(extension: Extension, torch_headers: Path, folder: Path) -> bool:
    """Shadow <torch/extension.h> for nvcc with the tensor class and the operators that the source names."""
    source, operators = "\n".join(extension.cuda_sources), operator_includes(extension.cuda_sources, torch_headers)
    if not source or extension.header_free or operators is None or re.search(r"PYBIND11|py::|TORCH_LIBRARY", source):
        return False
    shadow_headers(folder, f"#pragma once\n{_TENSOR_CLASS}{operators}")
    return True
