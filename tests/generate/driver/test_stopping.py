"""The command on its own private Ray, stopped as schedulers and terminals stop it."""

import os
import pty
import signal
import subprocess
import threading

import psutil
import pytest
from kernelgrove.generate import status
from kernelgrove.generate.driver.stopping import StopSignals
from kernelgrove.schemas import Paused
from loopback_cluster import path_with_stand_ins
from model_server import climber
from run_checks import wait_until
from standins import STAND_IN_COMMAND, write_problems


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("how", ["TERM to the job", "a dropped terminal"])
def test_replies_on_their_way_are_kept_and_nothing_is_left(tmp_path, server, how):
    released, out = threading.Event(), tmp_path / "run"
    server.script = lambda body: released.wait(120) and climber(body)
    command = [*STAND_IN_COMMAND, "run", write_problems(tmp_path / "problems", 3), "--out", out, "--concurrency=4"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    environment |= {"PYTHONPATH": path_with_stand_ins(), "OPENAI_BASE_URL": server.url}
    terminal, line = pty.openpty()
    streams = {"stdout": line, "stderr": line}
    with subprocess.Popen([*command, "--model=m"], env=environment, start_new_session=True, **streams) as driver:
        try:
            os.close(line)
            wait_until(lambda: len(server.bodies) == 4 or driver.poll() is not None, 180)
            family = psutil.Process(driver.pid).children(recursive=True)
            if how == "a dropped terminal":
                os.close(terminal)
            os.killpg(driver.pid, signal.SIGHUP if how == "a dropped terminal" else signal.SIGTERM)
            threading.Timer(3, released.set).start()  # Long enough for Ray to notice what it has lost.
            assert driver.wait(60) == 3
        finally:
            released.set()
            driver.kill()
    assert not [process for process in family if is_alive(process)] and len(family) > 3
    summary = status(out)
    assert (summary.state, summary.requests, len(server.bodies), summary.unanswered_tokens) == ("paused", 4, 4, 0)
    assert "interrupted by SIG" in summary.reason


def test_a_signal_before_any_request_pauses_at_once_and_nohup_is_respected():
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with pytest.raises(Paused, match="by SIGTERM"), StopSignals():
            signal.raise_signal(signal.SIGHUP)
            signal.raise_signal(signal.SIGTERM)
        assert signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    finally:
        signal.signal(signal.SIGHUP, before)
