"""Splits a classic CUDA source in two, so that nvcc, which cannot use a precompiled header, never reads PyTorch's.

The kernels go to nvcc. The host code goes to the C++ compiler, with each launch spelt out as nvcc itself would spell
it. Whatever this gets wrong fails to compile or to load, and the source is then built whole.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

_LITERAL = r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
_COMMENT_OR_LITERAL = re.compile(rf"//(?:\\\n|[^\n])*|/\*.*?\*/|{_LITERAL}", re.S)
_LEXEME = re.compile(rf"{_LITERAL}|^[ \t]*#(?:\\\n|[^\n])*|[{{}}();]", re.S | re.M)
_TORCH = re.compile(r"\b(?:torch|at|c10|py|pybind11)\s*::|\bnamespace\s+(?:torch|at|c10)\b")
_TORCH_INCLUDE = re.compile(r'#\s*include\s*[<"](?:torch|ATen|c10|pybind11)/')
_MAIN_INCLUDE = re.compile(r'#\s*include\s*[<"]torch/(?:extension|types)\.h')
_COMES_ANYWAY = re.compile(
    r"#\s*include\s*<(?:torch/extension\.h|cuda\.h|cuda_runtime\.h|vector|cstdint|cmath|optional)>"
)
_DEVICE_INCLUDE = re.compile(r'#\s*include\s*[<"](?:mma|cooperative_groups|cub/|cuda_pipeline|device_launch_par)')
_UNSPLITTABLE = re.compile(r'__CUDACC|__NVCC|__CUDA_ARCH__|PYBIND11_MODULE|TORCH_LIBRARY|\bR"|\bnamespace\s*\w*\s*\{')
_PLAIN_FLAG = re.compile(
    r"-O[0-3]|--?use_fast_math|-lineinfo|-arch=\w+|-gencode=[\w=,]+|--expt-[\w-]+|-Xptxas(=-v)?|-v|"
)
_LAUNCH = re.compile(r"(\w+\s*(?:<[^;{}()]*?>)?)\s*<<<(.*?)>>>", re.S)
_BOUNDS = re.compile(r"__launch_bounds__\s*\((?:[^()]|\([^()]*\))*\)")

# Only what <torch/extension.h> brings too, or a source that lacks an include would build here and not elsewhere.
_DEVICE_PRELUDE = "".join(
    f"#include <{name}>\n" for name in ("cmath", "cstdint", "cstdio", "limits", "cuda.h", "cuda_runtime.h")
)
_HALVES = "#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n"
_MIXED = [("int", "unsigned"), ("long", "unsigned long"), ("long long", "unsigned long long"), ("float", "double")]
_HOST_PRELUDE = (
    "#include <math.h>\n#include <cuda.h>\n#include <cuda_runtime.h>\n"
    + "".join(f"#define __CUDA_NO_{name}__\n" for name in ("HALF_OPERATORS", "HALF_CONVERSIONS", "HALF2_OPERATORS"))
    + "#define __CUDA_NO_BFLOAT16_CONVERSIONS__\n"
    + 'extern "C" unsigned __cudaPushCallConfiguration(dim3, dim3, size_t = 0, struct CUstream_st* = 0);\n'
    # The overloads that nvcc offers to host code.
    + "".join(
        f"static inline auto {name}({a} a, {b} b) {{ decltype(a + b) x = a, y = b; return x {sign} y ? x : y; }}\n"
        for name, sign in (("min", "<"), ("max", ">"))
        for pair in _MIXED
        for a in pair
        for b in pair
    )
)


@dataclass(frozen=True)
class Split:
    device: str
    host: str
    """Without PyTorch's main headers, which the caller puts in front."""
    kernels: frozenset[str]

    def instantiating(self, undefined: Iterable[str]) -> str:
        """The device half, with the template kernels that the host half turned out to call, given demangled."""
        wanted = [name for name in undefined if (m := re.match(r"void (\w+)<", name)) and m[1] in self.kernels]
        return self.device + "".join(f"\ntemplate __global__ {name};" for name in wanted)


