"""One server, asked as its clients ask."""

import contextlib
import http.client
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import psutil
import pytest
from kernelgrove.generate import ServiceSettings, serve
from kernelgrove.schemas import InputError, KernelgroveError, VerifySettings
from kernelgrove.verify import KernelReward, VerifierClient, compute_score
from run_checks import wait_until
from standins import problem_code

from .serving import PROBLEM, TOKEN, kernel, serving

QUEUE = 24


@pytest.fixture(scope="module")
def served(cluster, tmp_path_factory):
    with serving(tmp_path_factory.mktemp("served"), queue=QUEUE) as served:
        yield served


@pytest.fixture
def gate(tmp_path):
    yield tmp_path / "gate"
    (tmp_path / "gate").touch()


@pytest.fixture
def later():
    return ThreadPoolExecutor(QUEUE + 2).submit


def holder(gate):
    wait_until(Path(f"{gate}.holder").exists)
    return int(Path(f"{gate}.holder").read_text())


def test_a_reply_gets_a_verdict_a_reward_and_feedback(served):
    right = served.client.verify(PROBLEM, f"Here:\n```python\n{kernel('speedup: 3')}```")
    assert (right.verdict.speedup, round(right.reward, 2)) == (3, 1.69) and "a speedup of 3" in right.feedback
    broken = served.client.verify(PROBLEM, kernel("status: build_error"))
    assert broken.reward == 0 and "expected a ';'" in broken.feedback and "/tmp/scratch" not in broken.feedback
    assert served.client.verify(PROBLEM, "I cannot.").verdict.status == "no_code"
    assert served.metric('verdicts_total{status="no_code"}') >= 1 and served.metric("judges") == 2


@pytest.mark.parametrize(
    ("problem", "mark", "cause"),
    [
        (PROBLEM, "status: harness_error", "pretend"),
        (problem_code(2, "unverifiable: constant"), "status: incorrect", "constant"),
        ("def (", "speedup: 2", "not Python"),
        ("", "speedup: 2", "does not define"),
    ],
)
def test_what_is_not_the_candidates_fault_is_no_label(served, problem, mark, cause):
    answer = served.client.verify(problem, kernel(mark))
    assert (answer.reward, answer.feedback) == (None, None) and cause in answer.verdict.detail


def test_a_group_shares_one_qualification_and_equal_code_one_verdict(served):
    problem, code, before = problem_code(3), kernel(), (served.calls("qualify"), served.calls("verify"))
    replies = [f"Take {number}.\n```python\n{code}```" for number in range(6)] + [kernel()]
    for _ in range(2):
        assert all(answer.reward for answer in served.client.verify_many((problem, reply) for reply in replies))
    assert (served.calls("qualify"), served.calls("verify")) == (before[0] + 1, before[1] + 2)


def test_only_health_and_the_docs_need_no_token(served):
    with httpx2.Client(base_url=served.url) as stranger:
        paths = stranger.get("/openapi.json").json()["paths"]
        assert {"/v1/verify", "/evaluate", "/metrics"} <= paths.keys() and stranger.get("/docs").is_success
        assert stranger.get("/health").json()["rules"] == {"device": "cuda", "mode": "train", "precision": "reduced"}
        for header in (b"", b"Bearer", b"Bearer wrong", b"Basic x", TOKEN.encode(), b"Bearer \xe9"):
            for path in paths.keys() - {"/health"}:
                answer = stranger.request(next(iter(paths[path])), path, headers={"Authorization": header})
                assert answer.status_code == 401
    with pytest.raises(InputError, match="KERNELGROVE_TOKEN"):
        VerifierClient(served.url, "wrong").verify(PROBLEM, kernel())


def test_a_bad_request_is_refused_with_its_cause(served):
    def send(content):
        return served.http.post("/v1/verify", content=content, headers={"Content-Type": "application/json"})

    for body, cause in [
        (b"{", "JSON"),
        (b'{"problem": "p"}', "kernel"),
        (b'{"problem": "p", "kernel": "\\ud800"}', "unicode"),
        (b'{"problem": "p", "kernel": "k", "deadline_s": NaN}', "deadline_s"),
    ]:
        assert (answer := send(body)).status_code == 422 and cause in answer.text
    assert send(b" " * (5 << 20)).status_code == send(iter([b" " * (1 << 20)] * 5)).status_code == 413
    assert served.client.verify(PROBLEM, "x" * (2 << 20)).reward is None


def test_a_degenerate_reply_does_not_halt_the_server(served, later):
    degenerate = later(served.post, " " * 1_000_000)
    assert served.post(kernel()).json()["reward"]
    assert degenerate.result(60).json()["verdict"]["status"] in ("no_code", "harness_error")


def test_a_stuck_candidate_holds_up_no_other(served, gate, later):
    stuck = later(served.client.verify, PROBLEM, kernel(f"judge_gate: {gate}"))
    holder(gate)
    assert served.client.verify(PROBLEM, kernel()).reward and not stuck.done()
    gate.touch()
    assert stuck.result(60).reward


def test_a_full_queue_says_when_to_come_back_and_the_client_does(served, gate, later):
    held = [later(served.post, kernel(f"judge_gate: {gate}")) for _ in range(QUEUE)]
    wait_until(lambda: served.health()["pending"] == QUEUE)
    refused, before = served.post(kernel()), served.metric("turned_away_total")
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "2")
    patient = later(served.client.verify, PROBLEM, kernel())
    wait_until(lambda: served.metric("turned_away_total") > before)
    gate.touch()
    assert patient.result(60).reward and all(each.result(60).json()["reward"] for each in held)


