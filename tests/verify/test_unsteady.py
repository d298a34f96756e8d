"""Kernels that are wrong on some calls only, as with a rare race."""

import pytest
from candidate_kit import candidate, problem

PROBLEM = problem("return x.relu()", "torch.rand(64, 1024)")
FORWARD = "CALLS.append(0)\ny = torch.empty_like(x)\nlaunch(x.numel() - 5 * ({wrong}), x, y)\nreturn y"


@pytest.mark.parametrize("call", [3, 18], ids=["in a trial", "while it is timed"])
@pytest.mark.parametrize(("every", "unsteady"), [(3, True), (1, False)])
def test_a_fault_is_unsteady_if_the_next_call_is_right(verifier, device, call, every, unsteady):
    forward = FORWARD.format(wrong=f"len(CALLS) >= {call} and len(CALLS) % {every} == 0")
    verdict = verifier.verify(PROBLEM, candidate(device, forward=forward, top="CALLS = []"))
    assert (verdict.status, verdict.unsteady, "race" in verdict.detail) == ("incorrect", unsteady, unsteady)
    assert ("time" in verdict.seconds) == (call == 18)


def test_a_fault_that_follows_the_inputs_is_steady(verifier, device):
    verdict = verifier.verify(PROBLEM, candidate(device, "y[i] = fminf(fmaxf(x[i], 0.f), 30.f);"))
    assert (verdict.status, verdict.unsteady) == ("incorrect", False) and "It was right on" in verdict.detail
