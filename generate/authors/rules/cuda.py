"""CUDA kernels: pointwise, reductions along rows or columns (split over blocks when rows are few), and scans."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from .body import (
    Scope,
    block,
    from_float,
    parameters,
    results_of,
    run_length,
    signature,
    state_of,
    to_float,
    varies_along,
)
from .cuda_helpers import DEFINITIONS, HALF_DEFINITIONS
from .formulas import shared_definitions, with_definitions
from .graph import FLOATS, HALVES, Expr, Load, Reduce, buffers, loads
from .schedule import Kernel, Store, Tuning
from .sizes import Dim, Size, ceil_text, greatest, least, typical

RESIDENT_THREADS = 2**18
"""About what a large card runs at once: 132 multiprocessors of 2048 threads."""
LONGEST_SERIAL_SUM = 8192

Stage = tuple[str, list[str]]
"""A `__global__` function's grid and body."""


def source(kernels: Sequence[str], tuning: Tuning) -> str:
    definitions = HALF_DEFINITIONS | shared_definitions("__device__ inline", "__device__ ") | DEFINITIONS
    code = with_definitions("\n\n".join(kernels), definitions).replace("1.0f / sqrtf(x)", "rsqrtf(x)")
    if tuning.fast:
        code = re.sub(r"\bexpf\(", "__expf(", code).replace("return 1.0f / x;", "return __fdividef(1.0f, x);")
    includes = "".join(f"#include <{name}.h>\n" for name in ("cuda_runtime", "float", "math", "string"))
    return f"{includes}\nconstexpr int BLOCK = {tuning.block};\n\n{code}"


