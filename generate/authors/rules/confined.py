"""Plan in the sandbox, since tracing runs the problem's code. The plan comes back as JSON."""

import threading

from pydantic import TypeAdapter, ValidationError

from ....schemas import Problem, VerifySettings
from ....verify.process.fork_server import ForkServer
from ...problems.sandboxed import ProblemSandbox
from .graph import UNTRACED, Plan

_PLAN = TypeAdapter(Plan)
_turn = threading.Lock()
_server = ForkServer()
_sandbox = ProblemSandbox(_server, "generate.authors.rules.tracing_worker:main")
"""It starts on first use, stays warm for the next problem, and ends with this process."""


def plan_in_sandbox(problem: Problem, settings: VerifySettings) -> Plan:
    with _turn:
        _server.require_confinement(settings.allow_unconfined)
        answer = _sandbox.run("plan", problem, settings.device, settings.mode == "train")
    try:
        return _PLAN.validate_python(answer["plan"])
    except (KeyError, ValidationError):
        return Plan(settings.device, nothing=f"{UNTRACED} ({answer.get('error', 'its plan is too deep to read')})")
