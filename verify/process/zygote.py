"""The process that all others are forked from: it has imported torch, and has touched neither CUDA nor a secret."""

import gc
import logging
import os
import signal
import sys
import traceback
from multiprocessing.connection import Connection, wait
from unittest import mock

from .channel import receive_files
from .sandbox import namespaces_work
from .supervisor import ChildJob, entry_point, supervise


def main() -> None:
    use_namespaces = namespaces_work()
    _warm_up()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    owners = [Connection(int(sys.argv[1]))]
    while owners:
        ready = wait(owners)
        for owner in [owner for owner in owners if owner in ready]:
            try:
                job, files = owner.recv(), receive_files(owner)
            except (EOFError, OSError):
                owners.remove(owner)
                continue
            if job is None:
                owners.append(Connection(files[0]))
                continue
            if os.fork() == 0:
                _become_supervisor(job, files, owners, use_namespaces)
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
    gc.freeze()


def _become_supervisor(job: ChildJob, files: list[int], owners: list[Connection], use_namespaces: bool) -> None:
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for owner in owners:
            owner.close()
        channel, lifeline, output = files
        supervise(job, Connection(channel), Connection(lifeline), output, use_namespaces)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


if __name__ == "__main__":
    main()
