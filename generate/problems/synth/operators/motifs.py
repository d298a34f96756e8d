"""Small parts of real networks. Each keeps the shape, so that it can sit on a residual branch."""

from dataclasses import replace

from ..draft import Draft, Value
from .convolutions import convolve
from .products import project
from .registry import FLAT, GRID, Group

motif = Group("product", "motif", on=FLAT, avoids="affine", gives="affine")
_ACTIVATIONS = {
    "GELU": "F.gelu({})",
    "SiLU": "F.silu({})",
    "ReLU": "F.relu({})",
    "SquaredReLU": "F.relu({}).square()",
    "Mish": "F.mish({})",
    "Hardswish": "F.hardswish({})",
    "ELU": "F.elu({})",
    "LeakyReLU": "F.leaky_relu({}, 0.1)",
}


def activation(draft: Draft) -> tuple[str, str]:
    """Its name, and its call with a gap for the argument."""
    return draft.rng.choices(list(_ACTIVATIONS.items()), (5, 5, 3, 1, 1, 1, 1, 1))[0]


def scaled(draft: Draft, x: Value, name: str, *factors: float) -> str:
    full, toy = draft.values(x.width)
    factor = draft.pick(*factors)
    return draft.named(name, max(4, round(full * factor)), max(4, round(toy * min(factor, 1.5))))


@motif("MLP", "", weight=4)
def mlp(draft: Draft, x: Value) -> Value:
    word, call = activation(draft)
    draft.tell("MLP", f"an MLP with {word}")
    hidden = project(draft, x.branch("hidden"), scaled(draft, x, "mlp_size", 2, 4), "fc_in", around=call)
    return project(draft, hidden.branch(x.home), x.width, "fc_out")


@motif("GatedMLP", "", weight=4)
def gated_mlp(draft: Draft, x: Value) -> Value:
    word, call = activation(draft)
    draft.tell({"SiLU": "SwiGLU", "GELU": "GeGLU", "ReLU": "ReGLU"}.get(word, "GatedMLP"), f"an MLP gated by {word}")
    width = scaled(draft, x, "mlp_size", 2, 2.5, 3)
    if draft.chance(0.6):
        gate, up = (draft.linear(name, x, width, bias=False) for name in ("gate_proj", "up_proj"))
        expression = f"{call.format(f'{gate}({x})')} * {up}({x})"
    else:
        draft.line(f"gate, up = {draft.linear('gate_up_proj', x, f'2 * {width}', bias=False)}({x}).chunk(2, dim=-1)")
        expression = f"{call.format('gate')} * up"
    hidden = draft.step(x.branch("hidden"), expression, x.with_width(width), passes=4.5)
    return project(draft, hidden.branch(x.home), x.width, "down_proj", bias=False)


@motif("Adapter", "")
def adapter(draft: Draft, x: Value) -> Value:
    word, call = activation(draft)
    draft.tell("Adapter", f"a bottleneck adapter with {word}")
    hidden = project(
        draft, x.branch("hidden"), scaled(draft, x, "bottleneck", 1 / 8, 1 / 4), "adapter_down", around=call
    )
    return project(draft, hidden.branch(x.home), x.width, "adapter_up")


def _experts(draft: Draft, x: Value, count: str) -> Value:
    """Every expert runs on every token, and `routing` weighs them."""
    width = scaled(draft, x, "expert_size", 1 / 4, 1 / 2)
    up = draft.parameter("experts_in", (count, x.width, width), f"torch.randn({{shape}}) / math.sqrt({x.width})")
    down = draft.parameter("experts_out", (count, width, x.width), f"torch.randn({{shape}}) / math.sqrt({width})")
    draft.matmul(2 * draft.count(*x.shape[:-1], count), x.width, width)
    hidden = activation(draft)[1].format(f'torch.einsum("...d,edh->...eh", {x}, {up})')
    draft.line(f"hidden = {hidden}", (*x.shape[:-1], count, width), 3.5)
    return draft.step(x, f'torch.einsum("...eh,ehd->...d", hidden * routing.unsqueeze(-1), {down})')


@motif("SoftMoE", "a soft mixture of experts")
def soft_experts(draft: Draft, x: Value) -> Value:
    count = draft.named("num_experts", draft.pick(4, 8), 4)
    draft.line(f"routing = F.softmax({draft.linear('router', x, count, bias=False)}({x}), dim=-1)", x.shape, 0.5)
    return _experts(draft, x, count)


@motif("TopKMoE", "a mixture of experts with top-k routing", family="sorting", float32_only=True, weight=1.5)
def routed_experts(draft: Draft, x: Value) -> Value:
    count, k = draft.named("num_experts", draft.pick(4, 6, 8), 4), draft.named("top_k", 2)
    draft.line(f"logits = {draft.linear('router', x, count, bias=False)}({x})", x.shape, 0.5)
    draft.line(f"top_logits, chosen = logits.topk(self.{k}, dim=-1)")
    draft.line("routing = torch.zeros_like(logits).scatter(-1, chosen, F.softmax(top_logits, dim=-1))")
    return _experts(draft, x, count)


@motif("SpatialGating", "a spatial gating unit", on="tokens")
def spatial_gating(draft: Draft, x: Value) -> Value:
    draft.require(draft.can_name(x.shape) and draft.count(x.shape[1]) <= 2500)
    draft.line(
        f"content, mixed = F.gelu({draft.linear('sgu_in', x, f'2 * {x.width}')}({x})).chunk(2, dim=-1)", x.shape, 3
    )
    norm = draft.layer("sgu_norm", f"nn.LayerNorm({x.width})")
    across = draft.linear("sgu_mix", replace(x, shape=(x.shape[0], x.width, x.shape[1])), x.shape[1])
    draft.line(f"mixed = {across}({norm}(mixed).transpose(1, 2)).transpose(1, 2)", x.shape, 5)
    return project(draft, replace(x, name="content * (1.0 + mixed)"), x.width, "sgu_out")


