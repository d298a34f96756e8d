"""The short translation of a purely elementwise problem: one loop of any length, with a line for each step.

It reads like the problem's `forward`, which makes it a good training row. Ideas start from the general form.
"""

import re
import textwrap
from collections.abc import Iterable

from .body import literal
from .formulas import COMPARISONS, INFIX
from .graph import Call, Expr, Load, Map, Op, Plan, Unsupported, loads, nodes

LONGEST_LINE = 110
SHAPE_FREE = re.compile(
    "abs|add|clamp(_min|_max)?|cos|div|elu|erf|exp|expm1|gelu|hard(sigmoid|swish|tanh)|leaky_relu|log|log1p|"
    "log_sigmoid|maximum|minimum|mish|mul|neg|pow|reciprocal|relu|rsqrt|rsub|sigmoid|sign|silu|sin|softplus|sqrt|sub|"
    "tanh|where|eq|ne|[lg][te]"
)
READS_A_SHAPE = re.compile(r"\.(shape|size|numel|nelement|nbytes|dim|ndim|ndimension|stride)\b|\b(len|getattr)\(")

# Each as one expression, so that the file needs no helper. They pass NaN on as PyTorch does.
FORMULAS = {
    **{name: f"{{0}} {sign} {{1}}" for name, sign in INFIX.items()},
    **{name: f"float({{0}} {sign} {{1}})" for name, sign in COMPARISONS.items()},
    "neg": "-{0}",
    "square": "{0} * {0}",
    "cube": "{0} * {0} * {0}",
    "sign": "float(({0} > 0) - ({0} < 0))",
    "reciprocal": "1 / {0}",
    "inverse_root": "1 / sqrtf({0})",
    "where": "{0} ? {1} : {2}",
    "maximum": "{0} > {1} || isnan({0}) ? {0} : {1}",
    "minimum": "{0} < {1} || isnan({0}) ? {0} : {1}",
    "clamp": "{0} < {1} ? {1} : {0} > {2} ? {2} : {0}",
    "relu": "{0} < 0 ? 0 : {0}",
    "leaky_relu": "{0} > 0 ? {0} : {0} * {1}",
    "elu": "{0} > 0 ? {0} : {1} * expm1f({0} * {2})",
    "sigmoid": "1 / (1 + expf(-{0}))",
    "log_sigmoid": "fminf({0}, 0) - log1pf(expf(-fabsf({0})))",
    "silu": "{0} / (1 + expf(-{0}))",
    "hardsigmoid": "{0} < -3 ? 0 : {0} > 3 ? 1 : ({0} + 3) / 6",
    "hardswish": "{0} * fminf(fmaxf({0} + 3, 0), 6) / 6",
    "gelu": "0.5f * {0} * (1 + erff({0} * 0.70710678f))",
    "gelu_tanh": "{0} / (1 + expf(-1.59576912f * ({0} + 0.044715f * {0} * {0} * {0})))",
    "softplus": "{0} * {1} > {2} ? {0} : log1pf(expf({0} * {1})) / {1}",
    "mish": "{0} * tanhf(log1pf(expf({0})))",
}

KERNELS = {
    "cpu": """#include <math.h>

extern "C" void run(long n, float* out, {parameters}) {{
    for (long i = 0; i < n; ++i) {{
{body}
    }}
}}""",
    "cuda": """#include <cuda_runtime.h>
#include <math.h>

constexpr int BLOCK = 256;

__global__ void elementwise(long n, float* out, {parameters}) {{
    const long i = blockIdx.x * long(BLOCK) + threadIdx.x;
    if (i < n) {{
{body}
    }}
}}

extern "C" int run(cudaStream_t stream, long n, float* out, {parameters}) {{
    elementwise<<<n / BLOCK + 1, BLOCK, 0, stream>>>(n, out, {pointers});
    return cudaGetLastError();
}}""",
}
SOURCES = {"cpu": 'SOURCE, extra_cflags=["-O2"]', "cuda": '"", cuda_sources=SOURCE'}
CALLS = {
    "cpu": "lib.run({arguments})",
    "cuda": """stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        if error := lib.run(stream, {arguments}):
            raise RuntimeError(f"CUDA error {{error}}")""",
}
ARGUMENTS = "ctypes.c_long(out.numel()), *(ctypes.c_void_p(t.data_ptr()) for t in [out, *inputs])"
MODULE = '''{imports}

SOURCE = r"""
{source}
"""
lib = ctypes.CDLL(load_inline("elementwise", {sources}, no_implicit_headers=True, is_python_module=False))


def expect(found, wanted):
    if found != wanted:
        raise ValueError(f"written for {{wanted}}, not {{found}}")


{definitions}

    def forward(self, {names}):
        inputs = [t.contiguous() for t in [{names}]]
        out = torch.empty_like(inputs[0])
        for t in inputs:
            expect([t.shape, t.dtype, t.device.type], [out.shape, torch.float32, "{device}"])
        {call}
        return out
'''


