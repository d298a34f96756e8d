"""CUDA kernels: pointwise, reductions along rows or columns (split over blocks when rows are few), and scans."""

import re
from collections.abc import Callable, Sequence

from .body import Scope, block, parameters, results_of, run_length, signature, state_of, varies_along
from .formulas import shared_definitions, with_definitions
from .graph import Expr, Load, Reduce, buffers, loads
from .schedule import Kernel, Store, Tuning

RESIDENT_THREADS = 2**18
"""About what a large card runs at once: 132 multiprocessors of 2048 threads."""
LONGEST_SERIAL_SUM = 8192

DEFINITIONS = {
    "Pack": """// Neighbouring floats, moved by one instruction.
template <int N>
struct alignas(4 * N) Pack {
    float at[N];
};""",
    "merge_in_shared": """// Gives each of a row's LANES threads, STEP apart, the merge of all their states.
template <int LANES, int STEP, class State>
__device__ State merge_in_shared(State state, int lane) {
    __shared__ State states[BLOCK];
    states[threadIdx.x] = state;
    __syncthreads();
    for (int half = LANES / 2; half > 0; half /= 2) {
        if (lane < half) states[threadIdx.x].merge(states[threadIdx.x + half * STEP]);
        __syncthreads();
    }
    state = states[threadIdx.x - lane * STEP];
    __syncthreads();
    return state;
}""",
    "merge_by_shuffles": """// Gives each of a row's LANES neighbouring threads the merge of all their states.
template <int LANES, class State>
__device__ State merge_by_shuffles(State state) {
    #pragma unroll
    for (int mask = (LANES < 32 ? LANES : 32) / 2; mask > 0; mask /= 2) {
        int words[sizeof(State) / 4];
        memcpy(words, &state, sizeof(State));
        for (int& word : words) word = __shfl_xor_sync(0xffffffff, word, mask);
        State other;
        memcpy(&other, words, sizeof(State));
        state.merge(other);
    }
    if (LANES > 32) {
        __shared__ State warps[BLOCK / 32];
        if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = state;
        __syncthreads();
        const int first = threadIdx.x / LANES * (LANES / 32);
        state = warps[first];
        for (int warp = 1; warp < LANES / 32; ++warp) state.merge(warps[first + warp]);
        __syncthreads();
    }
    return state;
}""",
}


def source(kernels: Sequence[str], tuning: Tuning) -> str:
    definitions = shared_definitions("__device__ inline", "__device__ ") | DEFINITIONS
    code = with_definitions("\n\n".join(kernels), definitions).replace("1.0f / sqrtf(x)", "rsqrtf(x)")
    if tuning.fast:
        code = re.sub(r"\bexpf\(", "__expf(", code).replace("return 1.0f / x;", "return __fdividef(1.0f, x);")
    includes = "".join(f"#include <{name}.h>\n" for name in ("cuda_runtime", "float", "math", "string"))
    return f"{includes}\nconstexpr int BLOCK = {tuning.block};\n\n{code}"


