"""The kinds of input."""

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