def test_a_passed_deadline_is_no_label_and_its_work_is_dropped(served, later, tmp_path):
    gates, before = [tmp_path / "first", tmp_path / "second"], served.calls("verify")
    held = [later(served.post, kernel(f"judge_gate: {gate}")) for gate in gates]
    list(map(holder, gates))
    late = served.post(kernel(), deadline_s=0.3).json()
    for gate in gates:
        gate.touch()
    assert late["reward"] is None and "deadline" in late["verdict"]["detail"]
    assert all(each.result(60).json()["reward"] for each in held) and served.post(kernel()).json()["reward"]
    assert served.calls("verify") == before + 3 and served.health()["pending"] == 0


def test_an_idle_connection_is_kept_for_longer_than_httpx_reuses_it(served):
    with contextlib.closing(http.client.HTTPConnection(served.url.removeprefix("http://"))) as connection:
        for idle_s in (0, httpx2.Limits().keepalive_expiry + 1):
            time.sleep(idle_s)
            connection.request("GET", "/health")
            assert b'"healthy":true' in connection.getresponse().read()


def test_killing_a_judge_under_load_loses_no_request(served, gate, later):
    speedups = range(2, 2 + QUEUE)
    asked = [later(served.post, kernel(f"judge_gate: {gate}", f"speedup: {each}")) for each in speedups]
    wait_until(lambda: served.health()["pending"] == QUEUE)
    psutil.Process(holder(gate)).kill()
    gate.touch()
    assert [each.result(90).json()["verdict"]["speedup"] for each in asked] == list(speedups)
    wait_until(lambda: served.health()["judges"] == 2)


def test_kernelgym_clients_post_poll_and_fetch_with_the_token_in_the_address(served):
    def evaluate(code, problem=PROBLEM, **more):
        task = {"task_id": "a/1", "reference_code": problem, "kernel_code": code, "backend": "triton", "timeout": 30}
        url = served.url.replace("://", f"://user:{TOKEN}@")
        posted = httpx2.post(f"{url}/evaluate", json=task | more, timeout=120).json()
        assert httpx2.get(f"{url}/status/a/1").json()["status"] == posted["status"]
        assert httpx2.get(f"{url}/results/a/1").json() == posted
        return tuple(posted[name] for name in ("status", "compiled", "correctness", "decoy_kernel", "speedup"))

    assert evaluate(kernel("speedup: 2")) == ("completed", True, True, False, 2)
    assert evaluate(kernel("status: incorrect")) == ("completed", True, False, False, 0)
    assert evaluate(kernel("status: no_kernel")) == ("completed", True, False, True, 0)
    assert evaluate(kernel("status: build_error")) == ("failed", False, False, False, 0)
    assert evaluate(kernel("status: harness_error")) == ("failed", None, None, None, None)
    shift = PROBLEM.replace("class Model", "class Shift")
    assert evaluate(kernel("speedup: 3", name="ShiftNew"), shift, entry_point="Shift")[2:] == (True, False, 3)
    assert served.http.get("/results/unknown").status_code == 404


def test_trl_gets_rewards_in_order_under_the_rules_of_its_rows(served, monkeypatch):
    monkeypatch.setenv("KERNELGROVE_TOKEN", TOKEN)
    reward = KernelReward(url=served.url, score=lambda verdict: verdict.speedup or 0)
    completions = [[{"role": "assistant", "content": kernel("speedup: 2")}], "No.", kernel("status: harness_error")]
    assert reward(completions=completions, problem=[PROBLEM] * 3, mode=["train"] * 3, prompts=[""] * 3) == [2, 0, None]
    with pytest.raises(InputError, match="--precision fp32"):
        reward(completions=["No."], problem=[PROBLEM], accepted_precision=["fp32"])
    with pytest.raises(InputError, match="--mode eval"):
        KernelReward(VerifySettings(mode="eval"), url=served.url)(completions=["No."], problem=[PROBLEM])


def test_verl_gets_a_score_and_never_a_silent_zero(served, monkeypatch):
    monkeypatch.setenv("KERNELGROVE_TOKEN", TOKEN)
    monkeypatch.setenv("KERNELGROVE_URL", served.url)
    wrong = compute_score("kernelgrove", kernel("status: incorrect"), PROBLEM, {"device": "cuda"})
    assert (wrong["score"], wrong["labelled"]) == (0, 1) and "pretend incorrect" in wrong["feedback"]
    with pytest.raises(KernelgroveError, match="no_label"):
        compute_score("kernelgrove", kernel("status: harness_error"), PROBLEM)
    lost = compute_score("kernelgrove", kernel("status: harness_error"), PROBLEM, no_label=0.2)
    assert (lost["score"], lost["labelled"], lost.keys()) == (0.2, 0, wrong.keys())


def test_an_outage_is_no_label_and_a_taken_port_is_named():
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        port = silent.getsockname()[1]
        reward = KernelReward(url=f"http://127.0.0.1:{port}", token=TOKEN, deadline_s=0.3)
        assert reward(completions=[kernel()], problem=[PROBLEM]) == [None]
        with pytest.raises(InputError, match=f"--port {port}"):
            serve(service=ServiceSettings(port=port))
