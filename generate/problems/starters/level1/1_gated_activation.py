import torch
import torch.nn as nn


class Model(nn.Module):
    """A SiLU gate with a soft cap on its result."""

    def __init__(self, cap):
        super().__init__()
        self.cap = cap

    def forward(self, gate, value):
        y = gate * torch.sigmoid(gate) * value
        return y / (1 + y.abs() / self.cap)


rows = 512
width = 2048


def get_inputs():
    return [torch.randn(rows, width), torch.randn(rows, width)]


def get_init_inputs():
    return [30.0]
