"""The commands and the reward function."""

import json
import os
import subprocess
import sys

from candidate_kit import COPY, VERDICTS, candidate, problem, stored_problem
from kernelgrove.verify import KernelReward
from model_server import ModelServer


def kernelgrove(*arguments, **environment):
    command = [sys.executable, "-P", "-m", "kernelgrove", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


def test_verify_prints_one_verdict_a_candidate_in_order(tmp_path):
    windows = tmp_path / "windows.py"
    windows.write_bytes((VERDICTS / "cpu/relu_prints.py").read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    candidates = [windows, VERDICTS / "replies/refusal.md", VERDICTS / "cpu/relu_syntax_error.py"]
    done = kernelgrove("verify", VERDICTS / "problems/relu.py", *candidates, "--device", "cpu", "--json")
    assert [json.loads(line)["status"] for line in done.stdout.splitlines()] == ["verified", "no_code", "build_error"]
    assert (done.returncode, done.stderr) == (1, "")


def test_a_verdict_names_our_version_though_the_sandbox_hides_where_it_is_written(tmp_path):
    (tmp_path / "kernelgrove.egg-info").mkdir()
    (tmp_path / "kernelgrove.egg-info/PKG-INFO").write_text("Name: kernelgrove\nVersion: 9.9\n")
    files = VERDICTS / "problems/relu.py", VERDICTS / "cpu/relu_plain.py"
    verdict = json.loads(kernelgrove("verify", *files, "--device", "cpu", "--json", PYTHONPATH=str(tmp_path)).stdout)
    assert (verdict["status"], verdict["environment"]["kernelgrove"]) == ("verified", "9.9")


def test_a_missing_file_or_compiler_gets_one_line():
    relu, plain = VERDICTS / "problems/relu.py", VERDICTS / "cpu/relu_plain.py"
    for done, cause in [
        (kernelgrove("verify", relu, "absent.py"), "absent.py"),
        (kernelgrove("verify", "absent.py", plain), "absent.py"),
        (kernelgrove("verify", relu, plain, CXX="no-such-compiler"), "no-such-compiler"),
    ]:
        assert done.returncode == 2 and cause in done.stderr and len(done.stderr.splitlines()) == 1, done.stderr


def test_the_reward_is_zero_for_a_failure_and_none_where_there_is_no_label():
    relu, constant = problem("return x.relu()").code, stored_problem("always_zero").code
    right = f"```python\n{candidate('cpu')}```"
    completions = [[{"role": "assistant", "content": right}], candidate("cpu", COPY), "No.", right]
    reward = KernelReward()
    try:
        rewards = reward(completions=completions, problem=[relu, relu, relu, constant], prompts=[""] * 4)
    finally:
        reward.close()
    assert rewards[0] > 0.3 and rewards[1:] == [0, 0, None]


def test_doctor_says_what_works_and_what_to_mend(tmp_path):
    with ModelServer() as server:
        options = ["--device", "cpu", "--base-url", server.url, "--model", "other", "--json"]
        done = kernelgrove("doctor", *options, HF_HOME=str(tmp_path), HF_TOKEN="", HF_HUB_OFFLINE="1")
    findings = {one["subject"]: one for one in map(json.loads, done.stdout.splitlines())}
    assert [findings[name]["state"] for name in ("compiler and device", "endpoint", "Hub")] == [
        "ok",
        "broken",
        "absent",
    ]
    assert "served" in findings["endpoint"]["text"] and "sandbox: landlock" in findings
    assert done.returncode == 1
