import torch
import torch.nn as nn


class Model(nn.Module):
    """AlexNet's first convolution."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 96, kernel_size=11, stride=4, padding=2)

    def forward(self, images):
        return self.conv(images)


batch_size = 100
side = 224


def get_inputs():
    return [torch.randn(batch_size, 3, side, side)]


def get_init_inputs():
    return []
