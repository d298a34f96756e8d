import torch
import torch.nn as nn


class Model(nn.Module):
    """A transformer's feed-forward block: RMS norm, a gated MLP and a residual."""

    def __init__(self, width, hidden):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(width))
        self.gate = nn.Linear(width, hidden)
        self.up = nn.Linear(width, hidden)
        self.down = nn.Linear(hidden, width)

    def forward(self, x):
        h = x * torch.rsqrt(x.pow(2).mean(dim=-1, keepdim=True) + 1e-6) * self.gain
        gate = self.gate(h)
        return x + self.down(gate * torch.sigmoid(gate) * self.up(h))


tokens = 2048
width = 32
hidden = 256


def get_inputs():
    return [torch.randn(tokens, width)]


def get_init_inputs():
    return [width, hidden]
