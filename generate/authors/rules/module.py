"""Write the candidate's Python file: the kernels' source, its loader, and a `ModelNew` that runs the plan."""

import re
import textwrap

from ....schemas import content_id
from . import cpu, cuda
from .body import parameters
from .formulas import MAX_STATE_BYTES
from .graph import Buffer, Call, Plan
from .schedule import Kernel, Tuning, schedule
from .sizes import greatest

WORTH_FREEING = 2**24
"""Elements. Larger intermediate results are deleted after their last use."""

# Small models are bound by the host's time, so these do as little as they can on the usual path.
HELPERS = {
    "expect": """def expect(found, wanted):
    if found != wanted:
        raise ValueError(f"these kernels were written for {wanted}, not for {found}")""",
    "expect_tensor": """def expect_tensor(t, shape, dtype):
    if t.shape != shape or t.dtype is not dtype or not t.is_DEVICE:
        found = f"{t.dtype} {tuple(t.shape)} on {t.device}"
        raise ValueError(f"these kernels were written for {dtype} {shape} on DEVICE, not for {found}")""",
    "as_dense": """def as_dense(t, dtype):
    # The kernels take aligned tensors without gaps; others are copied first.
    if t.is_contiguous() and t.dtype is dtype and not t.data_ptr() % 16:
        return t
    return t.to(dtype, copy=True, memory_format=torch.contiguous_format)""",
    "with_strides": """def with_strides(t, dtype, strides):
    # The kernels take this tensor aligned and with these strides; otherwise it is copied first.
    fits = t.stride() == strides or all(n == 1 or a == b for n, a, b in zip(t.shape, t.stride(), strides))
    if fits and t.dtype is dtype and not t.data_ptr() % 16:
        return t
    return torch.empty_strided(t.shape, strides, dtype=dtype, device=t.device).copy_(t)""",
    "check_launch": """def check_launch(error):
    if error:
        raise RuntimeError(f"launching a kernel failed with CUDA error {error}")""",
}


def write_module(plan: Plan, tuning: Tuning) -> str:
    backend = cuda if plan.device == "cuda" else cpu
    items = schedule(plan, tuning, backend.splits)
    last_use = {buffer: number for number, item in enumerate(items) for buffer in item.inputs}
    written: dict[str, tuple[str, str]] = {}
    signatures: dict[str, str] = {}
    ready: set[Buffer] = set()
    lines = [f"stream = torch._C._cuda_getCurrentRawStream({plan.device_source}.index)"] * (plan.device == "cuda")
    for number, item in enumerate(items):
        if isinstance(item, Call):
            names = ", ".join(buffer.name for buffer in item.outputs) + "," * (item.unpack and len(item.outputs) == 1)
            lines.append(f"{names} = {item.text}" if names else item.text)
        else:
            text = backend.write_kernel(item, tuning)
            name, _ = written.setdefault(_without_names(text, item), (item.name, text))
            signatures[name] = f"lib.run_{name}.argtypes = {_argument_types(item, plan)}"
            lines += [_prepare(buffer) for buffer in item.inputs if buffer not in ready]
            lines += _launch(item, name, plan)
            ready.update(item.inputs, item.outputs)
        dead = [each.name for each in dict.fromkeys(item.inputs) if last_use[each] == number and _is_large(each)]
        lines += [f"del {', '.join(dead)}"] if dead and number < len(items) - 2 else []

    source = backend.source([text for _, text in written.values()], tuning)
    if plan.device == "cuda":
        arguments = ['cpp_sources=""', "cuda_sources=SOURCE", 'extra_cuda_cflags=["-O3"]']
    else:
        arguments = ["cpp_sources=SOURCE", f"extra_cflags={cpu.flags(tuning)}".replace("'", '"')]
        arguments += ['extra_ldflags=["-fopenmp"]'] if tuning.threads else []
    arguments = [f'name="fused_{content_id(source, arguments)}"', *arguments]
    arguments += ["no_implicit_headers=True", "is_python_module=False"]
    loader = "".join(f"        {argument},\n" for argument in arguments)
    future = [line for line in plan.imports if "__future__" in line]
    imports = [*future, "import ctypes", "", "import torch", *plan.imports]
    imports.append("from torch.utils.cpp_extension import load_inline")
    forward = textwrap.indent("\n".join([*plan.opening, *(f"    {line}" for line in lines)]), "    ")
    model = plan.definitions.replace(":\n\n    def ", ":\n    def ") + "\n\n" + forward
    helpers = [text.replace("DEVICE", plan.device) for name, text in HELPERS.items() if f"{name}(" in model]
    return "\n".join(
        [
            *dict.fromkeys(imports),
            f'\nSOURCE = r"""\n{source}\n"""',
            f"lib = ctypes.CDLL(\n    load_inline(\n{loader}    )\n)",
            *signatures.values(),
            *(f"\n\n{text}" for text in (*helpers, model + "\n")),
        ]
    )


