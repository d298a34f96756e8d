"""Pooling, resampling and changes of layout."""

from typing import Any

from ..draft import Draft, Value
from .convolutions import resized
from .registry import FLAT, GRID, Group

pooling = Group("pooling", "mixer", on=GRID, reshapes=True, avoids="repeated")
layout = Group("layout", "mixer", keeps="affine squashed ties")


def _resampler(group: Group, name: str, phrase: str, call: str, size: str, passes: float, **traits: Any) -> None:
    @group(name, phrase, **({"reshapes": True} | traits))
    def write(draft: Draft, x: Value) -> Value:
        mode = ("linear", "bilinear", "trilinear")[x.rank - 1]
        expression = call.format(x=x, n=x.rank, mode=mode, pad=(1, 1) * x.rank)
        return draft.step(x, expression, (*x.shape[:2], *resized(draft, x, size)), passes=passes)


_MAX: dict[str, Any] = {"keeps": "squashed", "gives": "ties"}
_MEAN: dict[str, Any] = {"keeps": "squashed", "avoids": "affine repeated"}
_resampler(pooling, "MaxPool{n}d", "max pooling", "F.max_pool{n}d({x}, kernel_size=2)", "{} // 2", 3, weight=5, **_MAX)
_resampler(
    pooling,
    "OverlapMaxPool{n}d",
    "overlapping max pooling",
    "F.max_pool{n}d({x}, kernel_size=3, stride=2, padding=1)",
    "({} + 1) // 2",
    4,
    weight=1.5,
    **_MAX,
)
# PyTorch has no 3D average pooling in half precision on the CPU.
_resampler(
    pooling,
    "AvgPool{n}d",
    "average pooling",
    "F.avg_pool{n}d({x}, kernel_size=2)",
    "{} // 2",
    2.5,
    weight=3,
    on="signal image",
    **_MEAN,
)
_resampler(
    pooling,
    "AvgPool3d",
    "average pooling",
    "F.avg_pool3d({x}, kernel_size=2)",
    "{} // 2",
    2.5,
    weight=3,
    on="volume",
    float32_only=True,
    **_MEAN,
)
_resampler(
    pooling,
    "LpPool{n}d",
    "L2 pooling",
    "F.lp_pool{n}d({x}, 2, kernel_size=2)",
    "{} // 2",
    6,
    on="signal image",
    gives="squashed",
    weight=0.5,
)
pooling.formula(
    "PoolMixer",
    "the difference from a local average",
    "F.avg_pool2d({x}, kernel_size=3, stride=1, padding=1, count_include_pad=False) - {x}",
    7,
    on="image",
    reshapes=False,
    keeps="affine",
)
pooling.formula(
    "MorphGradient",
    "a morphological gradient",
    "F.max_pool2d({x}, 3, stride=1, padding=1) + F.max_pool2d(-{x}, 3, stride=1, padding=1)",
    17,
    on="image",
    reshapes=False,
    gives="squashed ties",
    weight=0.5,
)


