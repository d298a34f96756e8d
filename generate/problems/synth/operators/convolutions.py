"""Convolutions, in one, two and three dimensions."""

from ..draft import Draft, Shape, Value
from .registry import GRID, Group

convolution = Group("convolution", "product", on=GRID, reshapes=True, avoids="affine", gives="affine")
_AXIS_NAMES = {1: ("length",), 2: ("height", "width"), 3: ("depth", "height", "width")}


def resized(draft: Draft, x: Value, formula: str) -> Shape:
    """The spatial axes after a change such as "{} // 2"."""
    sizes = [draft.values(formula.format(axis)) for axis in x.space]
    draft.require(all(full >= 4 and 2 <= toy <= 32 // x.rank for full, toy in sizes))
    names = _AXIS_NAMES[x.rank]
    return tuple(draft.derive(f"out_{name}", formula.format(axis)) for name, axis in zip(names, x.space, strict=True))


def convolve(
    draft: Draft,
    x: Value,
    width: str,
    kernel: int,
    name: str = "conv",
    options: str = "",
    groups: str = "",
    space: Shape | None = None,
    around: str = "{}",
    bias: bool = True,
) -> Value:
    """Unless `options` say otherwise, it is padded to keep the size."""
    options = options or (f", padding={kernel // 2}" if kernel > 1 else "")
    constructor = (
        f"nn.Conv{x.rank}d({x.width}, {width}, kernel_size={kernel}{options}{groups and f', groups={groups}'})"
    )
    shape = (x.shape[0], width, *(space or x.space))
    flops = 2 * draft.count(*shape, x.width) * kernel**x.rank // draft.count(groups or "1")
    draft.cost.flops["direct" if groups else "convolution"] += flops
    call = f"{draft.product(name, constructor, bias)}({x})"
    return draft.step(x, around.format(call), shape, passes=(2 if kernel == 1 or groups else 3) + (around != "{}"))


def _kernel(draft: Draft, x: Value) -> int:
    return draft.pick(*{1: (3, 5, 7, 9), 2: (3, 3, 3, 5), 3: (3,)}[x.rank])


@convolution("Conv{n}d", "a {n}D convolution", weight=9)
def plain(draft: Draft, x: Value) -> Value:
    return convolve(draft, x, draft.new_width(x), _kernel(draft, x))


@convolution("SameConv", "", weight=2, reshapes=False)
def same_width(draft: Draft, x: Value) -> Value:
    draft.tell(f"Conv{x.rank}d", f"a {x.rank}D convolution")
    return convolve(draft, x, x.width, _kernel(draft, x))


@convolution("PointwiseConv{n}d", "a pointwise convolution", weight=3)
def pointwise(draft: Draft, x: Value) -> Value:
    return convolve(draft, x, draft.new_width(x), 1)


@convolution("StridedConv{n}d", "a strided {n}D convolution", weight=2, avoids="affine repeated")
def strided(draft: Draft, x: Value) -> Value:
    space = resized(draft, x, "({} + 1) // 2")
    return convolve(draft, x, draft.new_width(x), 3, options=", stride=2, padding=1", space=space)


@convolution("UnpaddedConv{n}d", "an unpadded {n}D convolution", weight=2)
def unpadded(draft: Draft, x: Value) -> Value:
    space = resized(draft, x, "{} - 2")
    return convolve(draft, x, draft.new_width(x), 3, options=", padding=0", space=space)


@convolution("DilatedConv{n}d", "a dilated {n}D convolution", on="signal image", weight=1.5)
def dilated(draft: Draft, x: Value) -> Value:
    dilation = draft.named("dilation", draft.pick(2, 3, 4), 2)
    return convolve(draft, x, draft.new_width(x), 3, options=f", padding={dilation}, dilation={dilation}")


@convolution("DepthwiseConv{n}d", "a depthwise {n}D convolution", weight=3, reshapes=False)
def depthwise(draft: Draft, x: Value) -> Value:
    return convolve(draft, x, x.width, 7 if x.rank < 3 and draft.chance(0.2) else 3, "depthwise", groups=x.width)


@convolution("GroupedConv{n}d", "a grouped {n}D convolution", reshapes=False, on="signal image")
def grouped(draft: Draft, x: Value) -> Value:
    draft.require(draft.divides(4, x.width))
    before = draft.cost.flops["direct"]
    result = convolve(draft, x, x.width, 3, groups=draft.named("conv_groups", draft.pick(2, 4), 2))
    draft.cost.flops["convolution"] += 2 * (draft.cost.flops["direct"] - before)
    draft.cost.flops["direct"] = before
    return result


@convolution("SeparableConv{n}d", "a depthwise-separable {n}D convolution", weight=1.5)
def separable(draft: Draft, x: Value) -> Value:
    x = convolve(draft, x, x.width, 3, "depthwise", groups=x.width, bias=False)
    return convolve(draft, x, draft.new_width(x), 1, "pointwise")


@convolution("ReflectConv{n}d", "a {n}D convolution with reflection padding", on="signal image", weight=0.7)
def reflected(draft: Draft, x: Value) -> Value:
    draft.cost.moved += 4 * draft.count(*x.shape)
    return convolve(draft, x, draft.new_width(x), 3, options=', padding=1, padding_mode="reflect"')


@convolution("CausalConv1d", "a causal convolution", on="signal", weight=2)
def causal(draft: Draft, x: Value) -> Value:
    kernel = draft.pick(3, 4, 5)
    x = draft.step(x, f"F.pad({x}, ({kernel - 1}, 0))", passes=2)
    return convolve(draft, x, draft.new_width(x), kernel, options=", padding=0")


@convolution("ShortConv", "a causal depthwise convolution over the sequence", on="tokens", reshapes=False)
def short(draft: Draft, x: Value) -> Value:
    layer = draft.product("short_conv", f"nn.Conv1d({x.width}, {x.width}, kernel_size=4, groups={x.width})")
    return draft.step(x, f"{layer}(F.pad({x}.transpose(1, 2), (3, 0))).transpose(1, 2)", passes=7)


@convolution("ConvTranspose{n}d", "a transposed {n}D convolution that doubles the size", weight=3)
def transposed(draft: Draft, x: Value) -> Value:
    space = resized(draft, x, "2 * {}")
    width = draft.new_width(x)
    kernel, options = draft.pick((4, ", padding=1"), (2, ""), (3, ", padding=1, output_padding=1"))
    constructor = f"nn.ConvTranspose{x.rank}d({x.width}, {width}, kernel_size={kernel}, stride=2{options})"
    draft.cost.flops["convolution"] += 4 * draft.count(*x.shape, width) * kernel**x.rank
    return draft.step(x, f"{draft.product('deconv', constructor)}({x})", (x.shape[0], width, *space), passes=4)


@convolution("PatchEmbed", "a patch embedding", on="image", weight=0.7, avoids="affine repeated")
def patch_embedding(draft: Draft, x: Value) -> Value:
    draft.require(draft.divides(4, *x.space) and draft.can_name(x.space))
    width = draft.size("embed_dim", "hidden")
    patches = f"({x.space[0]} // 4) * ({x.space[1]} // 4)"
    layer = draft.product("patch_embed", f"nn.Conv2d({x.width}, {width}, kernel_size=4, stride=4)")
    draft.cost.flops["convolution"] += 2 * draft.count(*x.shape, width)
    shape = (x.shape[0], draft.derive("num_patches", patches), width)
    return draft.step(x, f"{layer}({x}).flatten(2).transpose(1, 2)", shape, "tokens", passes=3)


@convolution("FFTConv", "a long convolution by FFT", on="signal", reshapes=False, float32_only=True, weight=0.7)
def by_fft(draft: Draft, x: Value) -> Value:
    kernel = draft.parameter("long_filter", x.shape[1:], f"torch.randn({{shape}}) / math.sqrt({x.space[0]})")
    draft.line(f"size = 2 * {x}.size(-1)")
    draft.line(f"spectrum = torch.fft.rfft({x}, n=size) * torch.fft.rfft({kernel}, n=size)", x.shape, 8)
    return draft.step(
        x, "torch.fft.irfft(spectrum, n=size)[..., : size // 2]", passes=7 if draft.divides(16, *x.space) else 20
    )