def _argument_types(kernel: Kernel, plan: Plan) -> str:
    kinds = [("c_void_p", int(plan.device == "cuda")), ("c_int64", len(kernel.symbols))]
    kinds.append(("c_void_p", len(parameters(kernel))))
    return " + ".join(f"[ctypes.{kind}]" + f" * {count}" * (count > 1) for kind, count in kinds if count)


def _prepare(buffer: Buffer) -> str:
    """For a tensor that no kernel of ours wrote."""
    if buffer.order:
        return f"{buffer.name} = with_strides({buffer.python}, torch.{buffer.dtype}, {buffer.strides})"
    return f"{buffer.name} = as_dense({buffer.python}, torch.{buffer.dtype})"


def _allocate(buffer: Buffer, kernel: Kernel, device: str) -> str:
    for other in kernel.inputs:
        if (other.shape, other.dtype, other.order) == (buffer.shape, buffer.dtype, buffer.order):
            return f"{buffer.name} = torch.empty_like({other.name})"  # which parses the fewest arguments
    function = f"empty_strided({buffer.shape}, {buffer.strides}" if buffer.order else f"empty({buffer.shape}"
    return f"{buffer.name} = torch.{function}, dtype=torch.{buffer.dtype}, device={device})"


def _launch(kernel: Kernel, name: str, plan: Plan) -> list[str]:
    lines = [_allocate(buffer, kernel, plan.device_source) for buffer in kernel.outputs]
    pointers = list(parameters(kernel))
    for parts in pointers[len(kernel.inputs) + len(kernel.outputs) :]:
        size = kernel.rows * kernel.splits * MAX_STATE_BYTES
        lines.append(f"{parts} = torch.empty({size!r}, dtype=torch.uint8, device={plan.device_source})")
    arguments = [symbol.name for symbol in kernel.symbols] + [f"{each}.data_ptr()" for each in pointers]
    head, tail = f"lib.run_{name}(", ")"
    if plan.device == "cuda":
        head, tail, arguments = f"check_launch({head}", "))", ["stream", *arguments]
    inside = textwrap.wrap(", ".join(arguments), 100, break_long_words=False)
    fits = len(inside) == 1 and len(head + inside[0]) <= 108
    return lines + ([head + inside[0] + tail] if fits else [head, *(f"    {line}" for line in inside), tail])


def _without_names(text: str, kernel: Kernel) -> str:
    """A network's repeated layers differ only in their buffers' names, and so share one kernel."""
    names = list(dict.fromkeys(buffer.name for buffer in (*kernel.inputs, *kernel.outputs, *kernel.results)))
    either = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return "".join(re.sub(f"({either})(?![0-9])", lambda match: f"@{names.index(match[1])}", text).split())


def _is_large(buffer: Buffer) -> bool:
    return buffer.source is None and greatest(buffer.count) >= WORTH_FREEING
