import torch
import torch.nn as nn
import torch.nn.functional as F


class Model(nn.Module):
    """A convolution, a leaky ReLU and 2 x 2 max pooling."""

    def __init__(self, channels):
        super().__init__()
        self.conv = nn.Conv2d(3, channels, 3, padding=1)

    def forward(self, x):
        return F.max_pool2d(F.leaky_relu(self.conv(x), 0.1), 2)


batch_size = 8
channels = 32
side = 64


def get_inputs():
    return [torch.randn(batch_size, 3, side, side)]


def get_init_inputs():
    return [channels]
