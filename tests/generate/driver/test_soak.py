"""A paid run against a server that fails in every known way, while the driver gets TERM, HUP and KILL.

SOAK_REQUESTS=1000 pytest -s tests/generate/driver/test_soak.py     runs it at full size; SOAK_SEED changes the dice.
"""

import itertools
import os
import random
import signal
import subprocess
import threading
import time
from collections import Counter

from kernelgrove.generate import status
from kernelgrove.schemas import Claim, Failure, Reply
from model_server import PASSING_FAULTS, Events, Raw, chunks_of, climber, completion, error
from run_checks import assert_whole, logged, wait_until
from standins import STAND_IN_COMMAND, write_problems

# Enough that the claims which one SIGKILL strands, by chance up to 8, are a small part of the budget.
REQUESTS, SEED = int(os.environ.get("SOAK_REQUESTS", 240)), int(os.environ.get("SOAK_SEED", 0))
AT_ONCE = 8
SHAPE = f"--model=m --rounds=2 --ideas=2 --branches=2 --beam=1 --concurrency={AT_ONCE} --reply-tokens=4k".split()
REQUESTS_A_PROBLEM = 12
TIMEOUT_S = 3
FAULTS = PASSING_FAULTS | {
    "dropped": Raw(0),
    "silence": None,
    "limit too high": error(400, "maximum context length is 9000 tokens, and you requested 4000 output tokens"),
}


class Provider:
    """Fails a fifth of the time. Its model reasons up to the limit, and it bills whatever it began."""

    def __init__(self):
        self.dice, self.lock = random.Random(SEED), threading.Lock()
        self.bill, self.faults = 0, Counter()
        self.names = itertools.cycle(self.dice.sample(list(FAULTS), len(FAULTS)))

    def __call__(self, body):
        whole = completion(climber(body), body)
        total = whole["usage"]["total_tokens"] = whole["usage"]["prompt_tokens"] + body["max_tokens"]
        with self.lock:
            name, delay = next(self.names) if self.dice.random() < 0.2 else None, self.dice.uniform(0, 0.3)
            answer = FAULTS[name] if name else Events(chunks_of(whole))
            self.bill += self.billed(answer, total)
            self.faults[name] += 1
        time.sleep(delay if answer else TIMEOUT_S + 1)
        return answer or Raw(0)

    @staticmethod
    def billed(answer, worst):
        if isinstance(answer, Raw) and answer.status not in (0, 200, 504):
            return 0
        last = answer.chunks[-1] if isinstance(answer, Events) else (answer and answer.body) or {}
        usage = last.get("usage") or {"total_tokens": worst}
        return usage.get("total_tokens") or sum(usage.values())


def test_the_bill_stays_within_the_budget_and_nothing_is_lost(cluster, tmp_path, server):
    server.script, out, dice = (provider := Provider()), tmp_path / "run", random.Random(SEED)
    problems = write_problems(tmp_path / "problems", count := -(-REQUESTS // REQUESTS_A_PROBLEM))
    (config := tmp_path / "run.toml").write_text(f"request_timeout = {TIMEOUT_S}\nbase_url = '{server.url}'\n")
    command = [*STAND_IN_COMMAND, "run", problems, "--out", out, "--config", config, "--address", cluster.address]
    stops = [signal.SIGTERM, signal.SIGKILL, signal.SIGHUP] * max(1, REQUESTS // 250)

    def attempt(budget, stop=None):
        enough = len(server.bodies) + dice.randint(1, REQUESTS // (2 * len(stops)))
        with subprocess.Popen(
            [*command, *SHAPE, f"--max-tokens={budget}"], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as driver:
            try:
                if stop:
                    wait_until(lambda: len(server.bodies) >= enough or driver.poll() is not None, 300)
                    time.sleep(dice.uniform(0, 0.2))
                    driver.send_signal(stop)
                said = driver.communicate(timeout=900)[1]
            finally:
                driver.kill()
        summary = status(out)
        assert provider.bill <= summary.tokens + summary.unanswered_tokens <= budget and "Traceback" not in said
        return driver.returncode, said

    tight = 6000 * REQUESTS  # About three quarters of what the run needs.
    for stop in stops:
        code, said = attempt(tight, stop)
        assert code == -stop if stop == signal.SIGKILL else (code == 3 and f"interrupted by {stop.name}" in said)
    code, said = attempt(tight)
    assert code == 3 and f"--max-tokens {tight}" in said and provider.bill > 0.8 * tight
    claims, failures, paused = logged(out, Claim), logged(out, Failure), status(out)
    assert len(claims) - len(failures) - paused.requests <= AT_ONCE * stops.count(signal.SIGKILL)
    assert tight - paused.tokens - paused.unanswered_tokens < max(claim.tokens for claim in claims)
    print(f"\nPaused with a bill of {provider.bill:,} for a budget of {tight:,}, after {len(stops)} signals")

    assert attempt(3 * tight)[0] == 0
    assert status(out).statuses == {"verified": 10 * count}
    assert Counter(reply.finish_reason for reply in logged(out, Reply)) == {"stop": REQUESTS_A_PROBLEM * count}
    assert_whole(out, server)
    print(
        f"{status(out).requests} replies from {len(server.bodies)} sendings; bill {provider.bill:,}; {provider.faults}"
    )
