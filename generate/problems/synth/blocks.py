"""Whole blocks of networks, in the many variants that people build."""

from dataclasses import replace

from .compose import Composer, phrases, words
from .draft import Value
from .operators.attention import FORMS
from .operators.convolutions import convolve, resized
from .operators.products import project

_TOKEN_NORMS = ("LayerNorm",) * 4 + ("RMSNorm",) * 4 + ("OffsetRMSNorm", "DynamicTanh")
_GRID_NORMS = (
    ("BatchNorm{n}d",) * 3 + ("GroupNorm",) * 3 + ("InstanceNorm{n}d", "ChannelLayerNorm", "FilterResponseNorm")
)
_ACTIVATIONS = ("ReLU", "ReLU", "SiLU", "SiLU", "GELU", "GELU", "LeakyReLU", "Mish", "Hardswish", "ELU", "PReLU")
_FEED_FORWARD = ("MLP",) * 3 + ("GatedMLP",) * 4 + ("SoftMoE", "TopKMoE", "Adapter")
_ATTENTION = tuple(f"Self{name}" for name, (_, _, weight) in FORMS.items() for _ in range(round(2 * weight)))
_CHANNEL_GATES = ("SqueezeExcite", "SqueezeExcite", "EfficientChannelAttention", "SpatialAttention", "SimAM")


def _first(composer: Composer, x: Value, names: tuple[str, ...]) -> tuple[Value, str]:
    """Choose for the whole block: people use one kind of norm, and one activation, throughout."""
    return composer.named(x, *names), composer.draft.operators[-1]


def _sublayers(composer: Composer, x: Value, *sublayers: tuple[str, tuple[str, ...]]) -> Value:
    norm, before = composer.draft.pick(*_TOKEN_NORMS), composer.draft.chance(0.7)
    for comment, names in sublayers:

        def branch(out: Value, names: tuple[str, ...] = names) -> Value:
            return composer.named(composer.named(out, norm) if before else out, *names)

        x = composer.residual(x, branch, comment)
        x = x if before else composer.named(x, norm)
    return x


def transformer(composer: Composer) -> tuple[str, Value]:
    draft = composer.draft
    if draft.chance(0.15):
        x = composer.named(composer.blank("tokens"), "Embedding", "TokenPositionEmbedding", "SegmentEmbedding")
    else:
        x = composer.given("tokens")
    sublayers = [("Self-attention", _ATTENTION), ("Feed-forward", _FEED_FORWARD)]
    if draft.chance(0.12):
        sublayers.insert(1, ("Cross-attention", ("CrossAttention",)))
    return "TransformerBlock", _head(composer, _sublayers(composer, x, *sublayers))


def mixer(composer: Composer) -> tuple[str, Value]:
    mixing = ("SpatialGating", "GatedShortConv", "TokenMixing", "ShortConv", "TokenShift")
    x = _sublayers(composer, composer.given("tokens"), ("Mix the tokens", mixing), ("Mix the features", _FEED_FORWARD))
    return "MixerBlock", _head(composer, x)


def conditioned(composer: Composer) -> tuple[str, Value]:
    """A condition scales, shifts and gates the branch, as in diffusion transformers."""
    draft, x = composer.draft, composer.given("tokens")
    condition = replace(x, name=draft.input("condition", (x.shape[0], x.width)), shape=(x.shape[0], x.width))
    layer = draft.linear("modulation", condition, f"3 * {x.width}")
    draft.line(f"ada_scale, ada_shift, ada_gate = {layer}(F.silu({condition})).unsqueeze(1).chunk(3, dim=-1)")
    out = draft.step(x.branch("out"), f"F.layer_norm({x}, {x}.shape[-1:]) * (1.0 + ada_scale) + ada_shift", passes=4)
    with draft.aside() as told:
        out = composer.named(out, *_ATTENTION, *_FEED_FORWARD)
    draft.tell(words(told)[0], f"a residual branch of {phrases(told)}, scaled, shifted and gated by a condition")
    x = replace(draft.step(x, f"{x} + (1.0 + ada_gate) * {out}", passes=2.8), facts=frozenset())
    if draft.chance(0.5):
        x = _sublayers(composer, x, ("Feed-forward", _FEED_FORWARD))
    return "AdaLNBlock", _head(composer, x)


def _head(composer: Composer, x: Value) -> Value:
    draft = composer.draft
    if draft.chance(0.6):
        return x
    draft.comment("Head")
    if draft.chance(0.35):
        pools = ("MaskedMeanPool", "MaxOverTime", "AttentionPool", "GlobalAvgPool", "GlobalMaxPool", "GeMPool")
        return composer.named(x, *pools)
    width = draft.named("num_outputs", draft.pick(*((256, 1000, 2048) if draft.device == "cuda" else (16, 100))), 16)
    if x.space:
        draft.full[width] = draft.pick(8, 16, 21, 32)
    x = convolve(draft, x, width, 1, "head") if x.space else project(draft, x, width, "head")
    draft.tell("Head", "an output projection")
    return composer.ending(replace(x, facts=frozenset({"affine"})))