def splits(reduce: Reduce, tuning: Tuning) -> int:
    lanes = _lanes(reduce, tuning, rereads=False)
    threads, each = typical(reduce.rows) * lanes, typical(reduce.length) // lanes
    wanted = 1 if 2.5 * threads >= RESIDENT_THREADS * tuning.split else _ceil(RESIDENT_THREADS * tuning.split, threads)
    wanted = min(wanted, each // 32) if each >= 128 and not reduce.window else 1
    return min(max(wanted, _ceil(greatest(reduce.length) // lanes, LONGEST_SERIAL_SUM)), 65535)


def write_kernel(kernel: Kernel, tuning: Tuning) -> str:
    """The kernel, its second stage if it is split, and the C function that launches them."""
    index, pointers, texts = _index_type(kernel), parameters(kernel), []
    sizes = [symbol.name for symbol in kernel.symbols]

    def launch(suffix: str, stage: Stage) -> str:
        grid, lines = stage
        declared = {name: f"{index} {name}" for name in sizes}
        declared |= {name: f"{kind} __restrict__ {name}" for name, kind in pointers.items()}
        used = [name for name in declared if re.search(rf"\b{name}\b", "\n".join(lines))]
        head = f"__global__ void __launch_bounds__(BLOCK) {kernel.name}_{suffix}"
        texts.append(block(signature(head, [declared[name] for name in used]), lines))
        return f"{kernel.name}_{suffix}<<<{grid}, BLOCK, 0, stream>>>({', '.join(used)});"

    write = _scan if kernel.scan else _reduction if kernel.passes else _side_by_side
    suffix, run, widest = "pieces" if kernel.splits > 1 else "kernel", _run(kernel), _widest(kernel, tuning)
    launches = [launch(suffix, write(kernel, tuning, index, None))]
    if isinstance(run, Size) and run % widest and not kernel.beside:  # vectors fit only some sizes
        wide = launch(f"{suffix}_wide", write(kernel, tuning, index, run))
        launches = [*block(f"if ({run} % {widest} == 0)", [wide])[:-1], *block("} else", launches)]
    if kernel.splits > 1:
        launches.append(launch("finish", _finish(kernel, tuning, index)))
    arguments = ["cudaStream_t stream", *(f"long long {name}" for name in sizes)]
    arguments += [f"{kind} {name}" for name, kind in pointers.items()]
    head = signature(f'extern "C" int run_{kernel.name}', arguments)
    texts.append(block(head, [*launches, "return cudaGetLastError();"]))
    return "\n\n".join("\n".join(text) for text in texts)


def _index_type(kernel: Kernel) -> str:
    """Dividing 64-bit indices costs a pooling kernel more than its loads do."""
    overlaps = any(reduce.window for reduce in kernel.reductions)  # so its rows and their length bound no index
    largest = max(greatest(buffer.count) for buffer in (*buffers(*kernel.accesses), *kernel.outputs))
    padding = max(0, *(-least(load.offset) for load in kernel.accesses))
    numbers = max(greatest(load.offset) for load in kernel.accesses)
    reach = max(largest + padding, numbers, 0 if overlaps else greatest(kernel.rows * kernel.length))
    return "int" if reach < 2**31 - 2**26 else "long long"  # loops overshoot their ends a little


def _side_by_side(kernel: Kernel, tuning: Tuning, index: str, aligned: Dim | None) -> Stage:
    """Pointwise kernels in one launch: each gets its own stretch of the grid."""
    if not kernel.beside:
        return _pointwise(kernel, tuning, index, aligned, f"({index})blockIdx.x")
    grids, lines = [], [f"{index} block = blockIdx.x;"]
    for part in (replace(kernel, beside=[]), *kernel.beside):
        grid, body = _pointwise(part, tuning, index, None, "block")
        grids.append(grid)
        lines += [*block(f"if (block < {grid})", [*body, "return;"]), f"block -= {grid};"]
    return " + ".join(grids), lines[:-1]


def _pointwise(kernel: Kernel, tuning: Tuning, index: str, aligned: Dim | None, number: str) -> Stage:
    """`number` is C++ for the block's."""
    width = _width(kernel, tuning, aligned)
    unroll = _floor_power(min(tuning.unroll, typical(kernel.rows) // (width * RESIDENT_THREADS)))
    per_block = tuning.block * unroll * width
    position = f"{number if unroll == 1 else f'({number} * {unroll} + turn)'} * BLOCK + (int)threadIdx.x"
    lines = [f"{index} i = {position if width == 1 else f'({position}) * {width}'};"]
    if kernel.rows % per_block:
        lines.append(f"if (i > {kernel.rows - width}) i = {kernel.rows - width};  // spare threads repeat the last")
    lines += _store(Scope([], "i", aligned=aligned).inner(width, j_along=False), kernel.stores)
    if unroll > 1:
        lines = ["#pragma unroll", *block(f"for (int turn = 0; turn < {unroll}; ++turn)", lines)]
    return ceil_text(kernel.rows, per_block), lines


def _reduction(kernel: Kernel, tuning: Tuning, index: str, aligned: Dim | None) -> Stage:
    first = kernel.passes[0][0]
    lanes = _lanes(first, tuning, rereads=len(kernel.passes) > 1 or bool(kernel.element_stores))
    width = _width(kernel, tuning, aligned)
    blocks, lines = _assign_rows(kernel.rows, lanes, first.by_columns, tuning, index)
    begin, end = "0" if lanes == 1 else "lane" + f" * {width}" * (width > 1), str(kernel.length)
    if kernel.splits > 1:
        stretches = ceil_text(kernel.length, kernel.splits * 32)
        piece = int(stretches) * 32 if stretches.isdigit() else f"{stretches} * 32"
        lines.append(f"const {index} begin = ({index})blockIdx.y * {piece};")
        lines.append(f"const {index} end = begin + {piece} < {end} ? begin + {piece} : {end};")
        begin, end = f"begin + {begin}", "end"
    unroll = "#pragma unroll" if first.window and greatest(kernel.length) <= 128 else f"#pragma unroll {tuning.unroll}"
    head = f"for ({index} r = {begin}; r < {end}; r += {lanes * width})"

    scope = Scope(kernel.results, aligned=aligned)
    for reductions in kernel.passes:
        exprs = [reduce.expr for reduce in reductions]
        lines += scope.name_starts(exprs) if first.guards else scope.hoist(exprs, varies_along)
        lines += [f"{kind} {name} = {kind}::empty();" for kind, name in map(state_of, reductions)]
        inner = scope.inner(width)
        lines += [unroll, *block(head, _group(inner, exprs, inner.accumulate, reductions))]
        lines += _merge(reductions, lanes, first.by_columns, tuning)
        lines += _results(reductions) if kernel.splits == 1 else []
    if kernel.splits > 1:
        place = f"[row * {kernel.splits} + blockIdx.y]"
        last = [f"{each.outputs[0].name}_parts{place} = {state_of(each)[1]};" for each in kernel.reductions]
        return f"dim3({blocks}, {kernel.splits})", lines + _once_a_row(last, lanes)
    lines += _once_a_row(scope.inner().finish_row(kernel), lanes)
    if kernel.element_stores:
        lines += scope.hoist([store.expr for store in kernel.element_stores], varies_along)
        lines += [unroll, *block(head, _store(scope.inner(width), kernel.element_stores))]
    return blocks, lines


def _finish(kernel: Kernel, tuning: Tuning, index: str) -> Stage:
    lanes = _floor_power(min(tuning.block, kernel.splits // 2))
    blocks, lines = _assign_rows(kernel.rows, lanes, False, tuning, index)
    for reduce in kernel.reductions:
        kind, name = state_of(reduce)
        lines.append(f"{kind} {name} = {kind}::empty();")
        lines += block(
            f"for (int piece = {'lane' if lanes > 1 else 0}; piece < {kernel.splits}; piece += {lanes})",
            [f"{name}.merge({reduce.outputs[0].name}_parts[row * {kernel.splits} + piece]);"],
        )
    lines += _merge(kernel.reductions, lanes, False, tuning) + _results(kernel.reductions)
    return blocks, lines + _once_a_row(Scope(kernel.results).finish_row(kernel), lanes)


def _scan(kernel: Kernel, tuning: Tuning, index: str, aligned: Dim | None) -> Stage:
    """A warp walks along its row, 32 elements at a time, with several such loads in flight."""
    ((place, expr),) = kernel.element_stores
    sign, identity = ("+", "0.0f") if kernel.scan == "cumsum" else ("*", "1.0f")
    blocks, lines = _assign_rows(kernel.rows, 32, False, tuning, index)
    scope, turns = Scope([]), f"for (int turn = 0; turn < {2 * tuning.unroll}; ++turn)"
    position, inside = f"const {index} r = start + turn * 32 + lane;", f"if (r < {kernel.length})"
    steps, (value,) = scope.compute([expr])
    fetch = [position, f"values[turn] = {identity};", *block(inside, [*steps, f"values[turn] = {value};"])]
    ladder = [
        "const float before = __shfl_up_sync(0xffffffff, running, hop);",
        f"if (lane >= hop) running {sign}= before;",
    ]
    combine = [
        position,
        "float running = values[turn];",
        "#pragma unroll",
        *block("for (int hop = 1; hop < 32; hop *= 2)", ladder),
        f"{inside} {kernel.name}[{scope.offset(place)}] = {from_float(place.buffer, f'carry {sign} running')};",
        f"carry {sign}= __shfl_sync(0xffffffff, running, 31);",
    ]
    tile = [f"float values[{2 * tuning.unroll}];", "#pragma unroll", *block(turns, fetch)]
    tile += ["#pragma unroll", *block(turns, combine)]
    walk = block(f"for ({index} start = 0; start < {kernel.length}; start += {64 * tuning.unroll})", tile)
    return blocks, [*lines, f"double carry = {identity};", *walk]


def _lanes(reduce: Reduce, tuning: Tuning, rereads: bool) -> int:
    """How many threads share a row."""
    if reduce.window:
        return 1
    rows, length = typical(reduce.rows), typical(reduce.length)
    busy, by_work = _floor_power(length // 4), _floor_power(length // tuning.work)
    if not reduce.by_columns:
        return min(tuning.block, max(by_work, min(8, busy)))
    # A warp spans 32 columns. More lanes fill the card, and keep what will be read again small enough to stay cached.
    wanted = max(_floor_power(2 * RESIDENT_THREADS // rows), by_work if rereads else 1)
    return min(tuning.block // min(32, _floor_power(2 * rows - 1)), wanted, busy)


def _assign_rows(rows: Dim, lanes: int, by_columns: bool, tuning: Tuning, index: str) -> Stage:
    per_block = tuning.block // lanes
    lane, slot = (f"/ {per_block}", f" % {per_block}") if by_columns else (f"% {lanes}", f" / {lanes}")
    lines = [f"const int lane = threadIdx.x {lane};"] if lanes > 1 else []
    within = f" * {per_block} + (int)threadIdx.x{slot * (lanes > 1)}" if per_block > 1 else ""
    lines.append(f"{index} row = ({index})blockIdx.x{within};")
    if rows % per_block:
        lines.append(f"if (row > {rows - 1}) row = {rows - 1};  // spare threads repeat the last, so all stay in step")
    return ceil_text(rows, per_block), lines


def _merge(reductions: Sequence[Reduce], lanes: int, by_columns: bool, tuning: Tuning) -> list[str]:
    names = [state_of(reduce)[1] for reduce in reductions] if lanes > 1 else []
    if tuning.shuffle and not by_columns:
        return [f"{name} = merge_by_shuffles<{lanes}>({name});" for name in names]
    step = tuning.block // lanes if by_columns else 1
    return [f"{name} = merge_in_shared<{lanes}, {step}>({name}, lane);" for name in names]


def _results(reductions: Sequence[Reduce]) -> list[str]:
    found = (result for reduce in reductions for result in results_of(reduce, state_of(reduce)[1]))
    return [f"const {kind} {name} = {value};" for kind, name, value in found]


def _once_a_row(lines: list[str], lanes: int) -> list[str]:
    return block("if (lane == 0)", lines) if lines and lanes > 1 else lines


def _group(scope: Scope, exprs: Sequence[Expr], body: Callable[..., list[str]], *args: object) -> list[str]:
    """The body for each of `scope.width` neighbours, after the loads that serve them all."""
    if scope.width == 1:
        return body(*args)
    lines = scope.hoist(exprs, scope.step)
    for load in loads(*exprs):
        if load.buffer and load.buffer not in scope.results and _packs(scope, load):
            name, kind = f"p{next(scope.numbers)}", _pack_type(scope, load)
            lines.append(f"const {kind} {name} = *(const {kind}*)&{load.buffer.name}[{scope.offset(load, False)}];")
            scope.known[load] = to_float(load.buffer, f"{name}.at[j]")
    return [*lines, "#pragma unroll", *block(f"for (int j = 0; j < {scope.width}; ++j)", body(*args))]


def _store(scope: Scope, stores: Sequence[Store]) -> list[str]:
    packed = [store for store in stores if _packs(scope, store.place)]
    names = {store: f"out{number or ''}" for number, store in enumerate(packed)}
    lines = [f"{_pack_type(scope, store.place)} {name};" for store, name in names.items()]
    targets = {store: f"{name}.at[j]" for store, name in names.items()}
    lines += _group(scope, [store.expr for store in stores], scope.store, stores, targets)
    for (place, _), name in names.items():
        assert place.buffer
        lines.append(f"*({_pack_type(scope, place)}*)&{place.buffer.name}[{scope.offset(place, False)}] = {name};")
    return lines


def _packs(scope: Scope, load: Load) -> bool:
    """Whether the neighbours are consecutive floats or halves, at an address that is always aligned."""
    moving, other = (load.along, load.layout) if scope.j_along else (load.layout, load.along)
    shifts = [load.offset, *(stride for _, stride in (*moving[:-1], *other))]
    is_float = load.buffer is not None and load.buffer.dtype in FLOATS
    is_aligned = not any(shift % scope.width and shift % (scope.aligned or scope.width) for shift in shifts)
    return is_float and scope.step(load) == 1 and is_aligned


def _pack_type(scope: Scope, load: Load) -> str:
    half = load.buffer and HALVES.get(load.buffer.dtype)
    return f"Pack<{scope.width}, {half}>" if half else f"Pack<{scope.width}>"


def _run(kernel: Kernel) -> Dim:
    """The width of a thread's group of neighbours must divide this."""
    if kernel.is_pointwise:
        return run_length((load.layout for load in kernel.accesses), kernel.rows)
    if kernel.scan or (first := kernel.passes[0][0]).guards or (first.by_columns and not first.window):
        return 1
    return run_length((load.along for load in kernel.accesses), kernel.length)


def _widest(kernel: Kernel, tuning: Tuning) -> int:
    has_halves = any(buffer.dtype in HALVES for buffer in buffers(*kernel.accesses))
    return _floor_power(min(tuning.vector, 4)) * (2 if has_halves and tuning.vector > 1 else 1)


def _width(kernel: Kernel, tuning: Tuning, aligned: Dim | None) -> int:
    widest = _widest(kernel, tuning)
    return widest if aligned else next(n for n in (8, 4, 2, 1) if n <= widest and not _run(kernel) % n)


def _floor_power(number: int) -> int:
    return 1 << (max(number, 1).bit_length() - 1)


def _ceil(a: int, b: int) -> int:
    return -(-a // b)
