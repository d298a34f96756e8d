"""A wrong output's verdict says where the errors lie, and names the bound that it broke."""

import pytest
import torch
from kernelgrove.verify.judge.compare import Distance
from kernelgrove.verify.judge.mismatch import describe_mismatch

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


@pytest.mark.parametrize(
    ("where", "words"),
    [
        ((..., slice(96, None)), "on axis 2 they lie only at 96-99 (4 of 100 indices)"),
        ((slice(None), slice(1, None, 4)), "on axis 1 they lie only at 1, 5, 9, 13, 17, 21, 25, 29, ... (10 of 40"),
        ((0, slice(None), [0, 99]), "on axis 0 they lie only at 0 (1 of 3 indices); on axis 2 they lie only at 0, 99"),
    ],
)
def test_errors_that_keep_to_part_of_an_axis_are_placed(where, words):
    truth = torch.ones(3, 40, 100)
    got = truth.clone()
    got[where] = 2
    assert f"elements are off; {words}" in describe_mismatch(got, truth, 1.0, BOUND)


@pytest.mark.parametrize("shape", [(), (1000,), (100, 100)])
@pytest.mark.parametrize("share", [0.005, 0.5, 1])
def test_scattered_errors_are_given_no_pattern(shape, share):
    truth = torch.ones(shape)
    got = truth + (torch.rand(shape, generator=torch.Generator().manual_seed(0)) < share)
    assert "axis" not in describe_mismatch(got, truth, 1.0, BOUND)
