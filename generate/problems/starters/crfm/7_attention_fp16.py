import torch
import torch.nn as nn
import torch.nn.functional as F


class Model(nn.Module):
    """Scaled dot-product attention in float16, with no mask."""

    def __init__(self):
        super().__init__()

    def forward(self, query, key, value):
        return F.scaled_dot_product_attention(query, key, value)


batch_size = 8
heads = 32
tokens = 2048
head_size = 64


def get_inputs():
    return [torch.randn(batch_size, heads, tokens, head_size, dtype=torch.float16) for _ in range(3)]


def get_init_inputs():
    return []
