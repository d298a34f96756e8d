"""One call of `load_inline`, as data that can be built elsewhere."""

from typing import Literal

from ...schemas import Frozen, Hardware, content_id, sources_id
from ..toolchain import cpu_features, toolchain_id

Variant = Literal["quick", "stock", "skewed"]
"""With shortcuts; exactly as PyTorch builds it; or with its warps out of step, to show a race."""


class Extension(Frozen):
    """The arguments of `load_inline` that shape the library."""

    name: str
    cpp_sources: list[str]
    cuda_sources: list[str] = []
    functions: str | list[str] | dict[str, str] | None = None
    extra_cflags: list[str] = []
    extra_cuda_cflags: list[str] = []
    extra_ldflags: list[str] = []
    extra_include_paths: list[str] = []
    with_cuda: bool | None = None
    is_python_module: bool = True
    with_pytorch_error_handling: bool = True
    no_implicit_headers: bool = False
    arch_list: str = ""
    """TORCH_CUDA_ARCH_LIST at the time of the call."""

    @property
    def id(self) -> str:
        return content_id(self.model_dump())

    @property
    def sources_id(self) -> str:
        return sources_id(self.cpp_sources, self.cuda_sources)

    @property
    def header_free(self) -> bool:
        """It needs neither PyTorch's headers nor Python's."""
        text = "".join(self.cpp_sources + self.cuda_sources)
        includes = (f"{quote}{folder}/" for quote in '<"' for folder in ("torch", "ATen", "c10", "pybind11"))
        return self.no_implicit_headers and not self.is_python_module and not any(i in text for i in includes)

    def key(self, hardware: Hardware) -> str:
        """Equal wherever the built library would be."""
        native = any("native" in flag for flag in self.extra_cflags + self.extra_cuda_cflags)
        return content_id(self.id, toolchain_id(hardware.device), hardware.arch, cpu_features() if native else "")


class Compiled(Frozen):
    """What came of building an `Extension`: a library, or the compiler's complaint."""

    extension: Extension
    library: bytes | None = None
    error: str | None = None
    spill_bytes: dict[str, int] = {}
    """By mangled kernel name."""
    notes: tuple[str, ...] = ()


class Entry(Frozen):
    """A candidate as it goes to the referee."""

    code: str
    compiled: list[Compiled]
    variant: Variant = "quick"
    """How to build whatever is missing."""
