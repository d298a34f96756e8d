"""C++ kernels for the CPU: the same loops as on CUDA, with OpenMP threads over rows and SIMD within a tile."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from .body import Scope, block, from_float, parameters, results_of, run_length, signature, state_of, varies_along
from .formulas import shared_definitions, with_definitions
from .graph import Reduce
from .schedule import Kernel, Tuning
from .sizes import Dim, Size, ceil_text, fixed_factor, greatest, least, typical

LONGEST_SERIAL_SUM = 8192
WORTH_A_THREAD = 16384
LARGEST_TILE = 2048
VECTOR_MATH = ("cosf", "erff", "expf", "expm1f", "log1pf", "logf", "sinf", "tanhf")

# Without branches, so that the loops around them stay SIMD. They round to the nearest even value.
HALF_DEFINITIONS = {
    "as_bits": "static inline unsigned as_bits(float x) { unsigned n; __builtin_memcpy(&n, &x, 4); return n; }",
    "as_float": "static inline float as_float(unsigned n) { float x; __builtin_memcpy(&x, &n, 4); return x; }",
    "bf16": "using bf16 = unsigned short;",
    "f16": "using f16 = unsigned short;",
    "from_bf16": "static inline float from_bf16(bf16 x) { return as_float(unsigned(x) << 16); }",
    "to_bf16": """static inline bf16 to_bf16(float x) {
    const unsigned bits = as_bits(x), rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    return x != x ? 0x7fc0 : rounded;
}""",
    "from_f16": """static inline float from_f16(f16 x) {
    const int size = x & 0x7fff;
    const unsigned normal = (size << 13) + (size >= 0x7c00 ? 224 << 23 : 112 << 23);
    const unsigned tiny = as_bits(float(size) * 0x1p-24f), is_tiny = -unsigned(size < 0x400);
    return as_float((tiny & is_tiny) | (normal & ~is_tiny) | (x & 0x8000u) << 16);
}""",
    "to_f16": """static inline f16 to_f16(float x) {
    const unsigned size = as_bits(x) & 0x7fffffff;
    const unsigned normal = (size - (112 << 23) + 0xfff + (size >> 13 & 1)) >> 13;
    const unsigned tiny = as_bits(fabsf(x) + 0.5f) - 0x3f000000, huge = size > 0x7f800000 ? 0x7e00 : 0x7c00;
    return (size < 0x38800000 ? tiny : size < 0x47800000 ? normal : huge) | (as_bits(x) >> 16 & 0x8000);
}""",
}


class Tile(NamedTuple):
    """The neighbours that one SIMD loop covers."""

    size: int = 1
    run: Dim | None = None
    """Set if the size may not divide it. The last tile of each run is then shorter, and `live` says how long."""


def source(kernels: Sequence[str], tuning: Tuning) -> str:
    code = with_definitions("\n\n".join(kernels), HALF_DEFINITIONS | shared_definitions("static inline"))
    head = ["#include <float.h>", "#include <math.h>", ""]
    if tuning.vector > 1 and (used := [name for name in VECTOR_MATH if re.search(rf"\b{name}\(", code)]):
        head += [
            "// glibc has SIMD versions of these, but declares them only under -ffast-math.",
            "#if defined(__x86_64__) && !defined(__clang__) && __GLIBC__ == 2 && __GLIBC_MINOR__ >= 35",
            *(f'extern "C" float {name}(float) noexcept __attribute__((simd("notinbranch")));' for name in used),
            "#endif",
            "",
        ]
    return "\n".join([*head, code])


def flags(tuning: Tuning) -> list[str]:
    simd = ["-O3", "-march=native", "-fno-math-errno", "-fno-trapping-math"] if tuning.vector > 1 else ["-O2"]
    return simd + (["-fopenmp"] if tuning.threads else ["-fopenmp-simd"] * (tuning.vector > 1))


def splits(reduce: Reduce, tuning: Tuning) -> int:
    """For the threads when rows are few, and so that no float sum grows too long to be exact."""
    rows, length = typical(reduce.rows), typical(reduce.length)
    for_threads = min(8 * tuning.split // rows, length // WORTH_A_THREAD) if tuning.threads else 1
    serial = greatest(reduce.length) // (1 if reduce.by_columns else tuning.vector)
    return max(1, for_threads, serial // LONGEST_SERIAL_SUM if reduce.kind == "softmax" else 1)


def write_kernel(kernel: Kernel, tuning: Tuning) -> str:
    if kernel.scan:
        lines = _scan(kernel, tuning)
    elif not kernel.passes:
        lines = [line for part in (kernel, *kernel.beside) for line in _pointwise(replace(part, beside=[]), tuning)]
    else:
        lines = _reduction(kernel, tuning) + (_finish(kernel) if kernel.splits > 1 else [])
    arguments = [f"long {symbol.name}" for symbol in kernel.symbols]
    arguments += [f"{kind} __restrict__ {name}" for name, kind in parameters(kernel).items()]
    return "\n".join(block(signature(f'extern "C" void run_{kernel.name}', arguments), lines))


def _pointwise(kernel: Kernel, tuning: Tuning) -> list[str]:
    tile = _tile(run_length((load.layout for load in kernel.accesses), kernel.rows), 16 * tuning.vector, tuning)
    scope = Scope([], "i").inner(tile.size, j_along=False)
    loop, lines = _over_tiles("i", kernel.rows, tile)
    lines += scope.hoist([store.expr for store in kernel.stores], scope.step) if scope.width > 1 else []
    return _parallel(kernel, tuning) + block(loop, lines + _simd(tile, scope.store(kernel.stores)))


def _reduction(kernel: Kernel, tuning: Tuning) -> list[str]:
    """A tile of states, one for each SIMD lane: of different rows for columns, else of one row, merged at its end."""
    columns = kernel.passes[0][0].by_columns
    if columns:
        tile = _tile(run_length((load.layout for load in kernel.accesses), kernel.rows), 16 * tuning.vector, tuning)
    else:
        run = run_length((load.along for load in kernel.accesses), kernel.length)
        tile = _tile(run, min(2 * tuning.vector, max(8, typical(kernel.length) // 8)), tuning)
    across, along = (tile, Tile()) if columns else (Tile(), tile)
    scope = Scope(kernel.results).inner(across.size, j_along=False)
    over_rows, lines = _over_tiles("row", kernel.rows, across)
    loop, position = _over_tiles("r", kernel.length, along)
    at = "[j]" * (tile.size > 1)
    if kernel.splits > 1:
        name, end, step = _counter("r", kernel.length, along)
        piece = f"({end} / {kernel.splits * step} + 1) * {step}"
        if isinstance(kernel.length, int):
            piece = str(-(-kernel.length // (kernel.splits * step)) * step)
        lines.append(f"const long end = (piece + 1) * {piece} < {end} ? (piece + 1) * {piece} : {end};")
        loop = _loop(name, f"piece * {piece}", "end", step)

    for reductions in kernel.passes:
        states = [state_of(reduce) for reduce in reductions]
        lines += [] if columns else scope.hoist([reduce.expr for reduce in reductions], varies_along)
        for kind, name in states:
            fill = [f"{kind} {name}[{tile.size}];", f"for ({kind}& each : {name}) each = {kind}::empty();"]
            lines += fill if tile.size > 1 else [f"{kind} {name} = {kind}::empty();"]
        lines += block(loop, position + _simd(tile, scope.inner(tile.size, not columns).accumulate(reductions, at)))
        for reduce, (_, name) in zip(reductions, states, strict=True):
            if along.size > 1:
                lines.append(f"for (int j = 1; j < {tile.size}; ++j) {name}[0].merge({name}[j]);")
            lines += _conclude(kernel, reduce, name + ("[0]" if along.size > 1 else at), across)
    if kernel.splits > 1:
        pieces = block(_loop("piece", 0, kernel.splits, 1), lines)
        return _parallel(kernel, tuning, " collapse(2)") + block(over_rows, pieces)

    lines += _simd(across, scope.inner(across.size, j_along=False).finish_row(kernel))
    if stores := kernel.element_stores:
        lines += [] if columns else scope.hoist([store.expr for store in stores], varies_along)
        lines += block(loop, position + _simd(tile, scope.inner(tile.size, not columns).store(stores)))
    return _parallel(kernel, tuning) + block(over_rows, lines)


def _conclude(kernel: Kernel, reduce: Reduce, state: str, rows: Tile) -> list[str]:
    if kernel.splits > 1:
        row = "(row + j)" if rows.size > 1 else "row"
        return _simd(rows, [f"{reduce.outputs[0].name}_parts[{row} * {kernel.splits} + piece] = {state};"])
    results = list(results_of(reduce, state))
    if rows.size == 1:
        return [f"const {kind} {name} = {value};" for kind, name, value in results]
    arrays = [f"{kind} {name}[{rows.size}];" for kind, name, _ in results]
    return arrays + _simd(rows, [f"{name}[j] = {value};" for _, name, value in results])


def _finish(kernel: Kernel) -> list[str]:
    lines = []
    for reduce in kernel.reductions:
        kind, name = state_of(reduce)
        merge = f"{name}.merge({reduce.outputs[0].name}_parts[row * {kernel.splits} + piece]);"
        lines += [f"{kind} {name} = {kind}::empty();", f"{_loop('piece', 0, kernel.splits, 1)} {merge}"]
        lines += [f"const {kind} {result} = {value};" for kind, result, value in results_of(reduce, name)]
    return block(_loop("row", 0, kernel.rows, 1), lines + Scope(kernel.results).finish_row(kernel))


def _scan(kernel: Kernel, tuning: Tuning) -> list[str]:
    ((place, expr),) = kernel.element_stores
    sign, identity = ("+", 0) if kernel.scan == "cumsum" else ("*", 1)
    scope = Scope([])
    step, (value,) = scope.compute([expr])
    step += [f"const float value = {value};", f"running {sign}= value;"]
    step.append(f"{kernel.name}[{scope.offset(place)}] = {from_float(place.buffer, 'running')};")
    row = [f"double running = {identity};", *block(_loop("r", 0, kernel.length, 1), step)]
    return _parallel(kernel, tuning) + block(_loop("row", 0, kernel.rows, 1), row)


def _tile(run: Dim, wanted: int, tuning: Tuning) -> Tile:
    """A divisor of the run, so that no loop has a remainder: whole vectors if it can be, and near the wanted size."""
    if tuning.vector == 1:
        return Tile()
    fixed = fixed_factor(run)
    divisors = [size for size in range(1, min(fixed, LARGEST_TILE) + 1) if fixed % size == 0]
    if fitting := [size for size in divisors if 8 <= size <= wanted]:
        return Tile(max(fitting, key=lambda size: (size % 8 == 0 and 4 * size > wanted, size)))
    if isinstance(run, Size):
        return Tile(wanted, run)
    return Tile(next((size for size in divisors if size > wanted), divisors[-1]))


def _counter(name: str, total: Dim, tile: Tile) -> tuple[str, str, int]:
    """The variable, the end and the step of a loop over tiles."""
    if tile.run is None or tile.run == total:
        return name, str(total), tile.size
    return "tile", f"({total // tile.run} * {ceil_text(tile.run, tile.size)})", 1


def _over_tiles(name: str, total: Dim, tile: Tile) -> tuple[str, list[str]]:
    """A loop's head and first lines, after which `name` is where a tile starts."""
    counter, end, step = _counter(name, total, tile)
    lines, within = [], name
    if tile.run and counter != name:
        each, within = ceil_text(tile.run, tile.size), "within"
        lines.append(f"const long within = tile % {each} * {tile.size}, {name} = tile / {each} * {tile.run} + within;")
    if tile.run:
        lines.append(f"const long live = {tile.run} - {within} < {tile.size} ? {tile.run} - {within} : {tile.size};")
    return _loop(counter, 0, end, step), lines


def _loop(name: str, begin: int | str, end: Dim | str, step: int) -> str:
    return f"for (long {name} = {begin}; {name} < {end}; {f'{name} += {step}' if step > 1 else f'++{name}'})"


def _simd(tile: Tile, lines: list[str]) -> list[str]:
    if tile.size == 1 or not lines:
        return lines
    return ["#pragma omp simd", *block(_loop("j", 0, "live" if tile.run else tile.size, 1), lines)]


def _parallel(kernel: Kernel, tuning: Tuning, clause: str = "") -> list[str]:
    elements, enough = kernel.rows * kernel.length, 2 * WORTH_A_THREAD
    if not tuning.threads or greatest(elements) < enough:
        return []
    return [f"#pragma omp parallel for{clause}" + f" if({elements} >= {enough})" * (least(elements) < enough)]
