"""Servers that stop, start again and keep a run."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from candidate_kit import VERDICTS
from kernelgrove.export import export_dataset
from kernelgrove.generate import status
from kernelgrove.schemas import Candidate, Problem
from kernelgrove.verify import VerifierClient
from run_checks import assert_whole, logged, wait_until

from .serving import PROBLEM, TOKEN, kernel, serving


def test_a_restart_loses_no_request_and_the_run_keeps_each_label_once(cluster, tmp_path):
    out, gate, first = tmp_path / "run", tmp_path / "gate", kernel("speedup: 2")
    with serving(tmp_path, out, device="cpu") as served:
        client = VerifierClient(served.url, TOKEN, deadline_s=120, author="step-1")
        replies = [first, kernel("status: incorrect"), kernel("status: harness_error"), "No."]
        client.verify_many((PROBLEM, reply) for reply in replies)
        waiting = ThreadPoolExecutor(1).submit(client.verify, PROBLEM, kernel(f"build_gate: {gate}"))
        wait_until(Path(f"{gate}.holder").exists)
        # The one judge takes candidates in the order in which their builds finish.
        assert client.verify(PROBLEM, kernel()).reward and not waiting.done()
    assert (status(out).state, status(out).statuses) == ("finished", {"verified": 2, "incorrect": 1})

    gate.touch()
    with serving(tmp_path, out, device="cpu", port=int(served.url.rpartition(":")[2]), judge_limit=3) as served:
        assert waiting.result(60).reward
        before = served.calls("verify")
        assert client.verify(PROBLEM, first).verdict.speedup == 2 and served.calls("verify") == before

        # The only judge is stuck for good, so it is replaced.
        stuck = ThreadPoolExecutor(1).submit(client.verify, PROBLEM, kernel(f"judge_gate: {tmp_path / 'never'}"))
        wait_until((tmp_path / "never.holder").exists)
        assert client.verify(PROBLEM, kernel()).reward
        assert stuck.result(60).reward is None and "more than 3 s" in stuck.result().verdict.detail
    assert_whole(out)
    assert [each.author.name for each in logged(out, Candidate)] == ["step-1"] * 5


def test_the_command_judges_real_kernels_and_its_run_becomes_a_dataset(tmp_path):
    out, relu = tmp_path / "run", (VERDICTS / "problems/relu.py").read_text()
    command = [sys.executable, "-P", "-m", "kernelgrove", "serve", "--port=0", "--device=cpu", "--json", "--out", out]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | {"KERNELGROVE_TOKEN": ""}) as server:
        try:
            with VerifierClient(**json.loads(server.stdout.readline())) as client:
                codes = [(VERDICTS / f"cpu/relu_{name}.py").read_text() for name in ("plain", "copy")]
                answers = client.verify_many((relu, code) for code in codes)
        finally:
            server.send_signal(signal.SIGTERM)
        assert server.wait(60) == 0
    assert [answer.verdict.status for answer in answers] == ["verified", "incorrect"]
    assert answers[0].reward > 0.3 and "(yours)" in answers[0].feedback
    assert logged(out, Problem)[0].graph
    export_dataset([out], tmp_path / "dataset")
    assert list((tmp_path / "dataset").rglob("sft/*.parquet"))
