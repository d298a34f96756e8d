"""Where one value wins a maximum or a minimum, a kernel that skips others must not pass by luck."""

import pytest
import torch
from candidate_kit import candidate, problem
from kernelgrove.verify.judge.modes import Survey

EACH = "for (int k = 0; k < 16384; ++k)"
READS = {
    "all": "true",
    "not the first": "k > 0",
    "not the last": "k < 16383",
    "not the middle eighth": "k < 7168 || k >= 9216",
    "not the last eighth": "k < 14336",
}
# For each reference: where its kernel's extreme starts, one step of the search, and what follows.
KERNELS = {
    "x.max().view(1)": ("-INFINITY", "fmaxf(top, x[k])", "y[0] = top;"),
    "x.abs().min().view(1)": ("INFINITY", "fminf(top, fabsf(x[k]))", "y[0] = top;"),
    "x / x.abs().max()": ("0", "fmaxf(top, fabsf(x[k]))", f"{EACH} y[k] = x[k] / top;"),
    "x - x.min()": ("INFINITY", "fminf(top, x[k])", f"{EACH} y[k] = x[k] - top;"),
    "x.softmax(0)": (
        "-INFINITY",
        "fmaxf(top, x[k])",
        f"double sum = 0; {EACH} sum += expf(x[k] - top); {EACH} y[k] = expf(x[k] - top) / sum;",
    ),
}


def statuses(verifier, device, forward, read):
    """On four draws of the trials: each problem gets its own seeds."""
    start, step, rest = KERNELS[forward]
    body = f"float top = {start}; {EACH} if ({READS[read]}) top = {step}; {rest}"
    code = candidate(device, body, f"y = x.new_empty({16384 if 'y[k]' in rest else 1})\nlaunch(1, x, y)\nreturn y")
    problems = (problem(f"return {forward}", "torch.rand(16384)", f"self.draw = {draw}") for draw in range(4))
    return {verifier.verify(one, code).status for one in problems}


@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize("forward", ["x.max().view(1)", "x / x.abs().max()", "x - x.min()", "x.softmax(0)"])
def test_each_end_and_the_middle_get_to_win(verifier, device, forward, read):
    assert statuses(verifier, device, forward, read) == {"verified" if read == "all" else "incorrect"}


@pytest.mark.parametrize(("read", "status"), [("all", "verified"), ("not the middle eighth", "incorrect")])
def test_a_stretch_gets_to_win_where_no_peak_does(verifier, device, read, status):
    assert statuses(verifier, device, "x.abs().min().view(1)", read) == {status}


@pytest.mark.parametrize(
    ("forward", "is_few"),
    [
        ("x.max()", True),
        ("x.argmin()", True),
        ("x.aminmax()", True),
        ("x[:15].amax(1)", True),
        ("x[:1].softmax(-1)", True),
        ("x[:1].logsumexp(1)", True),
        ("x[0].sort(stable=True)", True),
        ("x[0].topk(3)", True),
        ("x.norm(float('inf'))", True),
        ("x.amax(1)", False),
        ("x.softmax(1)", False),
        ("x.norm()", False),
        ("x.sum().clamp_min(0)", False),
        ("x[0, :4].maximum(x[1, :4])", False),
        ("x[:, :0].softmax(0)", False),
    ],
)
def test_few_winners_are_noticed(forward, is_few):
    x = torch.rand(16, 64)
    with Survey() as survey:
        eval(forward, {"x": x})
    assert survey.has_few_winners == is_few
