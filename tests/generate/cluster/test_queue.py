import asyncio

from kernelgrove.generate.cluster.queue import LONGEST_STREAK, GroupedQueue, PoolTask, Warmth


def taken(problems, judges, turns):
    """The problems that the judges take in turn."""

    async def main():
        queue = GroupedQueue()
        for problem in problems:
            queue.put(PoolTask(problem, print))
        return "".join([(await queue.take(judges[turn % len(judges)], judges)).problem_id for turn in range(turns)])

    return asyncio.run(main())


def test_a_judge_stays_with_its_problem():
    assert taken("abcabcabc", [Warmth("b")], 9) == "bbbaaaccc"


def test_judges_take_different_problems_until_only_one_is_left():
    assert taken("aaaaabb", [Warmth(), Warmth()], 7) == "ababaaa"


def test_a_busy_problem_starves_no_other():
    assert taken("a" * 500 + "bc", [Warmth()], LONGEST_STREAK + 3) == "a" * LONGEST_STREAK + "bca"


def test_a_problem_stays_in_the_lane_that_took_it_first():
    lane_of = {}
    first, second = Warmth(lane_of=lane_of), Warmth(lane_of=lane_of)
    assert taken("abc", [first, second, second], 3) == "abc"
    assert taken("abb", [second, second, first], 3) == "bba"
