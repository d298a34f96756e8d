"""The owner's side of the zygote and of the children that it forks."""

import contextlib
import fcntl
import os
import signal
import subprocess
import sys
import tempfile
import threading
from multiprocessing.connection import Connection
from pathlib import Path

import psutil

from ...schemas import InputError, KernelgroveError
from .channel import connection_pair, send_files
from .sandbox import Sandbox, clean_environment, left_open
from .supervisor import ChildJob, Ending

_START_S = 300
_COMPILERS = {"ninja", "nvcc", "cicc", "ptxas", "cudafe++", "cc1", "cc1plus", "ld", "clang", "clang++"}


class Child:
    """One supervised process. It cannot outlive its owner."""

    def __init__(self, channel: Connection, lifeline: Connection, scratch: Path) -> None:
        self.channel = channel
        self.scratch = scratch
        self.pid = 0
        self._lifeline = lifeline
        self._output = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        fcntl.fcntl(self._output, fcntl.F_SETFL, os.O_APPEND)

    def output(self, last_bytes: int = 2000) -> str:
        """The end of what it printed."""
        size = os.fstat(self._output.fileno()).st_size
        text = os.pread(self._output.fileno(), last_bytes, max(0, size - last_bytes)).decode(errors="replace")
        return text.replace(f"{self.scratch}/", "")

    def ending(self) -> Ending | None:
        """How it ended, once its channel has closed. None if it lives on, or if its supervisor was killed."""
        with contextlib.suppress(EOFError, OSError):
            if self._lifeline.poll(10):
                return self._lifeline.recv()
        return None

    def is_compiling(self) -> bool:
        with contextlib.suppress(psutil.Error):
            return any(child.name() in _COMPILERS for child in psutil.Process(self.pid).children(recursive=True))
        return False

    def freeze(self) -> None:
        self._signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self._signal(signal.SIGCONT)

    def kill(self) -> None:
        """Begin to end it. Tearing down a CUDA context takes a while, so waiting is left to `close`."""
        with contextlib.suppress(OSError):
            self._lifeline.send(None)

    def close(self) -> None:
        """Returns when its processes and its scratch folder are gone."""
        self.kill()
        with contextlib.suppress(EOFError, OSError):
            while self._lifeline.poll(60):
                self._lifeline.recv()
        for end in (self.channel, self._lifeline, self._output):
            end.close()

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)


class ForkServer:
    """Forks children from a zygote, which starts on first use and again if it has died. Thread-safe."""

    def __init__(self) -> None:
        self._control: Connection | None = None
        self._zygote: subprocess.Popen[bytes] | None = None
        self._environment = clean_environment()
        self._lock = threading.Lock()
        self._containment: tuple[str, ...] | None = None

    def spawn(self, entry: str, sandbox: Sandbox) -> Child:
        channel, their_channel = connection_pair(guarded=True)
        lifeline, their_lifeline = connection_pair()
        child = Child(channel, lifeline, Path(tempfile.mkdtemp(prefix="kernelgrove-")).resolve())
        try:
            with their_channel, their_lifeline:
                files = [their_channel.fileno(), their_lifeline.fileno(), child._output.fileno()]
                self._request(ChildJob(entry, child.scratch, sandbox), files)
            if not lifeline.poll(_START_S):
                raise EOFError
            child.pid = lifeline.recv()
        except (EOFError, OSError):
            child.close()
            with contextlib.suppress(OSError):
                child.scratch.rmdir()
            raise KernelgroveError("the verifier could not start a process; is PyTorch installed whole?") from None
        return child

    def require_confinement(self, allow_unconfined: bool) -> None:
        """Raises an `InputError` where a sandbox would leave the user's files or the network open."""
        if allow_unconfined:
            return
        if self._containment is None:
            with contextlib.closing(self.spawn("verify.process.supervisor:report_containment", Sandbox())) as child:
                self._containment = child.channel.recv()
        if unconfined := left_open(self._containment):
            raise InputError(
                f"Linux offers neither Landlock nor namespaces here, so others' code could reach {unconfined}. Use a"
                " newer kernel or a container that allows them, or pass --allow-unconfined for code that you trust"
            )

    def close(self) -> None:
        with self._lock:
            self._stop()

    def _request(self, job: ChildJob, files: list[int]) -> None:
        with self._lock:
            # The zygote never writes, so anything to read is the end of it.
            if self._control is None or self._control.poll():
                self._stop()
                self._control = self._start()
            self._control.send(job)
            send_files(self._control, files)

    def _start(self) -> Connection:
        control, theirs = connection_pair()
        with theirs:
            self._zygote = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.zygote", str(theirs.fileno())],
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        return control

    def _stop(self) -> None:
        if self._control is not None:
            self._control.close()
        if self._zygote is not None:
            self._zygote.kill()
            self._zygote.wait()
        self._control = self._zygote = None
