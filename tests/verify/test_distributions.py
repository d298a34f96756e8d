"""The kinds of input."""

import random

import pytest
import torch
from kernelgrove.verify.judge import distributions
from kernelgrove.verify.judge.modes import Survey


@pytest.fixture
def survey():
    """Of a problem that takes a maximum, and so gets the negative trial."""
    survey = Survey()
    survey.operators["max"] = None
    return survey


@pytest.mark.parametrize("shape", [(2,), (3, 5), (9, 4, 33)])
def test_a_redraw_replaces_every_value_since_it_may_get_unwritten_memory(survey, shape):
    groups = distributions.harsh_groups(survey, None) | distributions.ordinary_groups(survey)
    kinds = [distributions.SIGNED, distributions.POSITIVE, distributions.TINY, distributions.shifted(6)]
    for kind in [*kinds, *(one for group in groups.values() for one in group)]:
        kind.redraw(values := torch.full(shape, torch.nan))
        assert values.isfinite().all(), kind.name


@pytest.mark.parametrize("seed", range(5))
def test_a_maximum_that_skips_either_end_of_its_rows_overflows_on_negative_inputs(survey, seed):
    random.seed(seed)
    torch.manual_seed(seed)
    distributions.harsh_groups(survey, torch.float16)["negative"][0].redraw(values := torch.empty(16, 384))
    for rest in (values[:, 1:], values[:, :-1]):
        assert (values - rest.amax(1, keepdim=True)).exp().isinf().any()
    assert values.max() <= -900


def test_the_maximum_of_a_negative_row_often_stands_far_enough_above_the_rest_to_overflow(survey):
    torch.manual_seed(0)
    for length in (64, 2048):
        distributions.harsh_groups(survey, None)["negative"][0].redraw(values := torch.empty(512, length))
        first, second = values.topk(2).values.T
        assert values.max() < -900 and (first - second > 89).float().mean() > 0.4


@pytest.mark.parametrize("seed", range(5))
def test_a_bias_does_not_draw_the_negative_rows_maxima_into_a_few_columns(survey, seed):
    random.seed(seed)
    torch.manual_seed(seed)
    redraw = distributions.harsh_groups(survey, None)["negative"][0].redraw
    redraw(logits := torch.empty(512, 2048))
    redraw(bias := torch.empty(2048))
    tops, lanes = (logits + bias).view(512, -1, 32).amax(1).topk(2)
    assert len(lanes[tops[:, 0] - tops[:, 1] > 89, 0].unique()) >= 31
