"""The sandboxed side of sandboxed.py. Each problem gets a fork of its own, so that none can change another's answer."""

import json
import os
import signal
import sys
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import Any

import torch

from ...verify.process.supervisor import Context
from .meta import trace
from .resizing import resize

_TASKS: dict[str, Callable[..., dict[str, Any]]] = {"graph": trace, "resize": resize}
_WARM_UP = """
import torch
Model, get_init_inputs, get_inputs = torch.nn.LayerNorm, lambda: [2], lambda: [torch.randn(2, 2).softmax(0) + 1]
"""


def main(context: Context) -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    trace(_WARM_UP)  # Pay for PyTorch's lazy imports once, and not in every fork.
    context.channel.send_bytes(b"")
    while True:
        try:
            task, code, folder, arguments, seconds = context.channel.recv()
        except EOFError:
            return
        ours, theirs = Pipe(duplex=False)
        if (pid := os.fork()) == 0:
            context.channel.close()
            _answer(theirs, folder, _TASKS[task], code, *arguments)
        theirs.close()
        try:
            answer = ours.recv_bytes() if ours.poll(seconds) else _error(f"it took over {seconds} s")
        except (EOFError, OSError):
            answer = _error("it ended the process")
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
        ours.close()
        context.channel.send_bytes(answer)


def _answer(pipe: Connection, folder: str | None, task: Callable[..., dict[str, Any]], *arguments: object) -> None:
    try:
        if folder:
            os.chdir(folder)
            sys.path.append(folder)
        pipe.send_bytes(json.dumps(task(*arguments)).encode())
    except BaseException as error:
        pipe.send_bytes(_error(f"{type(error).__name__}: {error}".partition("\n")[0][:300]))
    finally:
        os._exit(0)


def _error(cause: str) -> bytes:
    return json.dumps({"error": cause}).encode()
