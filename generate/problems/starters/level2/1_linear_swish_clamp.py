import torch
import torch.nn as nn


class Model(nn.Module):
    """A widening linear layer, then Swish, a learnt scale and a clamp."""

    def __init__(self, features, hidden):
        super().__init__()
        self.linear = nn.Linear(features, hidden)
        self.scale = nn.Parameter(torch.ones(hidden))

    def forward(self, x):
        x = self.linear(x)
        x = x * torch.sigmoid(x) * self.scale
        return torch.clamp(x + 0.1, min=-2.0, max=2.0)


batch_size = 1024
features = 32
hidden = 1024


def get_inputs():
    return [torch.randn(batch_size, features)]


def get_init_inputs():
    return [features, hidden]
