"""C++ kernels for the CPU: the same loops as on CUDA, with OpenMP threads over rows and SIMD within a tile."""

import re
from collections.abc import Sequence

from .body import Scope, block, parameters, results_of, run_length, signature, state_of, varies_along
from .formulas import shared_definitions, with_definitions
from .graph import Reduce
from .schedule import Kernel, Tuning

LONGEST_SERIAL_SUM = 8192
WORTH_A_THREAD = 16384
LARGEST_TILE = 2048
VECTOR_MATH = ("cosf", "erff", "expf", "expm1f", "log1pf", "logf", "sinf", "tanhf")


def source(kernels: Sequence[str], tuning: Tuning) -> str:
    code = with_definitions("\n\n".join(kernels), shared_definitions("static inline"))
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
    for_threads = min(8 * tuning.split // reduce.rows, reduce.length // WORTH_A_THREAD) if tuning.threads else 1
    serial = reduce.length // (1 if reduce.by_columns else tuning.vector)
    return max(1, for_threads, serial // LONGEST_SERIAL_SUM if reduce.kind == "softmax" else 1)


def write_kernel(kernel: Kernel, tuning: Tuning) -> str:
    if kernel.scan:
        lines = _scan(kernel, tuning)
    elif not kernel.passes:
        lines = _pointwise(kernel, tuning)
    else:
        lines = _reduction(kernel, tuning) + (_finish(kernel) if kernel.splits > 1 else [])
    pointers = [f"{kind} __restrict__ {name}" for name, kind in parameters(kernel).items()]
    return "\n".join(block(signature(f'extern "C" void run_{kernel.name}', pointers), lines))


def _pointwise(kernel: Kernel, tuning: Tuning) -> list[str]:
    assert kernel.row_store
    run = run_length((load.layout for load in kernel.accesses), kernel.rows)
    scope = Scope([], "i").inner(_tile(run, 16 * tuning.vector, tuning), j_along=False)
    lines = scope.hoist([kernel.row_store.expr], scope.step) if scope.width > 1 else []
    lines += _simd(scope.width, scope.store(kernel.row_store))
    return _parallel(kernel, tuning) + block(_loop("i", 0, kernel.rows, scope.width), lines)


def _reduction(kernel: Kernel, tuning: Tuning) -> list[str]:
    """A tile of states, one for each SIMD lane: of different rows for columns, else of one row, merged at its end."""
    columns = kernel.passes[0][0].by_columns
    if columns:
        tile = _tile(run_length((load.layout for load in kernel.accesses), kernel.rows), 16 * tuning.vector, tuning)
    else:
        run = run_length((load.along for load in kernel.accesses), kernel.length)
        tile = _tile(run, min(2 * tuning.vector, max(8, kernel.length // 8)), tuning)
    across, along = (tile, 1) if columns else (1, tile)
    scope, lines = Scope(kernel.results).inner(across, j_along=False), []
    loop, at = _loop("r", 0, kernel.length, along), "[j]" * (tile > 1)
    if kernel.splits > 1:
        piece = -(-kernel.length // (kernel.splits * along)) * along
        lines.append(
            f"const long end = (piece + 1) * {piece} < {kernel.length} ? (piece + 1) * {piece} : {kernel.length};"
        )
        loop = _loop("r", f"piece * {piece}", "end", along)

    for reductions in kernel.passes:
        states = [state_of(reduce) for reduce in reductions]
        lines += [] if columns else scope.hoist([reduce.expr for reduce in reductions], varies_along)
        for kind, name in states:
            fill = [f"{kind} {name}[{tile}];", f"for ({kind}& each : {name}) each = {kind}::empty();"]
            lines += fill if tile > 1 else [f"{kind} {name} = {kind}::empty();"]
        lines += block(loop, _simd(tile, scope.inner(tile, not columns).accumulate(reductions, at)))
        for reduce, (_, name) in zip(reductions, states, strict=True):
            if along > 1:
                lines.append(f"for (int j = 1; j < {tile}; ++j) {name}[0].merge({name}[j]);")
            lines += _conclude(kernel, reduce, name + ("[0]" if along > 1 else at), across)
    if kernel.splits > 1:
        pieces = block(_loop("piece", 0, kernel.splits, 1), lines)
        return _parallel(kernel, tuning, " collapse(2)") + block(_loop("row", 0, kernel.rows, across), pieces)

    lines += _simd(across, scope.inner(across, j_along=False).finish_row(kernel))
    if kernel.element_store:
        lines += [] if columns else scope.hoist([kernel.element_store.expr], varies_along)
        lines += block(loop, _simd(tile, scope.inner(tile, not columns).store(kernel.element_store)))
    return _parallel(kernel, tuning) + block(_loop("row", 0, kernel.rows, across), lines)


def _conclude(kernel: Kernel, reduce: Reduce, state: str, rows: int) -> list[str]:
    if kernel.splits > 1:
        row = "(row + j)" if rows > 1 else "row"
        return _simd(rows, [f"{reduce.outputs[0].name}_parts[{row} * {kernel.splits} + piece] = {state};"])
    results = list(results_of(reduce, state))
    if rows == 1:
        return [f"const {kind} {name} = {value};" for kind, name, value in results]
    arrays = [f"{kind} {name}[{rows}];" for kind, name, _ in results]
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
    assert kernel.element_store
    sign, identity = ("+", 0) if kernel.scan == "cumsum" else ("*", 1)
    scope = Scope([])
    step = [*scope.store(kernel.element_store, "const float value"), f"running {sign}= value;"]
    step.append(f"{kernel.name}[{scope.offset(kernel.element_store.place)}] = running;")
    row = [f"double running = {identity};", *block(_loop("r", 0, kernel.length, 1), step)]
    return _parallel(kernel, tuning) + block(_loop("row", 0, kernel.rows, 1), row)


def _tile(run: int, wanted: int, tuning: Tuning) -> int:
    """A divisor of the run, so that no loop has a remainder: whole vectors if it can be, and near the wanted size."""
    if tuning.vector == 1:
        return 1
    divisors = [size for size in range(1, min(run, LARGEST_TILE) + 1) if run % size == 0]
    fitting = [size for size in divisors if 8 <= size <= wanted]
    if fitting:
        return max(fitting, key=lambda size: (size % 8 == 0 and 4 * size > wanted, size))
    return next((size for size in divisors if size > wanted), divisors[-1])


def _loop(name: str, begin: int | str, end: int | str, step: int) -> str:
    return f"for (long {name} = {begin}; {name} < {end}; {f'{name} += {step}' if step > 1 else f'++{name}'})"


def _simd(width: int, lines: list[str]) -> list[str]:
    return ["#pragma omp simd", *block(_loop("j", 0, width, 1), lines)] if width > 1 and lines else lines


def _parallel(kernel: Kernel, tuning: Tuning, clause: str = "") -> list[str]:
    worth_it = tuning.threads and kernel.rows * kernel.length >= 2 * WORTH_A_THREAD
    return [f"#pragma omp parallel for{clause}"] if worth_it else []
