"""A wrong output's verdict names the bound that it broke."""

import torch
from kernelgrove.verify.judge.compare import Distance, describe_mismatch

BOUND = Distance(rms=0.001, max=0.004)


def test_a_few_stray_elements_are_held_against_the_bound_on_the_largest_error():
    truth = torch.ones(100, 100)
    got = truth.clone()
    got[3, 7] = 1.02
    said = describe_mismatch(got, truth, 1.0, BOUND)
    assert "1 of 10000 elements are off; the worst: [3, 7] is 1.02 instead of 1" in said
    assert said.endswith("the largest relative error is 0.01, and 0.004 is allowed")


def test_a_small_error_everywhere_is_held_against_the_bound_on_the_rms():
    truth = torch.ones(100, 100)
    said = describe_mismatch(1.004 * truth, truth, 1.0, BOUND)
    assert said.startswith("no one element stands out")
    assert said.endswith("the RMS relative error is 0.002, and 0.001 is allowed")
