"""The sandboxed side of sandboxed.py. Each problem gets a fork of its own, so none can change another's answer."""

import json
import os
import signal
import sys
import warnings
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection, Pipe
from typing import Any

import torch

Task = Callable[..., dict[str, Any]]
"""It takes a problem's code, and what else was asked."""

WARM_UP = """
import torch
Model, get_init_inputs, get_inputs = torch.nn.LayerNorm, lambda: [2], lambda: [torch.randn(2, 2).softmax(0) + 1]
"""
"""A problem with which to pay for PyTorch's lazy imports once, and not in every fork."""


def serve(channel: Connection, tasks: Mapping[str, Task]) -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    channel.send_bytes(b"")
    while True:
        try:
            task, code, folder, arguments, seconds = channel.recv()
        except EOFError:
            return
        ours, theirs = Pipe(duplex=False)
        if (pid := os.fork()) == 0:
            channel.close()
            _answer(theirs, folder, tasks[task], code, *arguments)
        theirs.close()
        try:
            answer = ours.recv_bytes() if ours.poll(seconds) else _error(f"it took over {seconds} s")
        except (EOFError, OSError):
            answer = _error("it ended the process")
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
        ours.close()
        channel.send_bytes(answer)


def _answer(pipe: Connection, folder: str | None, task: Task, *arguments: object) -> None:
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
