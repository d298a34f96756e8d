import torch
import torch.nn as nn


class Model(nn.Module):
    """A smooth absolute error, averaged over each sample."""

    def __init__(self, eps):
        super().__init__()
        self.eps = eps

    def forward(self, prediction, target):
        return torch.sqrt((prediction - target) ** 2 + self.eps**2).mean(dim=1)


batch_size = 64
length = 16384


def get_inputs():
    return [torch.randn(batch_size, length), torch.randn(batch_size, length)]


def get_init_inputs():
    return [1e-3]