def split(source: str, cuda_flags: Iterable[str], cpp_source: str = "") -> Split | None:
    """The host half is to follow `cpp_source` in one file."""
    plain = all(_PLAIN_FLAG.fullmatch(flag.strip()) for flag in cuda_flags)
    if not plain or "<torch/extension.h>" not in source or _UNSPLITTABLE.search(source):
        return None
    if _may_lean_on(cpp_source, source):
        return None
    halves = _HALVES if re.search(r"half|bfloat16", source) else ""
    device, host, launchers, kernels = [_DEVICE_PRELUDE, halves], [_HOST_PRELUDE, halves], [], set()
    for item in top_level_items(source):
        head = item.partition("{")[0]
        if item.startswith("#"):
            device += [] if _TORCH_INCLUDE.match(item) else [item]
            host += [] if _DEVICE_INCLUDE.match(item) or _MAIN_INCLUDE.match(item) else [item]
        elif "__global__" in head:
            device.append(item)
            declaration = _BOUNDS.sub("", head).rstrip("; \n")
            host.append(f"{declaration};")
            kernels.update(re.findall(r"__global__[^(]*?(\w+)\s*\(", declaration))
        elif "__host__" not in head and re.search(
            r"__device__|__constant__|__shared__|\bnvcuda\b|\bcooperative_", head
        ):
            device.append(item)
        elif not _TORCH.search(item) and _belongs_to_both(head):
            device.append(item)
            host.append(_without_device_methods(item))
        else:
            launchers.append(_LAUNCH.sub("", item))
            host.append(item)
    # nvcc refuses a kernel call without a configuration; here it would compile.
    if not kernels or re.search(rf"\b(?:{'|'.join(kernels)})\s*[(<]", "".join(launchers)):
        return None
    spelt_out = _LAUNCH.sub(r"__cudaPushCallConfiguration(\2) ? (void)0 : \1", "\n".join(host))
    return Split("\n".join(device), spelt_out, frozenset(kernels))


def top_level_items(source: str) -> Iterator[str]:
    """Each directive, declaration and function, without comments."""
    source = _COMMENT_OR_LITERAL.sub(lambda lexeme: " " if lexeme[0].startswith("/") else lexeme[0], source)
    start = depth = 0
    for lexeme in _LEXEME.finditer(source):
        text = lexeme[0].strip()
        depth += (text in ("{", "(")) - (text in ("}", ")"))
        if depth:
            continue
        item = source[start : lexeme.end()].strip()
        ends_function = text == "}" and re.search(r"\)\s*(?:const|noexcept)?\s*$", item.partition("{")[0])
        if text == ";" or ends_function or (text.startswith("#") and item == text):
            yield item
            start = lexeme.end()
    if rest := source[start:].strip():
        yield rest


def _may_lean_on(cpp_source: str, source: str) -> bool:
    """Whether `source` might compile only thanks to what `cpp_source` declares, which it can't see in a stock build."""
    items = list(top_level_items(source))
    for declared in top_level_items(cpp_source):
        if declared.startswith("#"):
            if declared not in items and not _COMES_ANYWAY.match(declared):
                return True
        elif name := re.match(r"[^=({]*?(\w+)\s*\(", declared):
            first = next((item for item in items if re.search(rf"\b{name[1]}\b", item)), None)
            if first and not re.search(rf"\b{name[1]}\s*\(", first.partition("{")[0]):
                return True
        elif declared not in items:
            return True
    return False


def _without_device_methods(item: str) -> str:
    if "__device__" not in item.partition("{")[2]:
        return item
    opening, closing = item.index("{") + 1, item.rindex("}")
    members = [one for one in top_level_items(item[opening:closing]) if "__device__" not in one or "__host__" in one]
    return "\n".join([item[:opening], *members, item[closing:]])


def _belongs_to_both(head: str) -> bool:
    """Types, constants and inline helpers: nothing of which two copies could differ."""
    if re.match(r"(?:template\s*<.*?>\s*)?(?:struct|class|union|enum|using|typedef|static_assert)\b", head, re.S):
        return True
    is_function = "(" in head.partition("=")[0]
    return bool(re.search(r"\bconstexpr\b|__host__" if is_function else r"^(?:static\s+)?const(?:expr)?\b", head))
