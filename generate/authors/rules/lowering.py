"""ATen operators in terms of lazy values. Each gets the arguments by name, and `op`, `out` (a shape), `out_dtype`."""

import math
import re
from collections.abc import Callable, Sequence
from types import SimpleNamespace as Args
from typing import Any

from .graph import FLOATS, Call, Load, Map, Unsupported
from .layout import dense, dense_strides, simplest
from .sizes import Size, greatest, least, product
from .values import Operand, TracedValue, apply, separated

LOWERINGS: dict[str, Callable[[Args], Any]] = {}
DECOMPOSED = re.compile(
    "absolute|addcdiv|addcmul|celu|clip|cosine_similarity|divide|glu|greater|hardshrink|huber_loss|kl_div|l1_loss|less|"
    "mse_loss|multiply|negative|pairwise_distance|prelu|_prelu_kernel|relu6|selu|smooth_l1_loss|softshrink|square|"
    "subtract|threshold|triplet_margin_loss|true_divide"
)
"""PyTorch's own definitions of these need only the operators below."""
MOST_CHUNKS, LONGEST_JOIN = 4, 1024
"""A fused `cat` computes every chunk for each element, which pays only if they are few and near each other."""


def lowers(names: str) -> Callable[[Callable[[Args], Any]], Callable[[Args], Any]]:
    def register(function: Callable[[Args], Any]) -> Callable[[Args], Any]:
        LOWERINGS.update(dict.fromkeys(names.split(), function))
        return function

    return register


def _require(condition: object) -> None:
    if not condition:
        raise Unsupported


lowers("relu sigmoid silu mish hardswish hardsigmoid log_sigmoid sign neg reciprocal")(lambda a: apply(a.op, a.self))
lowers("exp expm1 log log1p sqrt tanh erf sin cos floor ceil")(lambda a: apply(f"{a.op}f", a.self))
lowers("maximum minimum xlogy eq ne lt le gt ge")(lambda a: apply(a.op, a.self, a.other))
lowers("rsqrt")(lambda a: apply("inverse_root", a.self))
lowers("abs")(lambda a: apply("fabsf", a.self))
lowers("add")(lambda a: apply("add", a.self, a.other * a.alpha))
lowers("sub")(lambda a: apply("sub", a.self, a.other * a.alpha))
lowers("rsub")(lambda a: apply("sub", a.other, a.self * a.alpha))
lowers("broadcast_tensors")(lambda a: [each.expand(a.out) for each in a.tensors])
lowers("mul")(lambda a: a.self * a.other)
lowers("where")(lambda a: apply("where", a.condition, a.self, a.other))
lowers("masked_fill")(lambda a: apply("where", a.mask, a.value, a.self))
lowers("leaky_relu")(lambda a: apply("leaky_relu", a.self, a.negative_slope))
lowers("elu")(lambda a: apply("elu", a.self, a.alpha, a.input_scale) * a.scale)
lowers("softplus")(lambda a: apply("softplus", a.self, a.beta, a.threshold))
lowers("gelu")(lambda a: apply("gelu_tanh" if a.approximate == "tanh" else "gelu", a.self))
lowers("hardtanh")(lambda a: apply("clamp", a.self, a.min_val, a.max_val))


@lowers("div")
def _divide(a: Args) -> TracedValue:
    _require(getattr(a, "rounding_mode", None) is None)
    return a.self / a.other


@lowers("clamp clamp_min clamp_max")
def _clamp(a: Args) -> TracedValue:
    low, high = getattr(a, "min", None), getattr(a, "max", None)
    if low is not None and high is not None:
        return apply("clamp", a.self, low, high)
    return apply("minimum", a.self, a.max) if low is None else apply("maximum", a.self, low)


@lowers("pow")
def _power(a: Args) -> TracedValue:
    name = {2: "square", 3: "cube", 0.5: "sqrtf", -0.5: "inverse_root", -1: "reciprocal"}.get(a.exponent)
    return apply(name, a.self) if name else apply("powf", a.self, a.exponent)


@lowers("flip")
def _flip(a: Args) -> TracedValue:
    x, dims = a.self, _dims(a.self, a.dims)
    _require(a.dims)
    strides = dense_strides(x.shape)
    start = sum((x.shape[dim] - 1) * strides[dim] for dim in dims)
    return x.view(x.shape, [-stride if dim in dims else stride for dim, stride in enumerate(strides)], start)


