"""Candidates that keep an address from one call to the next, as a tensor map or a CUDA graph does."""

import pytest
from candidate_kit import ELEMENTWISE, candidate, problem

PROBLEM = problem("return x.relu()", "torch.rand(64, 1024)")
ADDRESS = """
import types, weakref
def address(tensor):
    where = tensor.data_ptr()
    return types.SimpleNamespace(data_ptr=lambda: where)
CALLS = []
"""
STALE = {
    "input": "CALLS.append(address(x))\ny = torch.empty_like(x)\nlaunch(x.numel(), CALLS[0], y)\nreturn y",
    "input_after_warming_up": (
        "CALLS.append(address(x))\ny = torch.empty_like(x)\nlaunch(x.numel(), CALLS[:14][-1], y)\nreturn y"
    ),
    # PyTorch's CUDA allocator gives a block out again once it is free. The CPU's need not, so this acts that out.
    "output": (
        "y = torch.empty_like(x)\nsame_block = not CALLS or CALLS[-1]() is None\n"
        "CALLS.append(weakref.ref(y.untyped_storage()))\nlaunch(x.numel() if same_block else 1, x, y)\nreturn y"
    ),
    "temporary": (
        "t = x.clone()\nsame_block = not CALLS or CALLS[-1]() is None\nCALLS.append(weakref.ref(t.untyped_storage()))\n"
        "y = torch.empty_like(x)\nlaunch(x.numel() if same_block else 1, t, y)\nreturn y"
    ),
}


@pytest.mark.parametrize("kept", STALE)
def test_an_address_that_is_kept_goes_stale(verifier, device, kept):
    for _ in range(2):  # The inputs move forth for one candidate, and back for the next.
        verdict = verifier.verify(PROBLEM, candidate(device, forward=STALE[kept], top=ADDRESS))
        assert verdict.status == "incorrect", verdict.detail


def test_a_stale_address_shows_in_a_mean_that_a_shift_would_hardly_move(verifier, device):
    mean = problem("return (x * x).mean(1)", "torch.rand(1, 1 << 20)")
    body = "double sum = 0; for (long k = 0; k < 1 << 20; ++k) sum += x[k] * x[k]; y[0] = sum / (1 << 20);"
    forward = "CALLS.append(address(x))\ny = x.new_empty(1)\nlaunch(1, CALLS[{}], y)\nreturn y"
    stale, fresh = (candidate(device, body, forward.format(call), top=ADDRESS) for call in (0, -1))
    verdicts = [verifier.verify(mean, code) for code in (stale, fresh, stale)]
    assert [verdict.status for verdict in verdicts] == ["incorrect", "verified", "incorrect"]
    assert "addresses change" in verdicts[0].detail


def test_what_is_kept_for_each_address_is_fine(verifier, device):
    forward = "x = KEPT.setdefault(x.data_ptr(), x)\n" + ELEMENTWISE
    assert verifier.verify(PROBLEM, candidate(device, forward=forward, top="KEPT = {}")).status == "verified"


def test_a_read_past_the_end_is_incorrect_wherever_the_input_lies(verifier, device):
    squares = problem("return (x * x).sum()", "torch.rand(1000)")
    body = "float sum = 0; for (int k = 0; k < {}; ++k) sum += x[k] * x[k]; y[0] = sum;"
    past, within = (
        candidate(device, body.format(n), "y = x.new_empty(())\nlaunch(1, x, y)\nreturn y") for n in (1008, 1000)
    )
    statuses = [verifier.verify(squares, code).status for code in (past, within, past)]
    assert statuses == ["incorrect", "verified", "incorrect"]
