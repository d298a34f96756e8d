"""The process that all others are forked from: it has imported torch, and has touched neither CUDA nor a secret."""

import contextlib
import gc
import logging
import os
import signal
import sys
import traceback
from multiprocessing.connection import Connection
from unittest import mock

from ...schemas import package_version
from .channel import receive_files
from .sandbox import namespaces_work
from .supervisor import ChildJob, entry_point, supervise


def main() -> None:
    use_namespaces = namespaces_work()
    _warm_up()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    owner = Connection(int(sys.argv[1]))
    with contextlib.suppress(EOFError, OSError):
        while True:
            job, files = owner.recv(), receive_files(owner)
            if os.fork() == 0:
                _become_supervisor(job, files, owner, use_namespaces)
            for file in files:
                os.close(file)
    os._exit(0)  # Finalising torch takes a while, and there is nothing to save.


def _warm_up() -> None:
    import torch

    # This import asks whether CUDA is available, which would break CUDA in every fork.
    logging.disable(logging.WARNING)
    with mock.patch.object(torch.cuda, "is_available", return_value=False):
        import torch.utils.cpp_extension
    logging.disable(logging.NOTSET)
    for entry in (
        "verify.candidate.worker:main",
        "verify.judge.referee:main",
        "verify.build.discovery:discover",
        "verify.build.jobs:compile_extension",
    ):
        entry_point(entry)
    package_version()  # Remembered now, since a sandbox may hide the folder that it is read from.
    gc.freeze()


def _become_supervisor(job: ChildJob, files: list[int], owner: Connection, use_namespaces: bool) -> None:
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        owner.close()
        channel, lifeline, output = files
        supervise(job, Connection(channel), Connection(lifeline), output, use_namespaces)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


if __name__ == "__main__":
    main()
