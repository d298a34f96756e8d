import torch
import torch.nn as nn


class Model(nn.Module):
    """Softmax over long rows."""

    def __init__(self):
        super().__init__()

    def forward(self, x):
        return torch.softmax(x, dim=1)


rows = 4096
width = 65536


def get_inputs():
    return [torch.randn(rows, width)]


def get_init_inputs():
    return []
