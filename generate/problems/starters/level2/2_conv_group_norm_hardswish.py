import torch
import torch.nn as nn


class Model(nn.Module):
    """A convolution, group normalisation, a hard Swish and a shift."""

    def __init__(self, channels, groups):
        super().__init__()
        self.conv = nn.Conv2d(3, channels, 3, padding=1)
        self.norm = nn.GroupNorm(groups, channels)

    def forward(self, x):
        x = self.norm(self.conv(x))
        return x * torch.clamp(x + 3, 0, 6) / 6 - 0.25


batch_size = 8
channels = 32
side = 64


def get_inputs():
    return [torch.randn(batch_size, 3, side, side)]


def get_init_inputs():
    return [channels, 8]
