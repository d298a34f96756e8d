"""Small problems, each aimed at one path through the rules. Odd sizes leave spare threads and forbid vectors."""

import textwrap


def problem(forward, *inputs, init="pass"):
    """Inputs are shapes of random floats, or expressions; `forward` calls them x, y and z."""
    values = ", ".join(each if isinstance(each, str) else f"torch.randn({each})" for each in inputs)
    *statements, result = forward.split("; ")
    body = textwrap.indent("\n".join([*statements, f"return {result}"]), " " * 8)
    return f"""import torch
import torch.nn as nn
import torch.nn.functional as F

class Model(nn.Module):
    def __init__(self):
        super(Model, self).__init__()
        {init}

    def forward(self, {", ".join("xyz"[: len(inputs)])}):
{body}

def get_inputs():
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
