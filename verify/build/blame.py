"""Tells a candidate's own compile error from one that a shortcut may have caused, which calls for a slower build.

A shortcut leaves headers out, or splits the source. So an error is the candidate's own only if it is of a kind that
neither can bring about. Only each compiler's first error counts, since later ones may follow from it.
"""

import re
import subprocess
from collections.abc import Sequence
from typing import Literal

from .extension import Extension
from .split import top_level_items

Route = Literal["split", "slim", "precompiled"]
"""What nvcc read: the kernels alone, the whole source with few headers, or just what the stock build gives it."""

_ERROR = re.compile(r"^.*(?:\berror\b[^:\n]*:|\bfatal\b|multiple definition of).*$", re.M)
_IN_THE_SOURCE = re.compile(r"(?:\S*/)?(cuda\.cu|main\.cpp|host\.cpp)(?:\(\d+\)|:\d+:\d+): error: (.*)")
_UNDECLARED = re.compile(r"""identifier "(\w+)" is undefined$|'(\w+)' was not declared in this scope""")
_WHATEVER_THE_HEADERS = re.compile(
    r"too (?:few|many) arguments in function call|argument of type .* is incompatible with parameter"
    r"|a value of type .* cannot be|expression must (?:have a constant value|have pointer-to-object|be a modifiable)"
    r"|.* has already been declared in the current scope|calling a __host__ function"
    r"""|(?:class "|'(?:const )?class )(?:at::Tensor|uint3|dim3|float[24])['"].* has no member"""
    r"|redefinition of '[^']*PyInit_"
)
_IN_A_WHOLE_SOURCE = re.compile(r"expected |redefinition of|missing closing quote|unrecognized token")
_UNKNOWN_FLAG = re.compile(r"(?:unrecognized command.line|Unknown) option '([^']+)'")
_OLD_STANDARD = re.compile(r"#error .*C\+\+\d\d")
_ON_THE_HOST = re.compile(r'calling a __device__ function\("(\w+)')
_TORCH_MACRO = re.compile(r"\b(?:AT|C10|TORCH|PYBIND11)_[A-Z]")
_TYPE = r"\b(?:int|long|unsigned|float|double|bool|auto|size_t|u?int\d+_t|scalar_t|dim3|Tensor)[\s*&]+"


def is_own_error(log: str, extension: Extension, route: Route, include_folders: Sequence[str]) -> bool:
    """`log` is ninja's, of one failed build."""
    flags = " ".join(extension.extra_cflags + extension.extra_cuda_cflags).split()
    for failed in re.split(r"^FAILED: ", re.sub("[\u2018\u2019]", "'", log), flags=re.M)[1:]:
        if not (first := _ERROR.search(failed)):
            continue
        if _OLD_STANDARD.search(first[0]) or any(flag in flags for flag in _UNKNOWN_FLAG.findall(first[0])):
            return True
        if first[0].startswith("ptxas") or (route != "split" and "multiple definition of" in first[0]):
            return True
        if not (found := _IN_THE_SOURCE.match(first[0])):
            continue
        file, message = found.groups()
        if (file, route) == ("cuda.cu", "precompiled") or _WHATEVER_THE_HEADERS.match(message):
            return True
        if named := _UNDECLARED.match(message) or _ON_THE_HOST.match(message):
            if _no_header_declares(named[named.lastindex or 0], file, extension, route, include_folders):
                return True
        elif (file == "main.cpp" or route != "split") and _IN_A_WHOLE_SOURCE.match(message):
            # A macro or type that a header would have brought can look like a slip of syntax.
            quoted = "".join(failed[first.end() :].splitlines()[:2])
            if not _TORCH_MACRO.search(quoted) and "::" not in quoted:
                return True
    return False


def _no_header_declares(name: str, file: str, extension: Extension, route: Route, folders: Sequence[str]) -> bool:
    source = "\n".join(extension.cpp_sources if file == "main.cpp" else extension.cuda_sources)
    if re.search(r"using\s+namespace\s+(?!nvcuda)", source):
        return False
    functions = [extension.functions] if isinstance(extension.functions, str) else extension.functions or ()
    if file == "main.cpp" and name in functions:
        return True
    # A split may have put its declaration into the other half.
    heads = (re.sub(r"(?<=\w)\s*\([^()]*\)\s*$", "", item.partition("{")[0]) for item in top_level_items(source))
    is_at_the_top = any(re.search(rf"\b{name}\b", head) or head.startswith(("enum", "typedef")) for head in heads)
    if is_at_the_top and route == "split":
        return False
    if not is_at_the_top and re.search(rf"{_TYPE}{name}\b", source):
        return True  # One of its own variables, out of scope.
    command = ["grep", "--recursive", "--quiet", "--word-regexp", "--fixed-strings", name, *folders]
    return subprocess.run(command, capture_output=True).returncode == 1
