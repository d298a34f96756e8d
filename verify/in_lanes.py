"""Judges many candidates on one device: each once it is built, in the lane that knows its problem."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from ..schemas import Problem, Verdict
from .build.builder import Build

Job = tuple[Problem, str]
Judge = Callable[[Problem, str, Build], Verdict]


def judge_in_lanes(
    jobs: Sequence[Job], builds: Sequence[Future[Build]], judges: Sequence[Judge], lane_of: dict[str, int]
) -> Iterator[Verdict]:
    """The verdicts in order. `lane_of` remembers where each problem's trials are calibrated."""
    changed, waiting = threading.Condition(), list(range(len(jobs)))
    verdicts: list[Future[Verdict]] = [Future() for _ in jobs]

    def wake(_: object) -> None:
        with changed:
            changed.notify_all()

    def work(lane: int, is_done: Callable[[], bool]) -> None:
        while True:
            with changed:
                while not is_done() and not (ready := ready_for(lane)):
                    changed.wait()
                if is_done():
                    return
                place = min(ready, key=lambda place: (jobs[place][0].id != warm_in.get(lane), place))
                waiting.remove(place)
                warm_in[lane] = jobs[place][0].id
                lane_of[warm_in[lane]] = lane
            try:
                verdicts[place].set_result(judges[lane](*jobs[place], builds[place].result()))
            except Exception as error:
                verdicts[place].set_exception(error)

    def ready_for(lane: int) -> list[int]:
        return [place for place in waiting if builds[place].done() and lane_of.get(jobs[place][0].id, lane) == lane]

    warm_in: dict[int, str] = {}
    for build, verdict in zip(builds, verdicts, strict=True):
        build.add_done_callback(wake)
        verdict.add_done_callback(wake)
    # The first lane works in the caller's thread, where Ctrl-C reaches it.
    with ThreadPoolExecutor(len(judges)) as threads:
        try:
            for lane in range(1, len(judges)):
                threads.submit(work, lane, lambda: not waiting)
            for verdict in verdicts:
                work(0, verdict.done)
                yield verdict.result()
        finally:
            with changed:
                waiting.clear()
                changed.notify_all()
