"""The default reward."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernelgrove.verify.scoring import default_score
from standins import verified


def score(speedup, own_share):
    return default_score(verified(speedup, noise=0, own_kernel_share=own_share))


def leaving_to_pytorch(part, own_time):
    """Both in units of the reference's time."""
    return score(1 / (part + own_time), own_time / (part + own_time))


@given(st.floats(1e-3, 1e3), st.floats(1, 3))
def test_leaving_all_the_work_to_pytorch_earns_only_the_floor_however_the_own_kernel_is_padded(own_time, part):
    assert leaving_to_pytorch(part, own_time) == pytest.approx(0.1)


def test_real_work_or_a_real_gain_beats_delegation():
    delegating, slow_but_own, fused_epilogue = score(0.98, 0.02), score(0.07, 1), score(1.3, 0.05)
    assert 0 < delegating < slow_but_own < score(1, 1) == 1 < fused_epilogue < score(1000, 1) == 5
    assert score(0.9, None) == pytest.approx(0.1) and score(1.3, None) == fused_epilogue  # Inside a CUDA graph.


@given(st.floats(0, 2), st.floats(1e-3, 100), st.floats(1, 10))
def test_handing_more_to_pytorch_never_pays(part, own_time, factor):
    assert leaving_to_pytorch(part * factor, own_time) <= leaving_to_pytorch(part, own_time) + 1e-9