def ignores_shapes(operators: Iterable[str], code: str) -> bool:
    """Whether a trace at any other shape would be the same. A sum over an axis of size 1 only looks elementwise."""
    return all(map(SHAPE_FREE.fullmatch, operators)) and not READS_A_SHAPE.search(code)


def write_elementwise(plan: Plan) -> str | None:
    """None unless `forward` takes float32 tensors of one shape, and computes one more from them and no weight."""
    match plan.steps:
        case (Map(output, expr, None), Call(text)) if plan.ignores_shapes and text == f"return {output.name}":
            names = re.findall(r"\w+", plan.opening[0])[3:]
        case _:
            return None
    inputs = {load.buffer.source: load.buffer for load in loads(expr) if load.buffer}
    if set(names) != set(inputs) or {"lib", "ctypes"} & set(names) or output.dtype != "float32":
        return None
    if any((buffer.shape, buffer.dtype) != (output.shape, "float32") for buffer in inputs.values()):
        return None
    try:
        body = _statements(expr, inputs[names[0]].load)
    except Unsupported:
        return None
    pointers = [inputs[name].name for name in names]
    source = KERNELS[plan.device].format(
        parameters=", ".join(f"const float* {pointer}" for pointer in pointers),
        pointers=", ".join(pointers),
        body=textwrap.indent("\n".join(body), " " * 8),
    )
    future = [line for line in plan.imports if "__future__" in line]
    imports = [*future, "import ctypes", "", "import torch", *plan.imports]
    return MODULE.format(
        imports="\n".join(dict.fromkeys([*imports, "from torch.utils.cpp_extension import load_inline"])),
        source=source,
        sources=SOURCES[plan.device],
        definitions=plan.definitions.replace(":\n\n    def ", ":\n    def "),
        names=", ".join(names),
        device=plan.device,
        call=CALLS[plan.device].format(arguments=ARGUMENTS),
    ).replace(":\n    pass\n\n    def forward", ":\n    def forward")


def _statements(result: Expr, first: Load) -> list[str]:
    """`v` starts as the first input. It takes each value through which alone that input reaches the result."""

    def bypasses(expr: Expr, step: Expr) -> bool:
        return expr != step and (expr == first or (isinstance(expr, Op) and any(bypasses(e, step) for e in expr.args)))

    steps = [step for step in dict.fromkeys(nodes(result)) if not bypasses(result, step)]
    lines, v = [], None
    for step in reversed(steps):
        lines.append(f"{'v' if v else 'float v'} = {_spell(step, v)};")
        v = step
    return [*lines, "out[i] = v;"]


def _spell(expr: Expr, v: Expr | None) -> str:
    if expr == v:
        return "v"
    if isinstance(expr, Load) and expr.buffer:
        return f"{expr.buffer.name}[i]"
    if isinstance(expr, float):
        return literal(expr)
    if not isinstance(expr, Op) or (expr.name == "clamp" and not _are_ordered(*expr.args[1:])):
        raise Unsupported
    arguments = [_spell(argument, v) for argument in expr.args]
    if expr.name in FORMULAS:
        arguments = [f"({each})" if _needs_brackets(each) else each for each in arguments]
        text = re.sub(r" [*/] 1\.0f\b|(?<=: )1\.0f \* ", "", FORMULAS[expr.name].format(*arguments))
        text = text.replace("--", "- -")
    else:  # One of math.h.
        text = f"{expr.name}({', '.join(arguments)})"
    if len(text) > LONGEST_LINE:
        raise Unsupported
    return text


def _are_ordered(low: Expr, high: Expr) -> bool:
    return isinstance(low, float) and isinstance(high, float) and low <= high


def _needs_brackets(text: str) -> bool:
    """Whether it has an operator outside all brackets."""
    return any(char == " " and text.count("(", 0, at) == text.count(")", 0, at) for at, char in enumerate(text))
