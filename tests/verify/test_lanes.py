"""Several verifiers on one device, and kernels that are hopelessly slow."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

from candidate_kit import COPY, ELEMENTWISE, candidate, problem
from kernelgrove.verify import Verifier, VerifySettings
from kernelgrove.verify.lanes import Lane, SharedDevice


def test_a_timing_is_alone_and_memory_is_never_overbooked():
    device, busy, held, faults, overlaps = SharedDevice(), set(), {}, [], []

    def use(number, is_timing):
        busy.add(number)
        time.sleep(0.001)
        overlaps.append(len(busy))
        if (is_timing and busy != {number}) or sum(held.copy().values()) > 1:
            faults.append((busy.copy(), held.copy()))
        busy.discard(number)

    def verdicts(number):
        def unload():
            held.pop(number, None)
            lane.try_memory(0)

        lane, dice = Lane(device, unload), random.Random(number)
        for _ in range(25):
            with lane.call():
                unload()
                lane.wait_for_memory(share := dice.choice([0.1, 0.1, 0.3, 0.6, 1]))
                held[number] = share
                use(number, is_timing=False)
                lane.work_alone()
                use(number, is_timing=True)
                lane.work()
                use(number, is_timing=False)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(verdicts, range(4), timeout=120))
    assert not faults and len(overlaps) == 300 and max(overlaps) > 1


def test_lanes_give_the_verdicts_of_one_verifier_and_share_the_time(device):
    problems = [problem("return x.relu()", f"torch.rand({rows}, 1024)") for rows in (32, 48)]
    hopeless = candidate(device, forward=f"time.sleep(1.5)\n{ELEMENTWISE}", top="import time")
    slow_start = candidate(
        device,
        init="self.pause = 1.5",
        forward=f"time.sleep(self.pause)\nself.pause = 0\n{ELEMENTWISE}",
        top="import time",
    )
    jobs = [(problems[0], candidate(device)), (problems[1], slow_start), (problems[0], hopeless)]
    jobs += [(problems[1], candidate(device, COPY))]
    with Verifier(VerifySettings(device=device, lanes=2, most_slowdown=200)) as verifier:
        verifier.hardware()
        started = time.monotonic()
        verdicts = list(verifier.verify_many(jobs))
        assert sum(verdict.device_seconds for verdict in verdicts) <= time.monotonic() - started
        assert sorted(verifier._lane_of.values()) == [0, 1]
    assert [one.status for one in verdicts] == ["verified", "verified", "timeout", "incorrect"], verdicts
    assert "far too slow: a call takes over 1 s" in verdicts[2].detail