@motif("GatedShortConv", "a gated short convolution", on="tokens", family="convolution")
def gated_short_convolution(draft: Draft, x: Value) -> Value:
    draft.line(f"content, z_gate = {draft.linear('mixer_in', x, f'2 * {x.width}')}({x}).chunk(2, dim=-1)", x.shape)
    conv = draft.product("mixer_conv", f"nn.Conv1d({x.width}, {x.width}, kernel_size=4, groups={x.width})")
    draft.line(f"content = F.silu({conv}(F.pad(content.transpose(1, 2), (3, 0)))).transpose(1, 2)", x.shape, 11)
    return project(draft, replace(x, name="content * F.silu(z_gate)"), x.width, "mixer_out")


gating = Group("pooling", "motif", on=GRID, avoids="affine", keeps="squashed ties")
convolved = Group("convolution", "motif", on=GRID, avoids="affine", gives="affine")


def _spread(x: Value) -> str:
    return f"[:, :{', None' * x.rank}]"


@gating("SqueezeExcite", "squeeze-and-excitation", weight=3, needs="squashed")
def squeeze_excite(draft: Draft, x: Value) -> Value:
    pooled = replace(x, shape=x.shape[:2], layout="rows")
    narrow = scaled(draft, x, "squeeze_channels", 1 / 4, 1 / 2)
    down, up = (
        draft.linear("squeeze", pooled, narrow),
        draft.linear("excite", replace(pooled, shape=(x.shape[0], narrow)), x.width),
    )
    draft.line(f"summary = {draft.pick('F.relu', 'F.silu')}({down}({x}.mean(dim={x.space_dims})))", x.shape, 0.5)
    return draft.step(x, f"{x} * {draft.pick('torch.sigmoid', 'F.hardsigmoid')}({up}(summary)){_spread(x)}", passes=1.3)


@gating("EfficientChannelAttention", "efficient channel attention", needs="squashed")
def efficient_channel_attention(draft: Draft, x: Value) -> Value:
    conv = draft.product("channel_conv", "nn.Conv1d(1, 1, kernel_size=5, padding=2)", bias=False)
    draft.line(f"summary = {conv}({x}.amax(dim={x.space_dims}).unsqueeze(1)).squeeze(1)", x.shape, 0.6)
    return draft.step(x, f"{x} * torch.sigmoid(summary){_spread(x)}", passes=1.3)


@gating("SpatialAttention", "a spatial gate from the channels' mean and maximum", on="signal image", avoids="")
def spatial_attention(draft: Draft, x: Value) -> Value:
    conv = draft.product("spatial_conv", f"nn.Conv{x.rank}d(2, 1, kernel_size=7, padding=3)", bias=False)
    draft.line(f"summary = torch.stack([{x}.mean(dim=1), {x}.amax(dim=1)], dim=1)", x.shape, 1.5)
    return draft.step(x, f"{x} * torch.sigmoid({conv}(summary))", passes=1.3)


@gating("SimAM", "a parameter-free energy gate", on="image", avoids="")
def energy_gate(draft: Draft, x: Value) -> Value:
    draft.line(f"spread = ({x} - {x}.mean(dim=(2, 3), keepdim=True)).square()", x.shape, 2.8)
    return draft.step(
        x, f"{x} * torch.sigmoid(spread / (4 * (spread.mean(dim=(2, 3), keepdim=True) + 1e-4)) + 0.5)", passes=5.3
    )


@convolved("InvertedBottleneck", "", weight=2)
def inverted_bottleneck(draft: Draft, x: Value) -> Value:
    word, call = activation(draft)
    draft.tell("InvertedBottleneck", f"an inverted bottleneck with {word}")
    wide = scaled(draft, x, "expanded_channels", 2, 3, 4)
    hidden = convolve(draft, x.branch("hidden"), wide, 1, "expand", around=call)
    hidden = convolve(draft, hidden, wide, 3, "depthwise", groups=wide, around=call)
    return convolve(draft, hidden.branch(x.home), x.width, 1, "project")


@convolved("Bottleneck", "", weight=2)
def bottleneck(draft: Draft, x: Value) -> Value:
    word, call = activation(draft)
    draft.tell("Bottleneck", f"a convolutional bottleneck with {word}")
    narrow = scaled(draft, x, "bottleneck_channels", 1 / 2)
    hidden = convolve(draft, x.branch("hidden"), narrow, 1, "reduce", around=call)
    hidden = convolve(draft, hidden, narrow, 3, around=call)
    return convolve(draft, hidden.branch(x.home), x.width, 1, "restore")


@convolved("GatedConv", "a convolution gated by tanh and a sigmoid", gives="squashed", weight=1.5)
def gated_convolution(draft: Draft, x: Value) -> Value:
    both = convolve(draft, x.branch("hidden"), f"2 * {x.width}", 3, "gated_conv")
    draft.line(f"content, opening = {both}.chunk(2, dim=1)")
    return draft.step(x, "torch.tanh(content) * torch.sigmoid(opening)", passes=4)


@convolved("LargeKernelAttention", "a gate from a large, decomposed convolution", on="signal image", gives="")
def large_kernel(draft: Draft, x: Value) -> Value:
    hidden = convolve(draft, x.branch("hidden"), x.width, 5, "local_conv", groups=x.width, bias=False)
    hidden = convolve(draft, hidden, x.width, 3, "dilated_conv", ", padding=3, dilation=3", groups=x.width, bias=False)
    hidden = convolve(draft, hidden, x.width, 1, "channel_mix")
    return draft.step(x, f"{x} * {hidden}", passes=1.5)
