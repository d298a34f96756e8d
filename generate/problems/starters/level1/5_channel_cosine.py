import torch
import torch.nn as nn


class Model(nn.Module):
    """The cosine between two feature maps at every pixel."""

    def __init__(self):
        super().__init__()

    def forward(self, a, b):
        return (a * b).sum(dim=1) / torch.sqrt((a * a).sum(dim=1) * (b * b).sum(dim=1) + 1e-12)


batch_size = 8
channels = 32
side = 64


def get_inputs():
    return [torch.randn(batch_size, channels, side, side), torch.randn(batch_size, channels, side, side)]


def get_init_inputs():
    return []
