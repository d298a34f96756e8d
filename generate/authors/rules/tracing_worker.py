"""The sandboxed side of confined.py."""

from dataclasses import asdict

from ....verify.process.supervisor import Context
from ...problems.serving import WARM_UP, serve
from .trace import trace


def main(context: Context) -> None:
    trace(WARM_UP, "cpu", True)
    serve(context.channel, {"plan": lambda code, device, training: {"plan": asdict(trace(code, device, training))}})
