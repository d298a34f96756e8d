"""Activations, arithmetic on each element, and quantisation."""

from ..draft import Draft, Value
from .registry import FLAT, Group

smooth = Group("pointwise", "activation", keeps="ties", avoids="squashed").formula
smooth("GELU", "GELU", "F.gelu({x})", layer="nn.GELU()", weight=6, gives="squashed")
smooth("SiLU", "SiLU", "F.silu({x})", layer="nn.SiLU()", weight=6, gives="squashed")
smooth("Mish", "Mish", "F.mish({x})", layer="nn.Mish()", weight=2, gives="squashed")
smooth("Tanh", "tanh", "torch.tanh({x})", layer="nn.Tanh()", weight=3, gives="squashed")
smooth("Sigmoid", "a sigmoid", "torch.sigmoid({x})", layer="nn.Sigmoid()", weight=2, gives="squashed")
smooth("Softplus", "softplus", "F.softplus({x})", layer="nn.Softplus()", gives="squashed")
smooth("Softsign", "softsign", "F.softsign({x})", 3.4, layer="nn.Softsign()", gives="squashed")
smooth("LogSigmoid", "a log-sigmoid", "F.logsigmoid({x})", layer="nn.LogSigmoid()", weight=0.5, gives="squashed")
smooth("ELU", "ELU", "F.elu({x})", layer="nn.ELU()", weight=2, gives="squashed")
smooth("SELU", "SELU", "F.selu({x})", layer="nn.SELU()", gives="squashed")
smooth("CELU", "CELU", "F.celu({x}, alpha={alpha})", constants={"alpha": (0.5, 1.5, 2.0)}, gives="squashed")
smooth("Tanhshrink", "tanh shrinkage", "F.tanhshrink({x})", 2.5, weight=0.3, gives="squashed")
smooth("QuickGELU", "QuickGELU", "{x} * torch.sigmoid(1.702 * {x})", 3.5, gives="squashed")
smooth("TanhGELU", "GELU in its tanh form", 'F.gelu({x}, approximate="tanh")', weight=2, gives="squashed")
smooth("ErfGELU", "GELU written with erf", "0.5 * {x} * (1.0 + torch.erf({x} / math.sqrt(2.0)))", 5.5, gives="squashed")
smooth("Swish", "Swish with a learnt slope", "{x} * torch.sigmoid({*beta} * {x})", 3.8, gives="squashed")
smooth("Snake", "the Snake activation", "{x} + torch.sin({*frequency} * {x}).pow(2) / {*frequency}", 6, weight=0.5)
smooth("Sine", "a sine activation", "torch.sin({omega} * {x})", 2, constants={"omega": (1.5, 2.0, 3.0)}, weight=0.5)
smooth("Gaussian", "a Gaussian activation", "torch.exp(-0.5 * {x}.square())", 3, weight=0.4, gives="squashed")
smooth("Arctan", "an arctangent", "torch.atan({x})", weight=0.4, gives="squashed")
smooth("Asinh", "an inverse hyperbolic sine", "torch.asinh({x})", weight=0.3, gives="squashed")
smooth("Symlog", "a symmetric logarithm", "torch.sign({x}) * torch.log1p({x}.abs())", 4.5, weight=0.5, gives="squashed")
smooth("Squareplus", "squareplus", "0.5 * ({x} + torch.sqrt({x} * {x} + 4.0))", 5.5, weight=0.4, gives="squashed")
smooth("ISRU", "an inverse square root unit", "{x} * torch.rsqrt(1.0 + {x} * {x})", 4.5, weight=0.4, gives="squashed")
smooth("LogCosh", "log-cosh", "{x} + F.softplus(-2.0 * {x}) - math.log(2.0)", 4.5, weight=0.3, gives="squashed")
smooth(
    "LeakyReLU",
    "a leaky ReLU",
    "F.leaky_relu({x}, {negative_slope})",
    constants={"negative_slope": (0.01, 0.1, 0.2)},
    weight=3,
    gives="squashed",
)
smooth("SoftCap", "a soft cap", "{cap} * torch.tanh({x} / {cap})", 3, constants={"cap": (1.5, 2.0)}, gives="squashed")

flat = Group("pointwise", "activation", avoids="squashed", gives="squashed ties").formula
flat("ReLU", "ReLU", "F.relu({x})", layer="nn.ReLU()", weight=7)
flat("SquaredReLU", "a squared ReLU", "F.relu({x}).square()", 2, weight=1.5)
flat("StarReLU", "StarReLU", "0.8944 * F.relu({x}) ** 2 - 0.4472", 4, weight=0.5)
flat("Hardswish", "hard swish", "F.hardswish({x})", layer="nn.Hardswish()", weight=2)
flat("Hardsigmoid", "a hard sigmoid", "F.hardsigmoid({x})", layer="nn.Hardsigmoid()")
flat("Hardtanh", "a hard tanh", "F.hardtanh({x})", layer="nn.Hardtanh()")
flat("Softshrink", "soft shrinkage", "F.softshrink({x}, {shrinkage})", constants={"shrinkage": (0.1, 0.25)}, weight=0.5)
flat("Clamp", "a clamp", "torch.clamp({x}, -{limit}, {limit})", constants={"limit": (0.75, 1.0, 1.5)})


