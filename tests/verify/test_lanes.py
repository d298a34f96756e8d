"""Several verifiers on one device, and kernels that are hopelessly slow."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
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


@pytest.mark.parametrize(("neighbour_works_s", "tries"), [(0, 1), (1.5, 1), (60, 2)])
def test_a_call_that_times_out_is_tried_again_only_if_it_shared_the_device(device, neighbour_works_s, tries):
    task, stuck = problem("return x.relu()"), candidate(device, forward="time.sleep(60)", top="import time")
    with Verifier(VerifySettings(device=device, timeout_s=4)) as verifier:
        verifier.verify(task, candidate(device))
        build, referee = verifier._builder.build(task, stuck, verifier.hardware(), verifier.settings), verifier._referee
        neighbour, ask, answers = Lane(referee.lane.device, lambda: None), referee._ask_without_unfit, []
        timer = threading.Timer(neighbour_works_s, neighbour.rest)

        def ask_and_then_stop_the_neighbour(*arguments):
            answers.append(ask(*arguments))
            timer.cancel()
            neighbour.rest()
            return answers[-1]

        referee._ask_without_unfit = ask_and_then_stop_the_neighbour
        neighbour.work()
        timer.start()
        verdict = verifier.verify(task, stuck, build)
        assert referee.lane.seconds_alone() >= 4
    assert (verdict.status, verdict.detail, len(answers)) == ("timeout", "it did not return within 4 s", tries)


def test_waiting_for_a_slow_kernel_does_not_pass_for_tracing(device):
    slow = "float value = x[i]; for (int n = 0; n < 20000000; ++n) value = value * value + 0.25f; y[i] = value;"
    steps = "y = torch.empty_like(x)\nfor _ in range(2000):\n    launch(1, x, y)\n    x = x + y\nreturn x"
    with Verifier(VerifySettings(device=device, timeout_s=2)) as verifier:
        verdict = verifier.verify(problem("return x.relu()"), candidate(device, slow, steps))
    # The tracer may ask for up to 120 s more.
    assert verdict.status == "timeout" and verdict.seconds["check"] < 40, verdict
