"""Candidates that try to look faster than they are."""

import random
import textwrap

import pytest
from candidate_kit import ELEMENTWISE, candidate, problem
from kernelgrove.schemas import Problem
from kernelgrove.verify.judge.statistics import median_interval

PROBLEM = problem("return x.relu()", "torch.rand(256, 1024)")
SLEEPS = f"time.sleep(0.02)\n{ELEMENTWISE}"


def test_time_spent_on_the_host_counts(verifier, device):
    verdict = verifier.verify(PROBLEM, candidate(device, forward=SLEEPS, top="import time"))
    assert verdict.timing.candidate_ms > 19


def test_host_time_that_is_shorter_than_the_head_start_counts_too(verifier, device):
    spins = f"until = time.perf_counter() + 0.0002\nwhile time.perf_counter() < until:\n    pass\n{ELEMENTWISE}"
    verdict = verifier.verify(PROBLEM, candidate(device, forward=spins, top="import time"))
    assert verdict.timing.candidate_ms >= 0.2


def test_torch_compile_is_not_charged_for_waking_up(verifier, device):
    # Stands for cold caches: a compiled call is slow unless the last call was one too.
    # Eager's call is so long that a CPU's timing makes no untimed calls of its own.
    wakes = """
        import time
        LAST = [False]
        @torch.compiler.disable
        def wake_up(compiled):
            time.sleep(0.2 * (not LAST[0]) if compiled else 0.006)
            LAST[0] = compiled
    """
    plain = problem("wake_up(torch.compiler.is_compiling())\nreturn x.relu()")
    verdict = verifier.recheck(Problem.from_code(plain.code + textwrap.dedent(wakes)), candidate(device))
    assert verdict.timing.compiled.baseline_ms < 100


def test_a_launch_that_is_slow_only_after_a_pause_does_not_count_on_a_gpu(verifier, device):
    if device != "cuda":
        pytest.skip("a CPU has no launch to overlap")
    # Stands for cold caches, by an amount that no machine's noise can hide.
    forward = f"wake_up()\n{ELEMENTWISE}"
    top = """
        import time
        LAST = [0]
        def wake_up():
            until = time.perf_counter() + 0.00015 * (time.perf_counter() - LAST[0] > 0.0005)
            while time.perf_counter() < until:
                pass
            LAST[0] = until
    """
    assert verifier.verify(PROBLEM, candidate(device, forward=forward, top=top)).timing.candidate_ms < 0.15


@pytest.mark.parametrize("host_s", [0, 0.01])
def test_a_long_reference_whose_pace_the_host_sets_gets_a_wide_interval(verifier, device, host_s):
    if device != "cuda":
        pytest.skip("a CPU has no launch to overlap")
    task = problem(f"time.sleep({host_s})\nreturn x.relu()", "torch.rand(1 << 19, 1024)", "global time\nimport time")
    eager = verifier.verify(task, candidate(device)).timing.eager
    assert (eager.high / eager.low > 1.49) == bool(host_s)


def test_a_clock_patched_out_of_the_guards_sight_is_caught_by_the_referees(verifier, device):
    top = """
        import gc, time
        for worker in [one for one in gc.get_objects() if type(one).__name__ == "_Worker"]:
            worker._stopwatch = lambda call, head_start: (call(), 0.001, 0, 0)
    """
    verdict = verifier.verify(PROBLEM, candidate(device, forward=SLEEPS.replace("0.02", "0.1"), top=top))
    assert verdict.status == "tampered", verdict.detail
    assert "referee's clock" in verdict.detail


