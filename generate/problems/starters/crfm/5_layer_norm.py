import torch
import torch.nn as nn


class Model(nn.Module):
    """Layer normalisation of a few very large samples."""

    def __init__(self, sample_shape):
        super().__init__()
        self.norm = nn.LayerNorm(sample_shape)

    def forward(self, x):
        return self.norm(x)


batch_size = 16
sample_shape = (64, 256, 256)


def get_inputs():
    return [torch.randn(batch_size, *sample_shape)]


def get_init_inputs():
    return [sample_shape]
