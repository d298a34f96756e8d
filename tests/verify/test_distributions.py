"""The kinds of input."""

import random

import pytest
import torch
from kernelgrove.verify.judge import distributions
from kernelgrove.verify.judge.modes import Survey


@pytest.mark.parametrize("shape", [(2,), (3, 5), (9, 4, 33)])
def test_a_redraw_replaces_every_value_since_it_may_get_unwritten_memory(shape):
    survey = Survey()
    survey.operators["max"] = None
    groups = distributions.harsh_groups(survey, None) | distributions.ordinary_groups(survey)
    kinds = [distributions.SIGNED, distributions.POSITIVE, distributions.TINY, distributions.shifted(6)]
    for kind in [*kinds, *(one for group in groups.values() for one in group)]:
        kind.redraw(values := torch.full(shape, torch.nan))
        assert values.isfinite().all(), kind.name


@pytest.mark.parametrize("seed", range(5))
def test_a_maximum_that_skips_either_end_of_its_rows_overflows_on_negative_inputs(seed):
    random.seed(seed)
    torch.manual_seed(seed)
    survey = Survey()
    survey.operators["max"] = None
    distributions.harsh_groups(survey, torch.float16)["negative"][0].redraw(values := torch.empty(16, 384))
    for rest in (values[:, 1:], values[:, :-1]):
        assert (values - rest.amax(1, keepdim=True)).exp().isinf().any()
    assert values.max() <= -900
