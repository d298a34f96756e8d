"""Normalisations. They alone may follow a value whose scale depends on the problem's sizes."""

from ..draft import Draft, Value
from .registry import FLAT, GRID, Group

norm = Group("norm", "norm", keeps="ties")


@norm("LayerNorm", "layer normalisation", on=FLAT, weight=7)
def layer_norm(draft: Draft, x: Value) -> Value:
    return draft.step(x, f"{draft.layer('norm', f'nn.LayerNorm({x.width})')}({x})", passes=1.4)


@norm("RMSNorm", "RMS normalisation", on=FLAT, weight=4)
def rms_norm(draft: Draft, x: Value) -> Value:
    return draft.step(x, f"{draft.layer('norm', f'nn.RMSNorm({x.width}, eps=1e-6)')}({x})", passes=1.3)


@norm("OffsetRMSNorm", "RMS normalisation whose gain is stored as an offset from one", on=FLAT)
def offset_rms_norm(draft: Draft, x: Value) -> Value:
    offset = draft.parameter("norm_offset", (x.width,), "0.2 * torch.randn({shape})")
    if draft.dtype == "float32":
        draft.line(f"inv_rms = torch.rsqrt({x}.pow(2).mean(dim=-1, keepdim=True) + 1e-6)", x.shape, 1.5)
        return draft.step(x, f"{x} * inv_rms * (1.0 + {offset})", passes=2.6)
    draft.line(f"inv_rms = torch.rsqrt({x}.float().pow(2).mean(dim=-1, keepdim=True) + 1e-6)", x.shape, 4)
    return draft.step(x, f"({x} * inv_rms).to({x}.dtype) * (1.0 + {offset})", passes=4.5)


@norm("BatchNorm{n}d", "batch normalisation", on=GRID, weight=6)
def batch_norm(draft: Draft, x: Value) -> Value:
    _cancels_bias(draft, x)
    return draft.step(x, f"{draft.layer('bn', f'nn.BatchNorm{x.rank}d({x.width})')}({x})", passes=2.5)


@norm("BatchNorm", "batch normalisation", on="rows", weight=2, avoids="pooled")
def batch_norm_of_rows(draft: Draft, x: Value) -> Value:
    _cancels_bias(draft, x)
    draft.least_batch = 16
    return draft.step(x, f"{draft.layer('bn', f'nn.BatchNorm1d({x.width})')}({x})", passes=2.2)


@norm("InstanceNorm{n}d", "instance normalisation", on=GRID, weight=2)
def instance_norm(draft: Draft, x: Value) -> Value:
    _cancels_bias(draft, x)
    layer = draft.layer("norm", f"nn.InstanceNorm{x.rank}d({x.width}{draft.pick('', ', affine=True')})")
    return draft.step(x, f"{layer}({x})", passes=2)


@norm("GroupNorm", "group normalisation", on="rows " + GRID, weight=4)
def group_norm(draft: Draft, x: Value) -> Value:
    width = draft.count(x.width)
    counts = [
        groups for groups in (2, 3, 4, 8, 16, 32) if width % groups == 0 and width // groups >= (4 if x.space else 16)
    ]
    draft.require(counts and draft.values(x.width)[1] % 2 == 0)
    groups = draft.named("num_groups", draft.pick(*counts[-3:]), 2)
    return draft.step(
        x, f"{draft.layer('norm', f'nn.GroupNorm({groups}, {x.width})')}({x})", passes=2.2 if x.space else 5
    )


@norm("ChannelLayerNorm", "layer normalisation over the channels", on=GRID, weight=1.5)
def channel_layer_norm(draft: Draft, x: Value) -> Value:
    layer = draft.layer("norm", f"nn.LayerNorm({x.width})")
    return draft.step(x, f"{layer}({x}.movedim(1, -1)).movedim(-1, 1)", passes=7)


@norm("FilterResponseNorm", "filter response normalisation", on=GRID, weight=0.7)
def filter_response_norm(draft: Draft, x: Value) -> Value:
    draft.line(f"energy = {x}.square().mean(dim={x.space_dims}, keepdim=True)", x.shape, 1.5)
    gain = draft.parameter("gain", x.per_channel, "torch.rand({shape}) + 0.5")
    return draft.step(x, f"{gain} * {x} * torch.rsqrt(energy + 1e-5)", passes=2.6)


@norm("GlobalResponseNorm", "global response normalisation", on=GRID, weight=0.7, avoids="wild")
def global_response_norm(draft: Draft, x: Value) -> Value:
    draft.line(f"response = torch.linalg.vector_norm({x}, dim={x.space_dims}, keepdim=True)", x.shape, 0.6)
    draft.line("response = response / (response.mean(dim=1, keepdim=True) + 1e-5)")
    return draft.step(x, f"{x} + {draft.parameter('gamma', x.per_channel)} * ({x} * response)", passes=4)


@norm("AdaIN", "instance normalisation to a given style", on="signal image", weight=0.7)
def adaptive_instance_norm(draft: Draft, x: Value) -> Value:
    shape = (x.shape[0], *x.per_channel)
    std, mean = draft.input("style_std", shape, "torch.rand({shape}<dtype>) + 0.5"), draft.input("style_mean", shape)
    _cancels_bias(draft, x)
    return draft.step(x, f"F.instance_norm({x}) * {std} + {mean}", passes=4.6)


@norm("Standardize", "standardisation of the {width}")
def standardize(draft: Draft, x: Value) -> Value:
    draft.line(f"var, mean = torch.var_mean({x}, dim={x.axis}, keepdim=True)", x.shape, 0.8)
    return draft.step(x, f"({x} - mean) / torch.sqrt(var + 1e-5)", passes=2.6)


@norm("MinMaxNorm", "min-max scaling of the {width}", weight=0.5, gives="squashed")
def min_max_norm(draft: Draft, x: Value) -> Value:
    draft.line(f"low, high = torch.aminmax({x}, dim={x.axis}, keepdim=True)", x.shape, 0.7)
    return draft.step(x, f"({x} - low) / (high - low + 1e-5)", passes=2.6)


norm.formula(
    "PixelNorm",
    "RMS normalisation over the channels",
    "{x} * torch.rsqrt({x}.square().mean(dim=1, keepdim=True) + 1e-5)",
    2.8,
    on=GRID,
)
norm.formula(
    "LocalResponseNorm",
    "local response normalisation",
    "F.local_response_norm({x}, size=5, alpha=0.5, k=2.0)",
    11,
    on="signal image",
    weight=0.5,
    avoids="wild",
    float32_only=True,
)
norm.formula(
    "DynamicTanh", "dynamic tanh", "{*gain} * torch.tanh({*alpha} * {x}) + {~shift}", 5, on=FLAT, avoids="wild"
)
norm.formula("L2Normalize", "L2 normalisation", "F.normalize({x}, dim={dim})", 1.8, role="ending", weight=2)
norm.formula("L1Normalize", "L1 normalisation", "F.normalize({x}, p=1.0, dim={dim})", 1.8, role="ending", weight=0.5)


def _cancels_bias(draft: Draft, x: Value) -> None:
    if "affine" in x.facts:
        draft.drop_bias()
