"""Which of PyTorch's operators multiply matrices, and so have a reduced precision, and which have steps."""

MATRIX_PRODUCTS = {"mm", "bmm", "mv", "dot", "vdot"}
PRODUCTS_WITH_ADDEND = {"addmm", "baddbmm", "addbmm", "addmv", "_addmm_activation"}
RECURRENT_LAYERS = ("lstm", "gru", "rnn_tanh", "rnn_relu")
_FUSED_PRODUCTS = ("convolution", "attention", "rnn", "lstm", "gru", "_transformer_encoder", "_trilinear")

COMPARISONS = {"gt", "ge", "lt", "le", "threshold"}
SELECTIONS = {"argmax", "argmin", "max", "min", "topk", "sort"}
STEPS = {"round", "floor", "ceil", "trunc", "sign", "hardshrink", *COMPARISONS, *SELECTIONS}


def is_product(name: str) -> bool:
    return name in MATRIX_PRODUCTS or name in PRODUCTS_WITH_ADDEND or any(part in name for part in _FUSED_PRODUCTS)