@lowers("cat concat concatenate stack")
def _join(a: Args) -> TracedValue:
    """The pieces are cut into equal chunks. Each is repeated over all, and a coordinate chooses among them."""
    dim = a.dim % len(a.out)
    outer, joined = product(a.out[:dim]), product(a.out[dim:])
    lengths = [piece.count // outer for piece in a.tensors]
    _require(a.out_dtype in FLOATS and not isinstance(joined, Size) and joined <= LONGEST_JOIN)
    chunk = math.gcd(*lengths)
    shape = (outer, joined // chunk, chunk)
    _require(greatest(shape[1]) <= MOST_CHUNKS)
    *chunks, result = [
        piece.view(shape, (length, 0, 1), start)
        for piece, length in zip(a.tensors, lengths, strict=True)
        for start in range(0, length, chunk)
    ]
    place = TracedValue(result.graph, shape, Load(None, simplest(zip(shape, (0, 1, 0), strict=True))))
    for number, each in reversed(list(enumerate(chunks))):
        result = apply("where", apply("eq", place, number), each, result)
    return result


def _dims(x: TracedValue, dims: int | Sequence[int] | None) -> set[int]:
    _require(x.dtype in FLOATS and x.shape)
    return {dim % len(x.shape) for dim in ([dims] if isinstance(dims, int) else dims or range(len(x.shape)))}


def _reduce(kind: str, x: TracedValue, dims: int | Sequence[int] | None = None) -> TracedValue:
    return x.reduce(kind, _dims(x, dims))[0]


lowers("sum mean")(lambda a: _reduce(a.op, a.self, getattr(a, "dim", None)))
lowers("amax amin")(lambda a: _reduce(a.op[1:], a.self, a.dim))


@lowers("argmax argmin")
def _position(a: Args) -> TracedValue:
    _require(greatest(a.self.count // product(a.out)) < 2**31)
    return _reduce("argmax", a.self if a.op.endswith("max") else apply("neg", a.self), a.dim)


@lowers("max min")
def _extreme(a: Args) -> TracedValue | tuple[TracedValue, TracedValue]:
    if hasattr(a, "other"):
        return apply(f"{a.op}imum", a.self, a.other)
    return (_reduce(a.op, a.self, a.dim), _position(a)) if hasattr(a, "dim") else _reduce(a.op, a.self)


@lowers("norm linalg_vector_norm frobenius_norm")
def _norm(a: Args) -> TracedValue:
    order, dims = getattr(a, "ord", getattr(a, "p", None)), getattr(a, "dim", None)
    if order in (2, None):
        return apply("sqrtf", _reduce("sum", apply("square", a.self), dims))
    _require(order in (1, math.inf))
    return _reduce("sum" if order == 1 else "max", apply("fabsf", a.self), dims)


@lowers("var std")
def _spread(a: Args) -> TracedValue:
    correction = getattr(a, "correction", getattr(a, "unbiased", None))
    length = a.self.count // product(a.out)
    freedom = length - (1 if correction is None else correction)
    _require(freedom > 0 if isinstance(freedom, float) else least(freedom) > 0)
    variance = a.self.reduce("moments", _dims(a.self, getattr(a, "dim", None)), "mean", "variance")[1]
    variance = variance * length / freedom if isinstance(length, Size) else variance * (length / freedom)
    return apply("sqrtf", variance) if a.op == "std" else variance


@lowers("softmax _softmax log_softmax _log_softmax logsumexp")
def _softmax(a: Args) -> TracedValue:
    peak, total = a.self.reduce("softmax", _dims(a.self, a.dim), "peak", "total")
    if a.op == "logsumexp":
        return peak + apply("logf", total)
    if "log" in a.op:
        return a.self - peak - apply("logf", total)
    return apply("expf", a.self - peak) * apply("reciprocal", total)


@lowers("cross_entropy_loss")
def _cross_entropy(a: Args) -> TracedValue:
    x = a.self
    _require(len(x.shape) == 2 and a.target.dtype == "int64" and a.weight is None and not a.label_smoothing)
    _require(greatest(x.shape[1]) < 2**24)  # labels are compared as floats
    labels = a.target.reshape(x.shape[0], 1)
    classes = TracedValue(x.graph, x.shape[1:], Load(None, dense(x.shape[1])))
    picked = _reduce("sum", apply("where", apply("eq", classes, labels), x, 0.0), 1)
    peak, total = x.reduce("softmax", {1}, "peak", "total")
    counted = apply("ne", labels, a.ignore_index)
    losses = apply("where", counted, peak - picked + apply("logf", total), 0.0)
    if a.reduction == 0:
        return losses
    return _reduce("sum", losses) / _reduce("sum", counted) if a.reduction == 1 else _reduce("sum", losses)


@lowers("cumsum cumprod")
def _scan(a: Args) -> TracedValue:
    x, (dim,) = a.self, _dims(a.self, a.dim)
    _require(product(x.shape[dim + 1 :]) == 1 and x.shape[dim] != 1)
    pattern = simplest([(x.count // x.shape[dim], 1), (x.shape[dim], 0)])
    expr = x.changed(lambda load: separated(load, pattern))
    return x.graph.add(Map(x.graph.buffer(a.op, x.shape, a.out_dtype), expr, a.op, x.shape[dim]))[0]


def per_channel(weight: TracedValue, rank: int) -> TracedValue:
    return weight.reshape(weight.count, *[1] * (rank - 2))


def _affine(
    x: TracedValue, weight: TracedValue | None, bias: TracedValue | None, by_channel: bool = True
) -> TracedValue:
    if weight is not None:
        x = x * (per_channel(weight, len(x.shape)) if by_channel else weight)
    return x if bias is None else x + (per_channel(bias, len(x.shape)) if by_channel else bias)


def _standardise(x: TracedValue, dims: Sequence[int], eps: Operand) -> tuple[TracedValue, TracedValue, TracedValue]:
    mean, variance = x.reduce("moments", _dims(x, dims), "mean", "variance")
    return (x - mean) * apply("inverse_root", variance + eps), mean, variance


@lowers("layer_norm")
def _layer_norm(a: Args) -> TracedValue:
    x = a.input.reshape(*a.out)  # without its order in memory, since the result is row-major
    return _affine(_standardise(x, range(-len(a.normalized_shape), 0), a.eps)[0], a.weight, a.bias, False)


@lowers("rms_norm")
def _rms_norm(a: Args) -> TracedValue:
    mean_square = _reduce("mean", apply("square", a.input), range(-len(a.normalized_shape), 0))
    return _affine(
        a.input * apply("inverse_root", mean_square + (2**-23 if a.eps is None else a.eps)), a.weight, None, False
    )


@lowers("group_norm")
def _group_norm(a: Args) -> TracedValue:
    groups = a.input.shape[0] * a.num_groups
    normal = _standardise(a.input.reshape(groups, a.input.count // groups), [1], a.eps)[0]
    return _affine(normal.reshape(*a.out), a.weight, a.bias)


@lowers("batch_norm instance_norm")
def _channel_norm(a: Args) -> TracedValue:
    x, rank = a.input, len(a.out)
    if not (a.training if a.op == "batch_norm" else a.use_input_stats):
        scale = apply("inverse_root", per_channel(a.running_var, rank) + a.eps)
        return _affine((x - per_channel(a.running_mean, rank)) * scale, a.weight, a.bias)
    _require(a.op == "batch_norm" or a.running_mean is None)
    normal, mean, variance = _standardise(x, [0] * (a.op == "batch_norm") + list(range(2, rank)), a.eps)
    if a.running_mean is not None:
        length = x.count // x.shape[1]
        for running, batch, factor in (
            (a.running_mean, mean, ""),
            (a.running_var, variance, f" * ({length} / {length - 1})"),
        ):
            target, source = running.write_out(), batch.write_out()
            lerp = f"lerp_({source.python}.view(-1){factor}, {a.momentum})"
            update = f"{target.python}.{lerp}"
            if target.dtype != source.dtype:
                update = f"{target.python}.copy_({target.python}.float().{lerp})"
            x.graph.effects.append(Call(update, (target, source), ()))
    return _affine(normal, a.weight, a.bias)


@lowers("max_pool1d max_pool2d max_pool3d avg_pool1d avg_pool2d avg_pool3d")
def _pool(a: Args) -> TracedValue:
    rank = int(a.op[-2])

    def each(setting: int | Sequence[int]) -> list[int]:
        return (([setting] if isinstance(setting, int) else list(setting)) * rank)[:rank]

    settings = (a.kernel_size, a.stride or a.kernel_size, a.padding, getattr(a, "dilation", 1))
    windows = list(zip(*map(each, settings), strict=True))
    if a.op.startswith("max"):
        return a.self.pool("max", a.out, windows)
    _require(not a.ceil_mode and (a.count_include_pad or not any(each(a.padding))))
    divisor = getattr(a, "divisor_override", None) or math.prod(each(a.kernel_size))
    return a.self.pool("short_sum", a.out, windows) / divisor


@lowers("adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d")
def _adaptive_pool(a: Args) -> TracedValue:
    x, rank = a.self, int(a.op[-2])
    pairs = list(zip(x.shape[-rank:], a.out[-rank:], strict=True))
    _require(all(size % out == 0 for size, out in pairs))
    blocks = x.reshape(*x.shape[:-rank], *(part for size, out in pairs for part in (out, size // out)))
    return _reduce("mean", blocks, range(1 - 2 * rank, 0, 2))
