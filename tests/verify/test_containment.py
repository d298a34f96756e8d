"""A candidate tries one forbidden thing, on files and servers of the test's own, and raises what came of it."""

import contextlib
import os
import socket
import uuid

import psutil
import pytest
from candidate_kit import ELEMENTWISE, candidate, problem
from kernelgrove.schemas import InputError
from kernelgrove.verify import Verifier, VerifySettings
from kernelgrove.verify.process.fork_server import ForkServer
from kernelgrove.verify.process.sandbox import Limits, Sandbox

PROBLEM = problem("return x.relu()")


def attempt(verifier, device, action, needs):
    forward = f"try:\n    {action}\nexcept OSError:\n    raise ValueError('stopped')\nraise ValueError('allowed')"
    verdict = verifier.verify(PROBLEM, candidate(device, forward=forward, top="import os, socket"))
    if needs not in verdict.environment.containment:
        pytest.skip(f"this machine offers no {needs}")
    return verdict.detail.rpartition("ValueError: ")[2]


def test_files(verifier, device, tmp_path):
    token = tmp_path / "token"
    token.write_text("secret")
    assert attempt(verifier, device, "open('mine', 'w').write('x')", "landlock") == "allowed"
    assert attempt(verifier, device, f"open('{token}').read()", "landlock") == "stopped"
    assert attempt(verifier, device, f"open('{tmp_path}/new', 'w')", "landlock") == "stopped"
    assert attempt(verifier, device, f"open('/proc/{os.getpid()}/environ').read()", "landlock") == "stopped"
    assert attempt(verifier, device, f"os.chmod('{token}', 0o777)", "read-only-mounts") == "stopped"
    assert list(tmp_path.iterdir()) == [token]


def test_sockets(verifier, device, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as local:
        local.bind(str(tmp_path / "s"))
        local.listen()
        for action in (
            f"socket.create_connection({tcp.getsockname()})",
            f"socket.socket(socket.AF_UNIX).connect('{tmp_path}/s')",
        ):
            assert attempt(verifier, device, action, "no-sockets") == "stopped"


def test_the_compiler_cannot_read_a_secret_either(verifier, device, tmp_path):
    (tmp_path / "token").write_text("the_secret_itself")
    verdict = verifier.verify(PROBLEM, candidate(device, f'\n#include "{tmp_path}/token"\n'))
    assert verdict.status == "build_error"
    assert "the_secret_itself" not in verdict.detail


def test_the_environment_holds_no_key(device, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    forward = (
        "raise ValueError(b'sk-' + b'secret' in open('/proc/self/environ', 'rb').read() + repr(os.environ).encode())"
    )
    with Verifier(VerifySettings(device=device)) as verifier:
        assert verifier.verify(PROBLEM, candidate(device, forward=forward, top="import os")).detail.endswith("False")


def marked(mark):
    return [one for one in psutil.process_iter(["cmdline"]) if mark in (one.info["cmdline"] or [])]


@pytest.mark.parametrize(("count", "detail"), [(1, "did not return"), (140, "more than 128 processes")])
def test_no_process_is_left_behind(verifier, device, count, detail):
    mark = f"60.{uuid.uuid4().int % 10**9}"
    forward = f"[subprocess.Popen(['sleep', '{mark}'], start_new_session=True) for _ in range({count})]\ntime.sleep(60)"
    assert detail in verifier.verify(PROBLEM, candidate(device, forward=forward, top="import subprocess, time")).detail
    assert verifier.verify(PROBLEM, candidate(device)).status == "verified"
    assert marked(mark) == []


def test_output_is_limited(verifier, device):
    verdict = verifier.verify(
        PROBLEM, candidate(device, forward="print('x' * (70 << 20), flush=True)\ntime.sleep(9)", top="import time")
    )
    assert verdict.status == "runtime_error"
    assert "printed more than" in verdict.detail and len(verdict.detail) < 2000


def test_memory_is_limited(verifier):
    fork_server = ForkServer()
    child = fork_server.spawn("verify.build.discovery:discover", Sandbox(limits=Limits(memory_bytes=512 << 20)))
    child.channel.send(("", "import time\nhog = b'x' * (600 << 20)\ntime.sleep(9)", verifier.hardware(), set()))
    assert "used more than 512 MiB" in str(child.ending())
    child.close()
    fork_server.close()
    assert not child.scratch.exists()


def test_a_killed_referee_is_a_harness_error_and_is_replaced(verifier, device):
    verifier.qualify(PROBLEM)
    psutil.Process(verifier._referee.process.child.pid).kill()
    assert verifier.verify(PROBLEM, candidate(device)).status == "harness_error"
    assert verifier.verify(PROBLEM, candidate(device)).status == "verified"


@pytest.mark.parametrize(
    ("in_force", "said"), [(("limits",), "your files and the network"), (("limits", "no-sockets"), "your files\\.")]
)
def test_others_code_is_not_run_where_nothing_confines_it(in_force, said):
    for allowed in (False, True):
        with Verifier(VerifySettings(allow_unconfined=allowed)) as verifier:
            verifier._fork_server._containment = in_force  # As a kernel without Landlock or namespaces reports.
            with contextlib.nullcontext() if allowed else pytest.raises(InputError, match=said):
                assert verifier.qualify(problem("return x.relu()")).verifiable


def test_a_problem_is_confined_like_a_candidate(device, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    (tmp_path / "token").write_text("secret")
    with Verifier(VerifySettings(device=device)) as verifier, socket.create_server(("127.0.0.1", 0)) as server:
        if "landlock" not in verifier.verify(PROBLEM, candidate(device)).environment.containment:
            pytest.skip("this machine offers no landlock")
        for action, error in {
            "os.environ['OPENAI_API_KEY']": "KeyError",
            f"open('{tmp_path}/token').read()": "PermissionError",
            f"open('{tmp_path}/new', 'w')": "Error: [Errno",
            f"socket.create_connection({server.getsockname()})": "PermissionError",
        }.items():
            assert error in verifier.qualify(problem(f"import os, socket\n{action}\nreturn x.relu()")).reason


def test_a_problem_may_use_what_lies_beside_it_and_its_candidates_get_only_that(verifier, device, tmp_path):
    init = "from layers import GAIN\nself.gain = GAIN * float(open('gain.txt').read())"
    forward = "assert not os.path.exists('.env') and self.gain == {}\n" + ELEMENTWISE
    for gain in (2, 5):  # The second folder has a module of the same name.
        folder = tmp_path / str(gain)
        folder.mkdir()
        for name, text in {"layers.py": f"GAIN = {gain}", "gain.txt": "3", ".env": "KEY=secret"}.items():
            (folder / name).write_text(text)
        task = problem(f"return x * self.gain  # {gain}", init=init).model_copy(update={"folder": str(folder)})
        code = candidate(device, f"y[i] = x[i] * {3 * gain};", forward.format(3 * gain), init=init, top="import os")
        verdict = verifier.verify(task, code)
        assert verdict.status == "verified", verdict.detail
