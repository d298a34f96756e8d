"""Small problems, each aimed at one path through the rules. Odd sizes leave spare threads and forbid vectors."""

import textwrap


def problem(forward, *inputs, init="pass", dtype=None, **varying):
    """Inputs are shapes of random floats, or expressions; `forward` calls them x, y, z and w.

    A size that varies is given as its least, its usual and its greatest value. Shapes that use it are text.
    """
    typed = f", dtype=torch.{dtype}" if dtype else ""
    values = ", ".join(each if "torch." in str(each) else f"torch.randn({each}{typed})" for each in inputs)
    init += f"; self.to(torch.{dtype})" if dtype else ""
    ranges = {name: (low, high) for name, (low, _, high) in varying.items()}
    defaults = ", ".join(f"{name}={usual}" for name, (_, usual, _) in varying.items())
    *statements, result = forward.split("; ")
    body = textwrap.indent("\n".join([*statements, f"return {result}"]), " " * 8)
    return f"""import torch
import torch.nn as nn
import torch.nn.functional as F

class Model(nn.Module):
    def __init__(self):
        super(Model, self).__init__()
        {init}

    def forward(self, {", ".join("xyzw"[: len(inputs)])}):
{body}

{f"VARYING = {ranges}" * bool(ranges)}
def get_inputs({defaults}):
    return [{values}]

def get_init_inputs():
    return []
"""


CASES = {
    "activations": problem(
        "[F.gelu(x), F.gelu(x, approximate='tanh'), F.mish(x), F.softplus(x, 2), F.selu(x), F.hardswish(x), "
        "F.logsigmoid(x), F.silu(x).tanh(), F.leaky_relu(x, 0.2) ** 3, 1 - x.clamp(min=0.5) / 3, x > 0.25, "
        "torch.min(x, torch.tensor(0.5)), torch.where(x < 0, x.sign(), x.abs().sqrt()), F.glu(x), F.relu6(x)]",
        (7, 44),
    ),
    "views": problem(
        "a, b = (x * 2).chunk(2, dim=2); "
        "a.transpose(0, 1) * b.permute(1, 0, 2) + y[:, None], x[1:, ::2, 1:9].flip(2).relu(), "
        "(x.transpose(1, 2).reshape(8, -1) + 1).t().reshape(-1, 10).sum(1), x.masked_fill(z, -1.0)",
        (5, 6, 16),
        (6, 8),
        "torch.rand(6, 1) > 0.5",
    ),
    "in_place": problem(
        "h = x + 1; old = h * 2; h += y; h.relu_(); h *= old; F.hardtanh(h, inplace=True)", (9, 12), (12,)
    ),
    "rows": problem(
        "x.softmax(1), y.log_softmax(-1), z.logsumexp(1).tanh(), x.std(1), y / y.norm(dim=1, keepdim=True)",
        (5, 2052),
        (37, 70),
        (301, 6),
    ),
    "columns": problem(
        "x.softmax(1), x.amin(1), x.mean((0, 2)), y.max(0), x.argmin(1), y.round().argmax(1), y.var(0)",
        (3, 50, 37),
        (300, 5),
    ),
    "few_long_rows": problem(
        "F.layer_norm(x, x.shape[1:]), x.softmax(1), F.smooth_l1_loss(x, x.flip(0)), y.abs().sum(0), x.argmax()",
        (2, 40004),
        (33001, 3),
    ),
    "norms": problem(
        "self.batch(x), self.group(x).relu(), self.instance(x), self.layer(x), self.rms(x)",
        (4, 6, 5, 8),
        init="self.batch = nn.BatchNorm2d(6); self.group = nn.GroupNorm(2, 6); self.layer = nn.LayerNorm((5, 8)); "
        "self.instance = nn.InstanceNorm2d(6, affine=True); self.rms = nn.RMSNorm(8, 1e-5)",
    ),
    "pools": problem(
        "F.max_pool2d(x * y, 3, 2, 1, ceil_mode=True).tanh(), F.avg_pool2d(x + 1, 3, 1, 1), F.avg_pool3d(x, 2), "
        "F.max_pool1d(x[0], 4, 1, 2, 3), F.adaptive_avg_pool2d(x, (2, 3)), F.max_pool2d(x, 2).sum(1)",
        (2, 4, 10, 12),
        (4, 1, 1),
    ),
    "padded_views": problem(
        "F.max_pool2d(x.flip(2).transpose(2, 3) * y, 3, 1, 1), F.avg_pool2d(x[1:, :, 2:].masked_fill(z, 2.0), 3, 2, 1)",
        (3, 2, 9, 7),
        (),
        "torch.rand(7, 7) > 0.5",
    ),
    "scans": problem(
        "(x.abs() * y).cumsum(1), x.abs().flip(1).cumsum(-1), x.sigmoid().cumprod(1)",
        (11, 600),
        "torch.rand(11, 600) > 0.5",
    ),
    "losses": problem(
        "F.cross_entropy(x, z, ignore_index=3), F.cross_entropy(x, z, reduction='none'), F.mse_loss(x, y), "
        "F.cosine_similarity(x, y), F.kl_div(x.log_softmax(1), y.sigmoid(), reduction='batchmean')",
        (33, 20),
        (33, 20),
        "torch.randint(0, 20, (33,))",
    ),
    "network": problem(
        "h = self.layers(x); self.head(torch.cat([h, x * h], 1).mean((2, 3))).softmax(1)",
        (3, 4, 6, 6),
        init="self.head = nn.Linear(8, 5); self.layers = nn.Sequential(*[layer for _ in range(3) for layer in "
        "(nn.Conv2d(4, 4, 3, padding=1), nn.GroupNorm(2, 4), nn.ReLU(inplace=True), nn.Dropout(0.0))])",
    ),
}

