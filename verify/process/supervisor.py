"""Runs one job in a child, watches its limits from outside the sandbox, and leaves nothing of it behind."""

import contextlib
import os
import select
import shutil
import signal
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

import psutil

from . import linux
from .sandbox import Limits, Sandbox, confine

_WATCH_EVERY_S = 0.4


@dataclass(frozen=True)
class ChildJob:
    entry: str
    """"module:function", relative to the kernelgrove package. It is called with a `Context`."""
    scratch: Path
    sandbox: Sandbox


@dataclass(frozen=True)
class Context:
    channel: Connection
    scratch: Path
    containment: tuple[str, ...]


@dataclass(frozen=True)
class Ending:
    returncode: int
    over_limit: str | None = None

    def __str__(self) -> str:
        if self.over_limit:
            return f"was stopped: it {self.over_limit}"
        if self.returncode < 0:
            return f"was killed by signal {-self.returncode} ({signal.strsignal(-self.returncode)})"
        return f"exited with status {self.returncode}"


def supervise(job: ChildJob, channel: Connection, lifeline: Connection, output: int, in_namespaces: bool) -> None:
    """Returns when the owner has closed the lifeline, or has died."""
    os.setsid()
    linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
    if in_namespaces:
        linux.enter_namespaces()
    if (pid := os.fork()) == 0:
        lifeline.close()
        _run(job, channel, output, in_namespaces)
    channel.close()
    try:
        with contextlib.suppress(OSError, EOFError):
            lifeline.send(pid)
            ending = _watch(pid, job, lifeline, output)
            if ending is not None:
                _kill_descendants()
                lifeline.send(ending)
                lifeline.poll(None)
    finally:
        _kill_descendants()
        shutil.rmtree(job.scratch, ignore_errors=True)


def report_containment(context: Context) -> None:
    context.channel.send(context.containment)


def entry_point(entry: str) -> Callable[[Context], None]:
    module, _, function = entry.partition(":")
    return getattr(import_module(f"...{module}", __package__), function)


def _run(job: ChildJob, channel: Connection, output: int, in_namespaces: bool) -> NoReturn:
    status = 1
    try:
        os.setsid()
        linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGKILL)
        os.dup2(output, 1)
        os.dup2(output, 2)
        main = entry_point(job.entry)
        containment = confine(job.sandbox, job.scratch, in_namespaces)
        main(Context(channel, job.scratch, containment))
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        with contextlib.suppress(Exception):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(status)


def _watch(pid: int, job: ChildJob, lifeline: Connection, output: int) -> Ending | None:
    events = select.poll()
    events.register(lifeline, select.POLLIN)
    with contextlib.suppress(OSError, AttributeError):  # Without it, an exit is noticed at the next look.
        events.register(os.pidfd_open(pid), select.POLLIN)
    while True:
        events.poll(_WATCH_EVERY_S * 1000)
        if lifeline.poll():
            return None
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            return Ending(os.waitstatus_to_exitcode(status))
        if excess := _excess(job.sandbox.limits, job.scratch, output):
            return Ending(-signal.SIGKILL, excess)


def _excess(limits: Limits, scratch: Path, output: int) -> str | None:
    processes = psutil.Process().children(recursive=True)
    if len(processes) > limits.processes:
        return f"started more than {limits.processes} processes"
    memory = 0
    for process in processes:
        with contextlib.suppress(psutil.Error):
            usage = process.memory_info()
            memory += usage.rss - usage.shared
    if memory > limits.memory_bytes:
        return f"used more than {limits.memory_bytes >> 20} MiB of memory"
    if os.fstat(output).st_size > limits.output_bytes:
        return f"printed more than {limits.output_bytes >> 20} MiB"
    written = 0
    for folder, _, names in os.walk(scratch):
        for name in names:
            with contextlib.suppress(OSError):
                written += os.lstat(os.path.join(folder, name)).st_size
    if written > limits.scratch_bytes:
        return f"wrote more than {limits.scratch_bytes >> 20} MiB of files"
    return None


def _kill_descendants() -> None:
    """Orphans come to this process, a subreaper, so none is left when it has no more children."""
    while True:
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                process.kill()
        try:
            os.wait()
        except ChildProcessError:
            return
