"""What must hold of any run's log, however often it was interrupted."""

import time
from collections import Counter

from kernelgrove.generate.driver.progress import Listener
from kernelgrove.schemas import Candidate, Idea, Judged, Problem, Reply, Request, Search, read_run


class Heard(Listener):
    def __init__(self):
        self.messages, self.steps = [], []

    def say(self, message):
        self.messages.append(message)

    def progress(self, progress):
        self.steps.append(progress)


def logged(run, kind):
    return [record for record in read_run(run) if isinstance(record, kind)]


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def assert_whole(run, server=None):
    """Nothing is doubled, nothing dangles, and nothing was asked for again once its reply was logged."""
    ids = {kind: Counter(each.id for each in logged(run, kind)) for kind in (Problem, Search, Request, Idea, Candidate)}
    replies = logged(run, Reply)
    verdicts = Counter(each.candidate_id for each in logged(run, Judged) if each.verdict.status != "harness_error")
    assert all(count == 1 for counts in ids.values() for count in counts.values())
    assert Counter(reply.request_id for reply in replies) == ids[Request]
    assert verdicts == ids[Candidate]
    for candidate in logged(run, Candidate):
        assert candidate.idea_id in ids[Idea] and candidate.search_id in ids[Search]
        assert {candidate.parent_id, candidate.repairs_id} - {None} <= ids[Candidate].keys()
    used = {each.request_id for each in logged(run, Candidate | Idea)}
    assert {each.id for each in logged(run, Request) if each.purpose != "ideas"} <= used
    if server:
        answered_at = {int(reply.request_id[:7], 16): reply.time for reply in replies}
        assert all(asked <= answered_at[body["seed"]] for body, asked in zip(server.bodies, server.times, strict=True))
