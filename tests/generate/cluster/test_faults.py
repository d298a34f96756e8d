"""Actors, nodes and drivers die in mid-run, on a cluster of several nodes with the stand-in judge."""

import functools
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
from kernelgrove.generate import Settings, run, status
from kernelgrove.schemas import Judged, Qualification, Search
from model_server import climber, kernel, prompt_of
from run_checks import Heard, assert_whole, logged, wait_until
from standins import STAND_IN_COMMAND, stand_in_tools, write_problems

SHAPE = {"model": "m", "searches": 2, "rounds": 3, "ideas": 2, "branches": 2, "beam": 1}
PROBLEMS, CANDIDATES, REQUESTS = 4, 4 * 2 * 14, 4 * 2 * 17


def slow_climber(body):
    time.sleep(0.05)
    return climber(body)


def actors(title):
    """Those of this test's own cluster."""
    found = []
    for process in psutil.Process().children(recursive=True):
        try:
            found += [process] if "".join(process.cmdline()[:1]).startswith(f"ray::{title}") else []
        except psutil.Error:
            continue
    return found


def verdicts(out):
    return sum(path.read_bytes().count(b'"kind":"judged"') for path in out.glob("log/*.jsonl"))


def in_background(tmp_path, server, listener=None, **more):
    server.script = slow_climber
    settings = Settings(sources=write_problems(tmp_path / "problems", PROBLEMS), base_url=server.url, **SHAPE | more)
    tools = stand_in_tools(tmp_path / "diary", judge_s=0.1)
    return ThreadPoolExecutor(1).submit(run, tmp_path / "run", settings, listener=listener, tools=tools)


def diary_of(tmp_path):
    path = tmp_path / "diary"
    return [line.split("\t") for line in path.read_text().splitlines()] if path.exists() else []


def test_killed_actors_lose_nothing(cluster, tmp_path, server):
    running = in_background(tmp_path, server, heard := Heard())
    for title, after in [("SearchHost", 10), ("Worker", 40)]:
        wait_until(lambda: verdicts(tmp_path / "run") >= after or running.done())  # noqa: B023
        victims = actors(title)
        assert victims and not running.done()
        for victim in victims:
            victim.kill()
    summary = running.result(120)
    assert (summary.verified, len(server.bodies)) == (CANDIDATES, REQUESTS)
    assert any("was lost" in message for message in heard.messages)
    assert_whole(tmp_path / "run", server)


def test_a_node_joins_and_is_killed(cluster, tmp_path, server):
    joined = threading.Event()
    running = in_background(tmp_path, server, heard := Heard())
    server.script = lambda body: ("distinct idea" not in prompt_of(body) or joined.wait(90)) and slow_climber(body)
    wait_until(lambda: verdicts(tmp_path / "run") >= 1)
    node = cluster.add(gpus=2)
    try:
        wait_until(lambda: len(actors("Worker")) == 4 + 2)  # Judges and builders.
        joined.set()
        wait_until(lambda: len({line[3] for line in diary_of(tmp_path)}) == 4)  # One judge on each GPU.
    finally:
        cluster.kill(node)
    assert not running.done()
    assert (running.result(120).verified, len(server.bodies)) == (CANDIDATES, REQUESTS)
    assert any("was lost" in message for message in heard.messages)
    assert_whole(tmp_path / "run", server)


def test_each_problem_stays_on_one_kind_of_gpu(cluster, tmp_path, server, monkeypatch):
    monkeypatch.setattr("kernelgrove.generate.cluster.dispatcher.STRAGGLER_S", 120)  # However busy this machine is.
    node = cluster.add(gpus=2, labels={"kind": "Other"})
    try:
        in_background(tmp_path, server, rounds=0).result(120)
    finally:
        cluster.kill(node)
    kinds = {each.problem_id: each.hardware for each in logged(tmp_path / "run", Qualification)}
    assert set(kinds.values()) == {"Stand-in GPU", "Other"}
    assert all(kinds[each.problem_id] == each.hardware for each in logged(tmp_path / "run", Search))
    assert all(kinds[line[1]] == line[4] for line in diary_of(tmp_path))


def test_a_killed_driver_a_torn_line_ctrl_c_and_a_full_disk_lose_nothing(cluster, tmp_path, server):
    server.script, out = slow_climber, tmp_path / "run"
    options = [f"--{name}={value}" for name, value in SHAPE.items()]
    problems = write_problems(tmp_path / "problems", PROBLEMS)
    command = [*STAND_IN_COMMAND, "run", problems, "--out", out, "--base-url", server.url, *options]

    def interrupted(how):
        enough = verdicts(out) + 12
        # A shell's background jobs inherit an ignored SIGINT.
        heed = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        joined = [*command, "--address", cluster.address]
        with subprocess.Popen(joined, stderr=subprocess.PIPE, text=True, preexec_fn=heed) as driver:
            try:
                wait_until(lambda: verdicts(out) >= enough or driver.poll() is not None)
                how(psutil.Process(driver.pid))
                return driver.communicate(timeout=60)[1], driver.returncode
            finally:
                driver.kill()

    assert interrupted(psutil.Process.kill)[1] == -signal.SIGKILL
    with (out / "log/000001.jsonl").open("a") as log:
        log.write('{"format":1,"kind":"reply","request_')
    assert status(out).state == "unfinished"

    said, code = interrupted(lambda driver: driver.send_signal(signal.SIGINT))
    assert (code, said) == (3, "kernelgrove: interrupted. The same command goes on\n")

    def fill_the_disk(driver):
        driver.rlimit(psutil.RLIMIT_FSIZE, ((out / "log/000003.jsonl").stat().st_size + 999, psutil.RLIM_INFINITY))

    said, code = interrupted(fill_the_disk)
    assert code == 3 and "cannot write to" in said and "Traceback" not in said

    settings = Settings(sources=problems, base_url=server.url, **SHAPE)
    assert run(out, settings, tools=stand_in_tools()).verified == CANDIDATES
    assert_whole(out, server)


def test_a_candidate_that_kills_every_judge_is_given_up(cluster, tmp_path, server, monkeypatch):
    monkeypatch.setattr("kernelgrove.generate.driver.effects.TRIES", 1)
    server.script = lambda body: kernel("status: kills_judge") if "attempt 1" in prompt_of(body) else climber(body)
    settings = Settings(sources=write_problems(tmp_path / "problems", 1), model="m", base_url=server.url, rounds=0)
    assert run(tmp_path / "run", settings, tools=stand_in_tools()).statuses == {"verified": 1, "harness_error": 1}
    assert any("workers were lost" in each.verdict.detail for each in logged(tmp_path / "run", Judged))
    wait_until(lambda: not actors("SearchHost") and not actors("Worker"))