@Group("pointwise", "activation", avoids="squashed", gives="squashed")("PReLU", "PReLU", on="rows signal image volume")
def prelu(draft: Draft, x: Value) -> Value:
    return draft.step(x, f"{draft.layer('prelu', f'nn.PReLU({x.width})')}({x})", passes=1.3)


halving = Group("pointwise", "activation", reshapes=True, avoids="squashed")


def _halved(draft: Draft, x: Value) -> tuple[str, ...]:
    draft.require(draft.divides(4, x.width) and x.width.isidentifier())
    return x.with_width(f"{x.width} // 2")


@halving("GLU", "a gated linear unit")
def glu(draft: Draft, x: Value) -> Value:
    return draft.step(x, f"F.glu({x}, dim={x.axis})", _halved(draft, x), passes=1.3)


def _gated_halves(name: str, function: str, word: str) -> None:
    @halving(name, f"a {word} gate of one half of the {{width}} on the other")
    def write(draft: Draft, x: Value) -> Value:
        shape = _halved(draft, x)
        draft.line(f"first, second = {x}.chunk(2, dim={x.axis})")
        return draft.step(x, f"{function}(first) * second", shape, passes=2.2)


_gated_halves("SiLUAndMul", "F.silu", "SiLU")
_gated_halves("GELUAndMul", "F.gelu", "GELU")


@halving("Maxout", "a maxout over pairs of features", on=FLAT, weight=0.5)
def maxout(draft: Draft, x: Value) -> Value:
    return draft.step(x, f"{x}.unflatten(-1, (-1, 2)).amax(dim=-1)", _halved(draft, x), passes=3)


affine = Group("pointwise", "arithmetic", keeps="affine squashed").formula
affine(
    "Scale",
    "a constant scale",
    "{x} * {scale}",
    constants={"scale": (0.5, 0.7, 1.5, 2.0)},
    keeps="affine squashed ties",
)
affine("Bias", "a learnt bias", "{x} + {~bias}", 1.3, avoids="affine", weight=2)
affine("Gain", "a learnt gain", "{x} * {*gain}", 1.3, weight=2, keeps="affine squashed ties")
affine("ScaleShift", "a learnt scale and shift", "{x} * {*gamma} + {~shift}", 2.6, weight=2, avoids="affine")
affine("Add", "the addition of a second input", "{x} + {+skip}", 1.5, weight=3)
affine("Subtract", "the subtraction of a baseline", "{x} - {+baseline}", 1.5, weight=0.5)
affine(
    "Lerp",
    "a blend with a second input",
    "torch.lerp({x}, {+other}, {blend})",
    1.5,
    constants={"blend": (0.25, 0.3, 0.6)},
)

paired = Group("pointwise", "arithmetic").formula
paired("Multiply", "a product with a second input", "{x} * {+factor}", 1.5, keeps="ties", weight=1.5)
paired("SigmoidGate", "a sigmoid gate from a second input", "{x} * torch.sigmoid({+gate_logits})", 2.5, keeps="ties")
paired("SiLUGate", "a SiLU gate from a second input", "{x} * F.silu({+z})", 2.5, keeps="ties")
paired("AddCMul", "the addition of a product of two inputs", "torch.addcmul({x}, {+u}, {+w}, value=0.5)", 2, weight=0.5)
paired("Divide", "a division by a smoothed magnitude", "{x} / ({+divisor}.abs() + 1.0)", 3.5, keeps="ties", weight=0.5)
paired("Maximum", "a maximum with a second input", "torch.maximum({x}, {+floor})", 1.5, keeps="ties", weight=0.7)
paired("Minimum", "a minimum with a second input", "torch.minimum({x}, {+ceiling})", 1.5, keeps="ties", weight=0.4)
paired("LogAddExp", "a log-add-exp with a second input", "torch.logaddexp({x}, {+log_prior})", 1.5, weight=0.5)
paired("Hypot", "the magnitude with an imaginary part", "torch.hypot({x}, {+imag})", 1.5, weight=0.4, gives="squashed")
paired("AbsDiff", "the absolute difference from a second input", "({x} - {+anchor}).abs()", 2.5, gives="squashed")
paired(
    "Where",
    "a masked choice between it and a second input",
    "torch.where({?take}, {x}, {+fallback})",
    1.7,
    keeps="ties",
)
paired(
    "DropoutMask",
    "dropout by a given mask",
    "{x} * {?keep} / {keep_prob}",
    2.6,
    constants={"keep_prob": (0.7, 0.8)},
    gives="ties",
)
paired(
    "Reparameterize",
    "the addition of noise of a given log-variance",
    "{x} + {+noise} * torch.exp(0.5 * {+log_var})",
    5,
    weight=0.5,
)
paired("Cubic", "a cubic polynomial", "{x} * (1.0 + {x} * (0.5 + 0.125 * {x}))", 6, keeps="ties", weight=0.3)
paired("CosineModulation", "a cosine modulation", "{x} * torch.cos({+phase})", 2.5, keeps="ties", weight=0.4)


