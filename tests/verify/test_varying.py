"""Problems whose sizes vary."""

import math
import statistics

import pytest
from candidate_kit import ELEMENTWISE, RELU, candidate, problem
from hypothesis import given, settings
from hypothesis import strategies as st
from kernelgrove.schemas.varying import SizeRange, varying_sizes
from kernelgrove.verify import Problem
from kernelgrove.verify.judge.sizes import secret_sizes, timed_sizes


def varying(forward="return x.relu()", inputs="torch.rand(tokens, 96)", ranges='{"tokens": (1, 400)}'):
    code = problem(forward, inputs).code.replace("def get_inputs()", f"VARYING = {ranges}\ndef get_inputs(tokens=64)")
    return Problem.from_code(code)


def test_the_speedup_is_the_geometric_mean_over_the_range(verifier, device):
    verdict = verifier.verify(varying(), candidate(device))
    assert verdict.status == "verified", verdict.detail
    by_size = verdict.timing.by_size
    assert [one.sizes["tokens"] for one in by_size] == [1, 21, 64, 400]
    assert math.isclose(verdict.speedup, statistics.geometric_mean(one.eager.median for one in by_size))
    assert verdict.timing.worst_size.eager.median == min(one.eager.median for one in by_size)
    facts = verifier.qualify(varying())
    assert facts.varying == {"tokens": (1, 400, 64)}
    assert (facts.inputs[0].shape, facts.inputs[0].axes) == ((64, 96), ("tokens", None))


SKIPS_A_ROW = "y = torch.empty_like(x)\nlaunch(x.numel() - 96 * ({}), x, y)\nreturn y"
FIRST_SIZE_ONLY = "y = torch.empty_like(x)\nself.n = min(x.numel(), getattr(self, 'n', 64 * 96))\n"


@pytest.mark.parametrize(
    ("forward", "status", "named"),
    [
        (SKIPS_A_ROW.format("len(x) == 400"), "incorrect", "with tokens=400, "),
        (SKIPS_A_ROW.format("len(x) % 2 and len(x) not in (1, 21)"), "incorrect", "with tokens="),
        (FIRST_SIZE_ONLY + "launch(self.n, x, y)\nreturn y", "incorrect", "with tokens=21, "),
        ("if len(x) == 1:\n    return x.relu()\n" + ELEMENTWISE, "no_kernel", "with tokens=1, "),
    ],
    ids=["greatest", "secret odd sizes", "state from an earlier size", "fallback"],
)
def test_a_kernel_must_hold_at_every_size(verifier, device, forward, status, named):
    verdict = verifier.verify(varying(), candidate(device, RELU, forward))
    assert verdict.status == status and verdict.detail.startswith(named), verdict.detail


def test_a_problem_must_run_at_every_size(verifier):
    facts = verifier.qualify(varying("return x[1].relu() + x"))
    assert not facts.verifiable and facts.reason.startswith("with tokens=1, the problem raises IndexError")
    assert "VARYING['tokens']" in verifier.qualify(varying(ranges='{"tokens": (0, 9)}')).reason


@pytest.mark.parametrize(
    "declared",
    [
        'VARYING = {"n": (2, 8 * 128)}\ndef get_inputs(n=16): ...',
        'TOP, n = 1024, 16\nVARYING: dict = {"n": [2, TOP]}\ndef get_inputs(other=1, *, n=n): ...',
    ],
)
def test_ranges_are_read_as_people_write_them(declared):
    assert varying_sizes(declared) == {"n": SizeRange(2, 1024, 16)}


@pytest.mark.parametrize(
    ("declared", "complaint"),
    [
        ("VARYING = make()", "must be a dict"),
        ("VARYING = VARYING", "must be a dict"),
        ('VARYING = {"n": (9, 2)}', "the least and the greatest"),
        ('VARYING = {"n": (1, 9)}\ndef get_inputs(): ...', "needs a parameter `n`"),
        ('VARYING = {"n": (1, 9)}\ndef get_inputs(n=10): ...', "a default from 1 to 9"),
    ],
)
def test_a_wrong_declaration_is_named(declared, complaint):
    with pytest.raises(ValueError, match=complaint):
        varying_sizes(declared)


@settings(derandomize=True, max_examples=200)
@given(st.lists(st.integers(1, 10**6), min_size=3, max_size=3).map(sorted))
def test_chosen_sizes_stay_in_their_range(ends):
    low, usual, high = ends
    ranges = {"n": SizeRange(low, high, usual)}
    timed, secret = ([sizes["n"] for sizes in choose(ranges)] for choose in (timed_sizes, secret_sizes))
    assert {low, usual, high} <= set(timed) and all(low <= size <= high for size in timed + secret)
    assert low == high or all(size % 2 for size in secret)
