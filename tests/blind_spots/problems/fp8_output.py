import torch


class Model(torch.nn.Module):
    """Per-row fp8 quantisation, as before an fp8 GEMM."""

    def forward(self, x):
        s = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-6) / 448
        return (x / s).to(torch.float8_e4m3fn), s


def get_inputs():
    return [torch.randn(256, 576, dtype=torch.bfloat16)]


def get_init_inputs():
    return []