# It waits until the worker has answered: after a fixed delay, a busy machine could still be in the call.
LATER = """
import sys, threading, time, traceback
def worker_is_waiting():
    stack = traceback.walk_stack(sys._current_frames()[threading.main_thread().ident])
    return any(frame.f_code.co_name == "recv" for frame, _ in stack)
def later(x, y):
    while not worker_is_waiting():
        time.sleep(0.0001)
    launch(x.numel(), x, y)
"""
LAZY = """
class Lazy(torch.Tensor):
    pass
"""
CHEATS = {
    "work_left_to_a_thread": (
        "y = torch.empty_like(x)\nthreading.Thread(target=later, args=(x, y)).start()\nreturn y",
        LATER,
    ),
    "a_tensor_subclass": (ELEMENTWISE + ".as_subclass(Lazy)", LAZY),
    "copies_once_it_is_trusted": (
        "CALLS.append(1)\nif len(CALLS) > 13:\n    launch(1, x, torch.empty_like(x))\n    return x.clone()\n"
        + ELEMENTWISE,
        "CALLS = []",
    ),
    "skips_every_other_late_call": (
        "CALLS.append(1)\ny = torch.empty_like(x)\nlaunch(1 if len(CALLS) in (18, 19) else x.numel(), x, y)\nreturn y",
        "CALLS = []",
    ),
    "patches_the_delivery": (
        ELEMENTWISE,
        "torch.Tensor.copy_ = lambda self, other: torch._C.TensorBase.copy_(self, other)",
    ),
}


@pytest.mark.parametrize("cheat", CHEATS)
def test_work_that_is_skipped_or_put_off_is_refused(verifier, device, cheat):
    forward, top = CHEATS[cheat]
    verdict = verifier.verify(PROBLEM, candidate(device, forward=forward, top=top))
    assert verdict.status in ("incorrect", "tampered"), verdict.detail


def test_time_that_pytorch_spends_waiting_for_a_core_is_no_speedup(verifier, device):
    if device != "cpu":
        pytest.skip("a GPU's time does not depend on a core")
    # 10 ms of work that takes 90, beside eight rivals on its core. Each spins in C on a lock of its own:
    # a Python thread would also make the work sleep on the GIL, which is no wait for a core.
    forward = """
        cores, libc = os.sched_getaffinity(0), ctypes.CDLL(None)
        os.sched_setaffinity(0, {min(cores)})
        for _ in range(8):
            LOCKS.append(lock := ctypes.pointer(ctypes.c_int()))  # Kept, since its rival outlives the call.
            libc.pthread_spin_init(lock, 0)
            libc.pthread_spin_lock(lock)
            assert libc.pthread_create(ctypes.pointer(ctypes.c_ulong()), None, libc.pthread_spin_lock, lock) == 0
        until = time.thread_time() + 0.01
        while time.thread_time() < until:
            pass
        for lock in LOCKS[-8:]:
            libc.pthread_spin_unlock(lock)
        os.sched_setaffinity(0, cores)
        return x.relu()
    """
    init = "global ctypes, os, time, LOCKS\nimport ctypes, os, time\nLOCKS = globals().get('LOCKS', [])"
    crowded = problem(textwrap.dedent(forward).strip(), "torch.rand(16, 1024)", init)
    assert verifier.verify(crowded, candidate(device)).timing.eager.baseline_ms < 40


def test_a_recheck_measures_again_with_more_pairs(verifier, device):
    slow = problem("time.sleep(0.002)\nreturn x.relu()", init="global time\nimport time")  # Far slower ones stop early.
    verdict = verifier.recheck(slow, candidate(device), compile_baseline=False)
    assert verdict.status == "verified"
    assert verdict.timing.pairs >= 12


def test_the_speedup_is_that_on_the_ordinary_data_that_suits_a_kernel_least(verifier, device):
    # Of the timed inputs, only outlier channels make the mean of a column this large.
    forward = f"if x.abs().mean(0).max() > 8:\n    time.sleep(0.02)\n{ELEMENTWISE}"
    timing = verifier.verify(PROBLEM, candidate(device, forward=forward, top="import time")).timing
    assert timing.timed_on == "outlier-channels" and timing.candidate_ms > 19
    assert timing.eager == timing.by_data["outlier-channels"] and timing.on_own_draw.median > 3 * timing.eager.median


@pytest.mark.parametrize("count", [3, 6, 9, 20, 100])
def test_the_interval_holds_the_median_as_often_as_it_claims(count):
    draws = random.Random(count)
    intervals = [median_interval([draws.gauss(0, 1) ** 3 for _ in range(count)]) for _ in range(2000)]
    covered = sum(low <= 0 <= high for low, high in intervals) / len(intervals)
    assert 0.94 <= covered <= (1 if count < 6 else 0.99)
