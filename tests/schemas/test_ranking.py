from itertools import pairwise

import pytest
from kernelgrove.schemas.paths import without_paths
from kernelgrove.schemas.ranking import standing
from synthetic_runs import verdict


@pytest.mark.parametrize(("speedup", "noise", "wins"), [(1.015, 0.001, False), (1.03, 0.001, True), (1.1, 0.1, False)])
def test_to_beat_is_to_lie_apart_and_gain_two_percent(speedup, noise, wins):
    ours = verdict(speedup, noise=noise)
    assert ours.beats(verdict(1.0, noise=noise)) is wins
    assert standing(ours, rechecked=True).sure_lead is wins
    assert not ours.beats(verdict("incorrect"))


def test_the_order_from_worst_to_best():
    order = [
        standing(verdict("incorrect"), rechecked=True),
        standing(verdict(9.0), rechecked=False),
        standing(verdict(5.0, noise=0.9), rechecked=True),
        standing(verdict(6.0, release="0.1.2"), rechecked=True),
        standing(verdict(1.5), rechecked=True),
        standing(verdict(1.6), rechecked=True),
    ]
    assert all(worse < better for worse, better in pairwise(order))


def test_a_message_keeps_no_folder_or_address_and_scrubbing_it_again_changes_nothing():
    scrubbed = without_paths("-I/opt/a/include /home/b/k.cu(3): x[i]/a/b (http://host:80/v1?key=c)")
    assert scrubbed == without_paths(scrubbed) == "-I.../include .../k.cu(3): x[i]/a/b (http://<host>)"