def _adaptive(kind: str, word: str, **traits: Any) -> None:
    @pooling(f"Adaptive{kind}Pool{{n}}d", f"adaptive {word} pooling", on="signal image", **traits)
    def write(draft: Draft, x: Value) -> Value:
        full, toy = min(map(draft.values, x.space))
        draft.require(full >= 14 and toy >= 8)
        size = draft.named("pooled_size", full // draft.pick(3, 4), 3)
        call = f"F.adaptive_{kind.lower()}_pool{x.rank}d({x}, self.{size})"
        return draft.step(x, call, (*x.shape[:2], *[size] * x.rank), passes=3.5)


_adaptive("Avg", "average", **_MEAN)
_adaptive("Max", "max", weight=0.5, **_MAX)

_LARGER: dict[str, Any] = {"on": GRID, "avoids": "repeated", "gives": "repeated ties"}
_resampler(
    layout,
    "Upsample",
    "nearest-neighbour upsampling",
    'F.interpolate({x}, scale_factor=2, mode="nearest")',
    "2 * {}",
    3,
    **_LARGER,
)
_resampler(
    layout,
    "Interpolate",
    "upsampling by interpolation",
    'F.interpolate({x}, scale_factor=2, mode="{mode}")',
    "2 * {}",
    8,
    **(_LARGER | {"on": "image"}),
)
_resampler(
    layout, "ReflectPad", "reflection padding", 'F.pad({x}, {pad}, mode="reflect")', "{} + 2", 2, weight=0.4, **_LARGER
)
_resampler(
    layout, "ReplicatePad", "edge padding", 'F.pad({x}, {pad}, mode="replicate")', "{} + 2", 2, weight=0.3, **_LARGER
)
_resampler(
    layout, "CircularPad", "circular padding", 'F.pad({x}, {pad}, mode="circular")', "{} + 2", 2, weight=0.3, **_LARGER
)
layout.formula(
    "CyclicShift", "a cyclic shift", "torch.roll({x}, shifts=(-3, -3), dims=(2, 3))", 3, on="image", weight=0.6
)
layout.formula(
    "MirrorAverage",
    "an average with the mirror image",
    "0.5 * ({x} + {x}.flip(-1))",
    3.7,
    on="image",
    weight=0.4,
    gives="repeated ties",
)
layout.formula(
    "LowerTriangle",
    "the zeroing of each matrix's upper triangle",
    "torch.tril({x})",
    1.3,
    on="image",
    weight=0.2,
    gives="ties",
    avoids="affine",
)


@layout("PixelShuffle", "a pixel shuffle", on="image", reshapes=True, avoids="repeated")
def pixel_shuffle(draft: Draft, x: Value) -> Value:
    draft.require(draft.divides(4, x.width) and x.width.isidentifier())
    shape = (x.shape[0], f"{x.width} // 4", *resized(draft, x, "2 * {}"))
    return draft.step(x, f"F.pixel_shuffle({x}, 2)", shape, passes=2)


@layout("PixelUnshuffle", "a space-to-depth rearrangement", on="image", reshapes=True, avoids="repeated", weight=0.6)
def pixel_unshuffle(draft: Draft, x: Value) -> Value:
    draft.require(draft.divides(2, *x.space) and x.width.isidentifier())
    return draft.step(
        x, f"F.pixel_unshuffle({x}, 2)", (x.shape[0], f"4 * {x.width}", *resized(draft, x, "{} // 2")), passes=2
    )


@layout("ChannelShuffle", "a channel shuffle", on=GRID, weight=0.7)
def channel_shuffle(draft: Draft, x: Value) -> Value:
    draft.require(draft.divides(4, x.width))
    groups = draft.named("shuffle_groups", draft.pick(2, 4), 2)
    return draft.step(x, f"{x}.unflatten(1, (self.{groups}, -1)).transpose(1, 2).flatten(1, 2)", passes=1.5)


@layout("Concat", "concatenation with a second input", reshapes=True, weight=1.5, keeps="ties affine")
def concatenate(draft: Draft, x: Value) -> Value:
    draft.require(x.width.isidentifier())
    other = draft.input("context", x.shape)
    return draft.step(x, f"torch.cat([{x}, {other}], dim={x.axis})", x.with_width(f"2 * {x.width}"), passes=1.6)


@layout("Interleave", "interleaving with a second input", on=FLAT, reshapes=True, weight=0.4, keeps="ties affine")
def interleave(draft: Draft, x: Value) -> Value:
    draft.require(x.width.isidentifier())
    other = draft.input("partner", x.shape)
    return draft.step(x, f"torch.stack([{x}, {other}], dim=-1).flatten(-2)", x.with_width(f"2 * {x.width}"), passes=3)


@layout("ToTokens", "a change to a sequence of positions", on="signal image", reshapes=True)
def to_tokens(draft: Draft, x: Value) -> Value:
    draft.require(draft.count(*x.space) <= 4096)
    length = x.space[0] if x.rank == 1 else draft.derive("num_positions", " * ".join(x.space))
    expression = f"{x}{'.flatten(2)' * (x.rank > 1)}.transpose(1, 2).contiguous()"
    return draft.step(x, expression, (x.shape[0], length, x.width), "tokens", passes=2.5)


@layout("TokenShift", "a learnt mix of each token with the one before", on="tokens", keeps="affine")
def token_shift(draft: Draft, x: Value) -> Value:
    mix = draft.parameter("time_mix", (x.width,), "torch.rand({shape})")
    draft.line(f"previous = F.pad({x}, (0, 0, 1, -1))", x.shape, 1.8)
    return draft.step(x, f"{x} + (previous - {x}) * {mix}", passes=4.3)


@layout("Im2Col", "the unfolding of 3x3 patches", on="image", role="ending", reshapes=True, weight=0.3)
def unfold(draft: Draft, x: Value) -> Value:
    shape = (x.shape[0], f"9 * {x.width}", " * ".join(x.space))
    return draft.step(x, f"F.unfold({x}, kernel_size=3, padding=1)", shape, passes=3)


@layout("HaarWavelet", "a Haar wavelet transform", on="signal", reshapes=True, keeps="affine", avoids="repeated")
def haar(draft: Draft, x: Value) -> Value:
    draft.require(draft.divides(2, *x.space) and x.width.isidentifier())
    shape = (x.shape[0], f"2 * {x.width}", *resized(draft, x, "{} // 2"))
    draft.line(f"even, odd = {x}[..., 0::2], {x}[..., 1::2]")
    return draft.step(x, "torch.cat([even + odd, even - odd], dim=1) / math.sqrt(2.0)", shape, passes=3.8)
