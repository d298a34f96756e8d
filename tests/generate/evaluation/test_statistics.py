"""Against published tables, and cases that can be counted out."""

import itertools
import math
import random

import pytest
from kernelgrove.generate.evaluation.statistics import geometric_mean, mean_difference, mean_share, pass_at, student_t
from pytest import approx


def test_pass_at_k_is_the_share_of_all_draws_that_hold_a_right_sample():
    for samples in range(1, 8):
        for right, k in itertools.product(range(samples + 1), range(1, samples + 1)):
            draws = [min(draw) < right for draw in itertools.combinations(range(samples), k)]
            assert pass_at(k, samples, right) == approx(sum(draws) / len(draws))
    assert pass_at(1000, 4000, 1) == approx(0.25)


def test_pass_at_k_is_unbiased():
    chance, samples = 0.2, 6
    weights = [math.comb(samples, right) * chance**right * (1 - chance) ** (samples - right) for right in range(7)]
    assert sum(weight * pass_at(3, samples, right) for right, weight in enumerate(weights)) == approx(1 - 0.8**3)


@pytest.mark.parametrize(
    ("right", "count", "low", "high"), [(81, 263, 0.2553, 0.3662), (0, 20, 0, 0.1611), (1, 29, 0.0061, 0.1718)]
)
def test_wilsons_interval(right, count, low, high):
    score = mean_share([1] * right + [0] * (count - right))
    assert (score.value, score.low, score.high) == approx((right / count, low, high), abs=1e-4)


def test_a_paired_difference_of_coins_has_agresti_and_mins_interval():
    wins, losses, count = 9 + 0.5, 2 + 0.5, 40 + 2
    half = 1.96 * math.sqrt(wins + losses - (wins - losses) ** 2 / count) / count
    score = mean_difference([1] * 9 + [-1] * 2 + [0] * 29)
    assert (score.value, score.low, score.high) == approx((7 / 40, 7 / 42 - half, 7 / 42 + half), abs=1e-4)
    assert mean_difference([1, 1]).low < 0 < mean_difference([1] * 10).low


@pytest.mark.parametrize(("freedom", "t"), [(1, 12.706), (2, 4.303), (9, 2.262), (30, 2.042), (100_000, 1.960)])
def test_students_t(freedom, t):
    assert student_t(freedom) == approx(t, abs=1e-3)


def test_the_geometric_mean():
    score = geometric_mean([math.log(ratio) for ratio in (1, 2, 4)])
    assert (score.value, score.high) == approx((2, 2 * 2 ** (4.303 / math.sqrt(3))), rel=1e-3)
    assert geometric_mean([0.0]).low is None and geometric_mean([]) is None


def test_the_intervals_hold_the_truth_when_problems_differ_in_difficulty():
    draw, held = random.Random(0), [0, 0]
    for _ in range(400):
        chances = [draw.betavariate(0.3, 0.7) for _ in range(40)]
        ours, theirs = ([sum(draw.random() < by * each for _ in range(4)) / 4 for each in chances] for by in (1, 0.5))
        share, difference = mean_share(ours), mean_difference([a - b for a, b in zip(ours, theirs, strict=True)])
        held[0] += share.low <= 0.3 <= share.high
        held[1] += difference.low <= 0.15 <= difference.high
    assert min(held) >= 0.94 * 400
