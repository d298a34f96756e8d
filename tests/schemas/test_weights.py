"""Finding each weight's place in a candidate that names them otherwise."""

import torch
from kernelgrove.schemas.weights import match_weights

FIRST, SECOND, ONES, ZEROS = torch.arange(4.0), torch.arange(4.0) + 9, torch.ones(4), torch.zeros(4)


def places(theirs, ours):
    return match_weights(theirs, ours, set(theirs), set(ours))


def test_full_names_outrank_values():
    found = places({"a.w": FIRST, "b.w": SECOND, "ln.w": ONES}, {"b.w": FIRST, "a.w": SECOND, "norm.w": ONES})
    assert found == {"a.w": "a.w", "b.w": "b.w", "ln.w": "norm.w"}


def test_values_outrank_a_bare_name():
    found = places({"bias": FIRST, "fc.bias": SECOND}, {"bias": SECOND, "extra": FIRST})
    assert found == {"bias": "extra", "fc.bias": "bias"}


def test_order_outranks_a_zero_that_two_share():
    found = places({"fc.b": FIRST, "ln.w": ONES, "ln.b": ZEROS}, {"b": ZEROS, "gamma": ONES, "beta": ZEROS})
    assert found == {"fc.b": "b", "ln.w": "gamma", "ln.b": "beta"}


def test_ones_and_zeros_outrank_order():
    assert places({"ln.w": ONES, "ln.b": ZEROS}, {"beta": ZEROS, "gamma": ONES}) == {"ln.w": "gamma", "ln.b": "beta"}


def test_a_constant_buffer_does_not_go_into_one_that_holds_something_else():
    assert match_weights({"bn.running_var": ONES}, {"table": FIRST}, set(), set()) == {}
    assert match_weights({"bn.running_var": ONES}, {"table": FIRST, "var": ONES}, set(), set()) == {
        "bn.running_var": "var"
    }
