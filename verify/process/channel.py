"""Connections between our processes. Towards a candidate go pickles; from one come only JSON and plain bytes."""

import os
import socket
import struct
from collections.abc import Sequence
from multiprocessing.connection import Connection

_STALL_S = 20


def connection_pair(*, guarded: bool = False) -> tuple[Connection, Connection]:
    """A guarded first end gives up on a message that stops halfway, instead of waiting for ever."""
    ours, theirs = socket.socketpair()
    for end in (ours, theirs):
        end.setblocking(True)  # Whatever default timeout the host program has set.
    if guarded:
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            ours.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", _STALL_S, 0))
    return Connection(ours.detach()), Connection(theirs.detach())


def send_files(connection: Connection, files: Sequence[int]) -> None:
    with _as_socket(connection) as carrier:
        socket.send_fds(carrier, [b"f"], files)


def receive_files(connection: Connection) -> list[int]:
    with _as_socket(connection) as carrier:
        files = socket.recv_fds(carrier, 1, 8)[1]
    if not files:
        raise EOFError
    for file in files:
        os.set_inheritable(file, False)
    return files


def _as_socket(connection: Connection) -> socket.socket:
    carrier = socket.fromfd(connection.fileno(), socket.AF_UNIX, socket.SOCK_STREAM)
    carrier.setblocking(True)
    return carrier
