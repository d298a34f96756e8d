"""Write the candidate's Python file: the kernels' source, its loader, and a `ModelNew` that runs the plan."""

import re
import textwrap

from ....schemas import content_id
from . import cpu, cuda
from .body import parameters
from .formulas import MAX_STATE_BYTES
from .graph import Buffer, Call, Plan
from .schedule import Kernel, Tuning, schedule

WORTH_FREEING = 2**24
"""Elements. Larger intermediate results are deleted after their last use."""

HELPERS = '''def expect(found, wanted):
    if found != wanted:
        raise ValueError(f"these kernels were written for {{wanted}}, not for {{found}}")


def launch(kernel, *tensors):
    """The kernels take dense, aligned tensors; others are copied first."""
    tensors = [
        t if t.is_contiguous() and t.data_ptr() % 16 == 0 else t.clone(memory_format=torch.contiguous_format)
        for t in tensors
    ]
    pointers = [ctypes.c_void_p(t.data_ptr()) for t in tensors]
{call}'''
CALLS = {
    "cpu": "    kernel(*pointers)",
    "cuda": """    if error := kernel(ctypes.c_void_p(torch.cuda.current_stream().cuda_stream), *pointers):
        raise RuntimeError(f"launching a kernel failed with CUDA error {error}")""",
}


def write_module(plan: Plan, tuning: Tuning) -> str:
    backend = cuda if plan.device == "cuda" else cpu
    items = schedule(plan, tuning, backend.splits)
    last_use = {buffer: number for number, item in enumerate(items) for buffer in item.inputs}
    written: dict[str, tuple[str, str]] = {}
    lines: list[str] = []
    for number, item in enumerate(items):
        if isinstance(item, Call):
            names = ", ".join(buffer.name for buffer in item.outputs) + "," * (item.unpack and len(item.outputs) == 1)
            lines.append(f"{names} = {item.text}" if names else item.text)
        else:
            text = backend.write_kernel(item, tuning)
            name, _ = written.setdefault(_without_names(text, item), (item.name, text))
            lines += _launch(item, name, plan.device_source)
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
    return "\n".join(
        [
            *dict.fromkeys(imports),
            f'\nSOURCE = r"""\n{source}\n"""',
            f"lib = ctypes.CDLL(\n    load_inline(\n{loader}    )\n)\n\n",
            HELPERS.format(call=CALLS[plan.device]) + "\n\n",
            plan.definitions.replace(":\n\n    def ", ":\n    def ") + "\n",
            forward + "\n",
        ]
    )


def _launch(kernel: Kernel, name: str, device: str) -> list[str]:
    lines = [f"{b.name} = torch.empty({b.shape}, dtype=torch.{b.dtype}, device={device})" for b in kernel.outputs]
    arguments = [buffer.python for buffer in (*kernel.inputs, *kernel.outputs)]
    for parts in list(parameters(kernel))[len(arguments) :]:
        size = kernel.rows * kernel.splits * MAX_STATE_BYTES
        lines.append(f"{parts} = torch.empty({size}, dtype=torch.uint8, device={device})")
        arguments.append(parts)
    inside = textwrap.wrap(", ".join([f"lib.run_{name}", *arguments]), 100, break_long_words=False)
    call = [f"launch({inside[0]})"] if len(inside) == 1 else ["launch(", *(f"    {line}" for line in inside), ")"]
    return lines + call


def _without_names(text: str, kernel: Kernel) -> str:
    """A network's repeated layers differ only in their buffers' names, and so share one kernel."""
    names = list(dict.fromkeys(buffer.name for buffer in (*kernel.inputs, *kernel.outputs, *kernel.results)))
    either = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return "".join(re.sub(f"({either})(?![0-9])", lambda match: f"@{names.index(match[1])}", text).split())


def _is_large(buffer: Buffer) -> bool:
    return buffer.source is None and buffer.count >= WORTH_FREEING