@Group("pointwise", "arithmetic")(
    "FiLM", "a scale and shift for each sample", on="tokens signal image volume", weight=2
)
def film(draft: Draft, x: Value) -> Value:
    shape = (x.shape[0], *x.per_channel) if x.space else (x.shape[0], "1", x.width)
    scale, shift = draft.input("cond_scale", shape), draft.input("cond_shift", shape)
    return draft.step(x, f"{x} * (1.0 + 0.5 * {scale}) + {shift}", passes=2.6)


@Group("pointwise", "arithmetic", gives="ties")("MaskPadding", "the zeroing of padded positions", on="tokens")
def mask_padding(draft: Draft, x: Value) -> Value:
    return draft.step(x, f"{x}.masked_fill(~{draft.padding_mask(x)}.unsqueeze(-1), 0.0)", passes=2.2)


# A value that lies on a step's edge rounds either way, which in half precision most values do.
rounding = Group("quantisation", "mixer", gives="ties rounded", float32_only=True, avoids="ties rounded", weight=1.2)
rounding.formula(
    "FakeQuant",
    "fake quantisation to int8 with a fixed step",
    "torch.clamp(torch.round({x} / {step_size}), -128, 127) * {step_size}",
    4,
    constants={"step_size": (0.1, 0.125)},
)


@rounding("DynamicFakeQuant", "fake quantisation to 4 bits with a scale for each row", on=FLAT)
def dynamic_fake_quant(draft: Draft, x: Value) -> Value:
    draft.line(f"step = {x}.abs().amax(dim=-1, keepdim=True).clamp(min=1e-5) / 7.0", x.shape, 1.5)
    return draft.step(x, f"torch.round({x} / step) * step", passes=3.5)


@rounding("MinMaxFakeQuant", "asymmetric fake quantisation to 4 bits", on=FLAT)
def min_max_fake_quant(draft: Draft, x: Value) -> Value:
    draft.line(f"low, high = torch.aminmax({x}, dim=-1, keepdim=True)", x.shape, 0.6)
    draft.line("step = (high - low).clamp(min=1e-5) / 15.0")
    return draft.step(x, f"torch.round(({x} - low) / step) * step + low", passes=6)


@rounding("GroupFakeQuant", "fake quantisation to 4 bits in groups of features", on=FLAT)
def group_fake_quant(draft: Draft, x: Value) -> Value:
    draft.require(draft.divides(8, x.width) and draft.count(x.width) % 32 == 0)
    draft.line(f"groups = {x}.unflatten(-1, (-1, self.{draft.named('group_size', 32, 8)}))")
    draft.line("step = groups.abs().amax(dim=-1, keepdim=True).clamp(min=1e-5) / 7.0", x.shape, 2)
    return draft.step(x, "(torch.round(groups / step) * step).flatten(-2)", passes=3.5)


@rounding("QuantizeInt8", "quantisation to int8 with a scale for each row", on=FLAT, role="ending")
def quantize_int8(draft: Draft, x: Value) -> Value:
    draft.line(f"row_scale = {x}.abs().amax(dim=-1, keepdim=True).clamp(min=1e-5) / 127.0", x.shape, 1.5)
    draft.also_return("row_scale", (*x.shape[:-1], "1"))
    return draft.step(x, f"torch.round({x} / row_scale).to(torch.int8)", passes=3)


Group("quantisation", "mixer", keeps="ties", avoids="squashed", weight=0.5).formula(
    "MuLaw",
    "mu-law companding",
    "torch.sign({x}) * torch.log1p({mu} * {x}.abs()) / math.log1p({mu})",
    6.5,
    constants={"mu": (7.0, 15.0)},
    gives="squashed",
)
stored = Group("quantisation", "source", on=FLAT, gives="ties rounded")


@stored("DequantizeInt8", "the dequantisation of int8 codes with a scale for each row")
def dequantize_int8(draft: Draft, x: Value) -> Value:
    codes = draft.input("codes", x.shape, "torch.randint(-127, 128, {tuple}, dtype=torch.int8)", "int8")
    scales = draft.input("scales", (*x.shape[:-1], "1"), "0.01 + 0.01 * torch.rand({shape}<dtype>)")
    return draft.step(x, f"{codes}.to({scales}.dtype) * {scales}", passes=2)


@stored("UnpackInt4", "the dequantisation of 4-bit codes that are packed two to a byte")
def unpack_int4(draft: Draft, x: Value) -> Value:
    draft.require(draft.divides(2, x.width))
    half = x.with_width(f"{x.width} // 2")
    packed = draft.input("packed", half, "torch.randint(0, 256, {tuple}, dtype=torch.uint8)", "uint8")
    scales = draft.input("scales", (*x.shape[:-1], "1"), "0.1 + 0.2 * torch.rand({shape}<dtype>)")
    draft.line(f"nibbles = torch.stack([{packed} & 15, {packed} >> 4], dim=-1).flatten(-2)", x.shape, 1.5)
    return draft.step(x, f"(nibbles.to({scales}.dtype) - 7.5) * {scales}", passes=3)
