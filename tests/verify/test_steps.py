"""Near a step of the reference, such as `round`, a right kernel may land on either side. Elsewhere it may not."""

import pytest
import torch
from candidate_kit import candidate, problem
from kernelgrove.verify.judge.steps import MovingBeforeSteps

ROWS = "y = x.new_empty(len(x), dtype=torch.long)\nlaunch(len(x), x, y)\nreturn y"
LARGEST = """float top = -INFINITY;
    for (int j = 0; j < 2; ++j) {
        float value = 0.03f * x[2 * i + j] + 1;
        value *= 1 + (x[2 * i] != x[2 * i + 1]) * j * ERROR;
        if (value > top) top = value, y[i] = j;
    }"""
# The sizes are such that an error of 2e-6 often crosses a step, and PyTorch's own seldom does.
CASES = {
    "round": (
        problem("return (30.1 * x).round()", "torch.randn(16, 1024)"),
        {"body": "y[i] = rintf(30.1f * x[i] * (1 + ERROR));"},
    ),
    "floor_in_place": (
        problem("return (30.1 * x).floor_()", "torch.randn(16, 1024)"),
        {"body": "y[i] = floorf(30.1f * x[i] * (1 + ERROR));"},
    ),
    "comparison": (
        problem("return x + (0.03 * x + 1 > 1.01)", "torch.randn(32, 1024)"),
        {"body": "y[i] = x[i] + ((0.03f * x[i] + 1) * (1 + ERROR) > 1.01f);"},
    ),
    "argmax": (
        problem("return (0.03 * x + 1).argmax(1)", "torch.randn(16384, 2)"),
        {"body": LARGEST, "forward": ROWS, "pointers": "const float *x, long *y"},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_an_error_as_small_as_a_fast_intrinsics_may_cross_a_step_and_a_larger_may_not(verifier, device, case):
    task, parts = CASES[case]
    right, wrong = (
        verifier.verify(task, candidate(device, **parts).replace("ERROR", error)) for error in ("2e-6f", "1e-4f")
    )
    assert (right.status, right.precision) == ("verified", "fp32"), right.detail
    assert wrong.status == "incorrect", wrong.detail


@pytest.mark.parametrize(("error", "status"), [("0", "verified"), ("0.02f", "incorrect")])
def test_a_step_has_more_leeway_only_on_inputs_whose_last_bits_move_it_more(verifier, device, error, status):
    """On the offset trial, an honest mean is off by a thousand times more than on the others."""
    body = f"""float sum = 0;
        for (int k = 0; k < 16; ++k) sum += x[i / 16 * 16 + k];
        y[i] = rintf(4.1f * (x[i] - sum / 16) + {error});"""
    for draw in range(12):  # Each problem gets its own seeds.
        task = problem(
            "return (4.1 * (x - x.mean(1, keepdim=True))).round()", "torch.randn(64, 16)", f"self.n = {draw}"
        )
        verdict = verifier.verify(task, candidate(device, body))
        assert verdict.status == status, verdict.detail


@pytest.mark.parametrize(
    ("forward", "values"),
    [
        ("x.round()", [0.1, 0.5, 1.5, 2.5]),
        ("x.floor()", [0.1, 1, 2]),
        ("x.sign()", [0.1, 0]),
        ("x >= 0.1", [0.1]),
        ("x > 0.1", [0.1]),
        ("x.argmax()", [0.05, 0.1, 0.1, 0.1]),
        ("x.view(2, 2).argmin(0)", [0.1, 0.7, 0.1, 0.7]),
    ],
)
def test_a_value_that_lies_exactly_on_a_step_has_one_right_side(forward, values):
    x = torch.tensor(values, dtype=torch.float64)
    for move in (1e-6, -1e-6):
        with MovingBeforeSteps(move):
            moved = eval(forward, {"x": x})
        assert torch.equal(moved, eval(forward, {"x": x}))


def test_inputs_are_not_moved_since_a_kernel_can_compare_them_exactly():
    x = torch.tensor([1, 1 + 2.0**-23], dtype=torch.float64)
    for move in (1e-6, -1e-6):
        with MovingBeforeSteps(move):
            assert x.argmax() == 1
