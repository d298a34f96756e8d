import torch
import torch.nn as nn


class Model(nn.Module):
    """The free energy of a linear layer's clamped logits."""

    def __init__(self, features, classes):
        super().__init__()
        self.linear = nn.Linear(features, classes)

    def forward(self, x):
        logits = torch.clamp(self.linear(x) * 4.0, min=-20.0, max=20.0)
        return -torch.logsumexp(logits, dim=1)


batch_size = 1024
features = 32
classes = 1024


def get_inputs():
    return [torch.randn(batch_size, features)]


def get_init_inputs():
    return [features, classes]