def splits(reduce: Reduce, tuning: Tuning) -> int:
    lanes = _lanes(reduce, tuning, rereads=False)
    threads, each = reduce.rows * lanes, reduce.length // lanes
    wanted = 1 if 2.5 * threads >= RESIDENT_THREADS * tuning.split else _ceil(RESIDENT_THREADS * tuning.split, threads)
    wanted = min(wanted, each // 32) if each >= 128 and not reduce.window else 1
    return min(max(wanted, _ceil(each, LONGEST_SERIAL_SUM)), 65535)


def write_kernel(kernel: Kernel, tuning: Tuning) -> str:
    """The kernel, its second stage if it is split, and the C function that launches them."""
    index = _index_type(kernel)
    if kernel.scan:
        stages = {"kernel": _scan(kernel, tuning, index)}
    elif not kernel.passes:
        stages = {"kernel": _pointwise(kernel, tuning, index)}
    elif kernel.splits == 1:
        stages = {"kernel": _reduction(kernel, tuning, index)}
    else:
        stages = {"pieces": _reduction(kernel, tuning, index), "finish": _finish(kernel, tuning, index)}
    pointers, texts, launches = parameters(kernel), [], []
    for stage, (grid, lines) in stages.items():
        used = [name for name in pointers if re.search(rf"\b{name}\b", "\n".join(lines))]
        head = f"__global__ void __launch_bounds__(BLOCK) {kernel.name}_{stage}"
        texts.append(block(signature(head, [f"{pointers[name]} __restrict__ {name}" for name in used]), lines))
        launches.append(f"{kernel.name}_{stage}<<<{grid}, BLOCK, 0, stream>>>({', '.join(used)});")
    arguments = ["cudaStream_t stream", *(f"{kind} {name}" for name, kind in pointers.items())]
    head = signature(f'extern "C" int run_{kernel.name}', arguments)
    texts.append(block(head, [*launches, "return cudaGetLastError();"]))
    return "\n\n".join("\n".join(text) for text in texts)


def _index_type(kernel: Kernel) -> str:
    """Dividing 64-bit indices costs a pooling kernel more than its loads do."""
    overlaps = any(reduce.window for reduce in kernel.reductions)  # so its rows and their length bound no index
    largest = max(buffer.count for buffer in (*buffers(*kernel.accesses), *kernel.outputs))
    padding = max(0, *(-load.offset for load in kernel.accesses))
    reach = max(largest + padding, 0 if overlaps else kernel.rows * kernel.length)
    return "int" if reach < 2**31 - 2**26 else "long long"  # loops overshoot their ends a little


def _pointwise(kernel: Kernel, tuning: Tuning, index: str) -> tuple[str, list[str]]:
    assert kernel.row_store
    width = _width(run_length((load.layout for load in kernel.accesses), kernel.rows), tuning)
    unroll = _floor_power(min(tuning.unroll, kernel.rows // (width * RESIDENT_THREADS)))
    per_block = tuning.block * unroll * width
    position = f"({index})blockIdx.x * BLOCK + (int)threadIdx.x"
    if unroll > 1:
        position = f"(({index})blockIdx.x * {unroll} + turn) * BLOCK + (int)threadIdx.x"
    lines = [f"{index} i = {position if width == 1 else f'({position}) * {width}'};"]
    if kernel.rows % per_block:
        lines.append(f"if (i > {kernel.rows - width}) i = {kernel.rows - width};  // spare threads repeat the last")
    lines += _store(Scope([], "i").inner(width, j_along=False), kernel.row_store)
    if unroll > 1:
        lines = ["#pragma unroll", *block(f"for (int turn = 0; turn < {unroll}; ++turn)", lines)]
    return str(_ceil(kernel.rows, per_block)), lines


def _reduction(kernel: Kernel, tuning: Tuning, index: str) -> tuple[str, list[str]]:
    first = kernel.passes[0][0]
    lanes = _lanes(first, tuning, rereads=len(kernel.passes) > 1 or bool(kernel.element_store))
    runs = run_length((load.along for load in kernel.accesses), kernel.length)
    width = 1 if first.guards or (first.by_columns and not first.window) else _width(runs, tuning)
    blocks, lines = _assign_rows(kernel.rows, lanes, first.by_columns, tuning, index)
    begin, end = "0" if lanes == 1 else "lane" + f" * {width}" * (width > 1), str(kernel.length)
    if kernel.splits > 1:
        piece = _ceil(kernel.length, kernel.splits * 32) * 32
        lines.append(f"const {index} begin = ({index})blockIdx.y * {piece};")
        lines.append(f"const {index} end = begin + {piece} < {end} ? begin + {piece} : {end};")
        begin, end = f"begin + {begin}", "end"
    unroll = "#pragma unroll" if first.window and kernel.length <= 128 else f"#pragma unroll {tuning.unroll}"
    head = f"for ({index} r = {begin}; r < {end}; r += {lanes * width})"

    scope = Scope(kernel.results)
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
    if kernel.element_store:
        lines += scope.hoist([kernel.element_store.expr], varies_along)
        lines += [unroll, *block(head, _store(scope.inner(width), kernel.element_store))]
    return str(blocks), lines


def _finish(kernel: Kernel, tuning: Tuning, index: str) -> tuple[str, list[str]]:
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
    return str(blocks), lines + _once_a_row(Scope(kernel.results).finish_row(kernel), lanes)


def _scan(kernel: Kernel, tuning: Tuning, index: str) -> tuple[str, list[str]]:
    """A warp walks along its row, 32 elements at a time, with several such loads in flight."""
    assert kernel.element_store
    sign, identity = ("+", "0.0f") if kernel.scan == "cumsum" else ("*", "1.0f")
    blocks, lines = _assign_rows(kernel.rows, 32, False, tuning, index)
    scope, turns = Scope([]), f"for (int turn = 0; turn < {2 * tuning.unroll}; ++turn)"
    position, inside = f"const {index} r = start + turn * 32 + lane;", f"if (r < {kernel.length})"
    fetch = [position, f"values[turn] = {identity};", *block(inside, scope.store(kernel.element_store, "values[turn]"))]
    ladder = [
        "const float before = __shfl_up_sync(0xffffffff, running, hop);",
        f"if (lane >= hop) running {sign}= before;",
    ]
    combine = [
        position,
        "float running = values[turn];",
        "#pragma unroll",
        *block("for (int hop = 1; hop < 32; hop *= 2)", ladder),
        f"{inside} {kernel.name}[{scope.offset(kernel.element_store.place)}] = carry {sign} running;",
        f"carry {sign}= __shfl_sync(0xffffffff, running, 31);",
    ]
    tile = [f"float values[{2 * tuning.unroll}];", "#pragma unroll", *block(turns, fetch)]
    tile += ["#pragma unroll", *block(turns, combine)]
    walk = block(f"for ({index} start = 0; start < {kernel.length}; start += {64 * tuning.unroll})", tile)
    return str(blocks), [*lines, f"double carry = {identity};", *walk]


def _lanes(reduce: Reduce, tuning: Tuning, rereads: bool) -> int:
    """How many threads share a row."""
    if reduce.window:
        return 1
    busy = _floor_power(reduce.length // 4)
    by_work = _floor_power(reduce.length // tuning.work)
    if not reduce.by_columns:
        return min(tuning.block, max(by_work, min(8, busy)))
    # A warp spans 32 columns. More lanes fill the card, and keep what will be read again small enough to stay cached.
    wanted = max(_floor_power(2 * RESIDENT_THREADS // reduce.rows), by_work if rereads else 1)
    return min(tuning.block // min(32, _floor_power(2 * reduce.rows - 1)), wanted, busy)


def _assign_rows(rows: int, lanes: int, by_columns: bool, tuning: Tuning, index: str) -> tuple[int, list[str]]:
    per_block = tuning.block // lanes
    lane, slot = (f"/ {per_block}", f" % {per_block}") if by_columns else (f"% {lanes}", f" / {lanes}")
    lines = [f"const int lane = threadIdx.x {lane};"] if lanes > 1 else []
    within = f" * {per_block} + (int)threadIdx.x{slot * (lanes > 1)}" if per_block > 1 else ""
    lines.append(f"{index} row = ({index})blockIdx.x{within};")
    if rows % per_block:
        lines.append(f"if (row > {rows - 1}) row = {rows - 1};  // spare threads repeat the last, so all stay in step")
    return _ceil(rows, per_block), lines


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
            name, kind = f"p{next(scope.numbers)}", f"Pack<{scope.width}>"
            lines.append(f"const {kind} {name} = *(const {kind}*)&{load.buffer.name}[{scope.offset(load, False)}];")
            scope.known[load] = f"{name}.at[j]"
    return [*lines, "#pragma unroll", *block(f"for (int j = 0; j < {scope.width}; ++j)", body(*args))]


def _store(scope: Scope, store: Store) -> list[str]:
    if not (store.place.buffer and _packs(scope, store.place)):
        return _group(scope, [store.expr], scope.store, store)
    kind = f"Pack<{scope.width}>"
    write = f"*({kind}*)&{store.place.buffer.name}[{scope.offset(store.place, False)}] = out;"
    return [f"{kind} out;", *_group(scope, [store.expr], scope.store, store, "out.at[j]"), write]


def _packs(scope: Scope, load: Load) -> bool:
    """Whether the neighbours are consecutive floats, at an address that is always aligned."""
    moving, other = (load.along, load.layout) if scope.j_along else (load.layout, load.along)
    shifts = [load.offset, *(stride for _, stride in (*moving[:-1], *other))]
    is_float = load.buffer is not None and load.buffer.dtype == "float32"
    return is_float and scope.step(load) == 1 and not any(shift % scope.width for shift in shifts)


def _width(run: int, tuning: Tuning) -> int:
    return next(width for width in (4, 2, 1) if width <= tuning.vector and run % width == 0)


def _floor_power(number: int) -> int:
    return 1 << (max(number, 1).bit_length() - 1)


def _ceil(a: int, b: int) -> int:
    return -(-a // b)