def _convolution(composer: Composer, x: Value, width: str) -> Value:
    composer.draft.tell(f"Conv{x.rank}d", f"a {x.rank}D convolution")
    composer.draft.operators.append("Conv{n}d")
    return replace(convolve(composer.draft, x, width, 3), facts=frozenset({"affine"}))


def _grid(composer: Composer) -> Value:
    return composer.given(composer.draft.pick("image", "image", "image", "image", "signal", "volume"))


def residual_convolutions(composer: Composer) -> tuple[str, Value]:
    draft, x = composer.draft, _grid(composer)
    before, activation = draft.chance(0.4), draft.pick(*_ACTIVATIONS)

    def branch(out: Value) -> Value:
        out, norm = _first(composer, out if before else _convolution(composer, out, x.width), _GRID_NORMS)
        out = _convolution(composer, composer.named(out, activation), x.width)
        if draft.chance(0.3):
            out = composer.named(out, "FiLM", "ClassEmbedding")
        out = composer.named(out, norm)
        if before:
            out = composer.named(out, activation)
            out = composer.named(out, *_CHANNEL_GATES) if draft.chance(0.5) else out
            out = _convolution(composer, out, x.width)
        return out

    x = composer.residual(x, branch)
    if not before:
        x = composer.named(x, activation)
        x = composer.named(x, *_CHANNEL_GATES) if draft.chance(0.5) else x
    return "ResidualBlock", _head(composer, x)


def mobile(composer: Composer) -> tuple[str, Value]:
    draft, x = composer.draft, _grid(composer)

    def spatial(out: Value) -> Value:
        mixing = ("DepthwiseConv{n}d", "GroupedConv{n}d", "LargeKernelAttention", "PoolMixer", "GatedConv", "FFTConv")
        out = composer.named(composer.named(out, *mixing), *_GRID_NORMS)
        out = composer.named(out, *_ACTIVATIONS)
        return composer.named(out, *_CHANNEL_GATES) if draft.chance(0.5) else out

    x = composer.residual(x, spatial, "Mix the positions")
    x = composer.residual(x, lambda out: composer.named(out, "InvertedBottleneck", "Bottleneck"), "Mix the channels")
    return "ConvMixerBlock", _head(composer, x)


def encoder_stage(composer: Composer) -> tuple[str, Value]:
    draft, x = composer.draft, _grid(composer)
    width, activation = draft.new_width(x), draft.pick(*_ACTIVATIONS)
    x, norm = _first(composer, _convolution(composer, x, width), _GRID_NORMS)
    x = _convolution(composer, composer.named(x, activation), width)
    x = composer.named(composer.named(x, norm), activation)
    x = composer.named(x, *_CHANNEL_GATES) if draft.chance(0.4) else x
    if draft.chance(0.5):
        draft.line(f"features = {x}")
        draft.also_return("features", x.shape)
    pools = ("MaxPool{n}d", "OverlapMaxPool{n}d", "AvgPool{n}d", "StridedConv{n}d", "PixelUnshuffle", "LpPool{n}d")
    return "EncoderStage", composer.named(x, *pools)


def decoder_stage(composer: Composer) -> tuple[str, Value]:
    draft, x = composer.draft, _grid(composer)
    resized(draft, x, "2 * {}")
    larger = tuple(f"2 * {axis}" for axis in x.space)
    x = composer.named(x, "ConvTranspose{n}d", "Upsample", "Interpolate", "PixelShuffle")
    x = composer.named(replace(x, shape=(*x.shape[:2], *larger), facts=frozenset()), "Concat", "Add", "SigmoidGate")
    width, activation = draft.new_width(x), draft.pick(*_ACTIVATIONS)
    x, norm = _first(composer, _convolution(composer, x, width), _GRID_NORMS)
    x = composer.named(x, activation)
    if draft.chance(0.5):
        x = composer.named(composer.named(_convolution(composer, x, width), norm), activation)
    return "DecoderStage", _head(composer, x)


_BLOCKS = {
    transformer: 40,
    mixer: 10,
    conditioned: 8,
    residual_convolutions: 13,
    mobile: 15,
    encoder_stage: 6,
    decoder_stage: 8,
}


def block(composer: Composer) -> Value:
    write = composer.draft.rng.choices(list(_BLOCKS), list(_BLOCKS.values()))[0]
    composer.draft.title, x = write(composer)
    return x
