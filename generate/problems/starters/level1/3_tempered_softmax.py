import torch
import torch.nn as nn


class Model(nn.Module):
    """Softmax over each row of biased logits, at a temperature."""

    def __init__(self, temperature):
        super().__init__()
        self.temperature = temperature

    def forward(self, logits, bias):
        return torch.softmax((logits + bias) / self.temperature, dim=-1)


rows = 512
classes = 2048


def get_inputs():
    return [torch.randn(rows, classes), torch.randn(classes)]


def get_init_inputs():
    return [0.7]