ROTATED = "{0} * z[:, None] + torch.cat((-{0}[..., 8:], {0}[..., :8]), dim=-1) * w[:, None]"
HEADS = "torch.randn(b, t, {}, 16, dtype=torch.bfloat16).transpose(1, 2)"
TOKENS = {"b": (1, 2, 3), "t": (1, 16, 40)}

# The layers of real models, each of which must become one kernel.
LAYERS = {
    "rms_norm": problem(
        "h = x.to(torch.float32); h = h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-5); "
        "self.weight * h.to(x.dtype)",
        "b, t, 72",
        init="self.weight = nn.Parameter(torch.ones(72))",
        dtype="bfloat16",
        **TOKENS,
    ),
    "add_and_layer_norm": problem(
        "h = x + y; h, self.norm(h)",
        "b, t, 96",
        "b, t, 96",
        init="self.norm = nn.LayerNorm(96)",
        dtype="float16",
        **TOKENS,
    ),
    "gated_mlp": problem(
        "self.down(F.silu(self.gate(x)) * self.up(x))",
        "b, t, 16",
        init="self.gate, self.up, self.down = nn.Linear(16, 40), nn.Linear(16, 40), nn.Linear(40, 16)",
        dtype="bfloat16",
        **TOKENS,
    ),
    "gelu": problem(
        "0.5 * x * (1.0 + torch.tanh(0.7978845608 * (x + 0.044715 * torch.pow(x, 3.0))))",
        "b, t, 24",
        dtype="float16",
        **TOKENS,
    ),
    "rotary": problem(
        f"{ROTATED.format('x')}, {ROTATED.format('y')}",
        *(HEADS.format(6), HEADS.format(2), "1, t, 16", "1, t, 16"),
        dtype="bfloat16",
        **TOKENS,
    ),
    **{
        f"batch_norm_{name}": problem(
            "h = self.norm.eval()(x); h += y; h.relu_()",
            *[f"torch.randn(b, 8, side, side).to(memory_format=torch.{name})"] * 2,
            init="self.norm = nn.BatchNorm2d(8)",
            b=(1, 2, 5),
            side=(1, 8, 15),
        )
        for name in ("contiguous_format", "channels_last")
    },
}

CASES |= {
    "halves": problem(
        "x.softmax(1), x.var(1), x.max(1), x.sum(0), x.cumsum(1), F.max_pool1d(x, 3, 1, 1), x.float() * y, "
        "(x * y).half(), y - y.bfloat16().float().relu() > 9, torch.where(x > 0, x, 0.0), z.to(x.dtype) * x, "
        "F.rms_norm(x * 1e-3, [40]), self.norm(x), torch.stack([x, -x], -1)",
        (6, 40),
        "torch.randn(40) / 100",
        "torch.randint(0, 9, (6, 1))",
        init="self.norm = nn.BatchNorm1d(40)",
        dtype="bfloat16",
    ),
    "varying_rows": problem(
        "x.softmax(2), x.mean(1), x.argmax(2), x.cumsum(2), F.layer_norm(x, x.shape[1:]), x[:, :, -1] * y[:, -1:], "
        "x * y[:, None] / x.shape[2] ** 0.5 + x.shape[0], x.transpose(1, 2).flip(1).relu(), y.square().sum()",
        "b, 3, t",
        "b, t",
        b=(1, 4, 9),
        t=(1, 64, 300),
    ),
    "varying_long_rows": problem("x.logsumexp(1), x.std(), y.amax(0)", "2, t", "t, 3", t=(2, 33000, 34001)),
    "varying_calls": problem(
        "b, t, _ = x.shape; q = (x + self.places[:t]).view(b, t, 2, 4).transpose(1, 2); "
        "h = F.scaled_dot_product_attention(q, q, q.tanh(), is_causal=t > 1).transpose(1, 2).reshape(b * t, 8); "
        "c = self.conv(y).relu(); h.sigmoid(), c.flatten(2).softmax(2), (y[:, :, 1:] - y[:, :, :-1]).abs().mean(2), "
        "F.max_pool2d(c, 1, 2) * 2",
        "b, t, 8",
        "b, 2, side, 2 * side",
        init="self.places = nn.Parameter(torch.randn(20, 8)); self.conv = nn.Conv2d(2, 3, 3, 2, 1)",
        b=(1, 2, 4),
        t=(1, 8, 20),
        side=(3, 8, 21),
    ),
}
