import torch
import torch.nn as nn


class Model(nn.Module):
    """The product of two square float32 matrices."""

    def __init__(self):
        super().__init__()

    def forward(self, a, b):
        return a @ b


n = 4096


def get_inputs():
    return [torch.randn(n, n), torch.randn(n, n)]


def get_init_inputs():
    return []
