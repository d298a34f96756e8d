import torch
import torch.nn as nn


class Model(nn.Module):
    """Llama's residual add followed by RMSNorm, in bf16."""

    def __init__(self, hidden, eps):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(hidden, dtype=torch.bfloat16))
        self.eps = eps

    def forward(self, x, residual):
        h = x + residual
        f = h.float()
        f = f * torch.rsqrt(f.pow(2).mean(-1, keepdim=True) + self.eps)
        return self.weight * f.to(h.dtype), h


def get_inputs():
    return [torch.randn(4, 128, 576, dtype=torch.bfloat16), torch.randn(4, 128, 576, dtype=torch.bfloat16)]


def get_init_inputs():
    return [576, 1e-5]
