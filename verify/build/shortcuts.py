"""Ways around the minute that PyTorch's headers cost a classic extension."""

import re
from pathlib import Path

from .extension import Extension

_PLAIN_FLAG = re.compile(r"-O[0-3]|-Ofast|-std=c\+\+\d\d|-fopenmp|-ffast-math|-funroll-loops|-march=native|-fPIC")
# Tensors, their operators and pybind, but not the C++ front end, whose templates cost every file seconds even when
# precompiled. A source that needs more fails to compile, and gets the stock build.
PRECOMPILED_HEADER = "".join(
    f"#include <torch/{name}>\n" for name in ("types.h", "csrc/Exceptions.h", "csrc/utils/pybind.h")
)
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


def precompilable_flags(extension: Extension) -> list[str] | None:
    """The flags to precompile <torch/extension.h> with; None unless all are too plain to poison a shared header."""
    flags = [flag.strip() for flag in extension.extra_cflags if flag.strip()]
    plain = all(_PLAIN_FLAG.fullmatch(flag) for flag in flags)
    return flags if plain and not extension.no_implicit_headers else None


def write_slim_headers(extension: Extension, torch_headers: Path, folder: Path) -> bool:
    """Shadow <torch/extension.h> for nvcc with the tensor class and the operators that the source names.

    False where that cannot work or would change the meaning: `torch::tensor` picks other dtypes than `at::tensor`.
    """
    source = "\n".join(extension.cuda_sources)
    named = set(re.findall(r"\b(?:torch|at)::(\w+)", source))
    if not source or extension.header_free or "tensor" in named or re.search(r"PYBIND11|py::|TORCH_LIBRARY", source):
        return False
    operators = [f"ATen/ops/{name}.h" for name in sorted(named) if (torch_headers / f"ATen/ops/{name}.h").exists()]
    includes = ["ATen/core/Tensor.h", "ATen/TensorOperators.h", "ATen/Dispatch.h", "ATen/DeviceGuard.h", *operators]
    header = [
        "#pragma once",
        *(f"#include <{name}>" for name in includes),
        "namespace torch {",
        "using namespace at;",
        "using Dtype = at::ScalarType;",
        *(f"constexpr auto {alias} = at::k{name};" for alias, name in _DTYPES.items()),
        "}",
    ]
    (folder / "torch").mkdir(parents=True)
    (folder / "torch/types.h").write_text("\n".join(header) + "\n")
    (folder / "torch/extension.h").write_text("#include <torch/types.h>\n")
    return True
