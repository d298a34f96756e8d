"""The system calls behind containment that Python has no wrapper for."""

import ctypes
import errno
import os
import platform
import socket
import struct
from collections.abc import Iterable
from pathlib import Path

CLONE_NEWNS, CLONE_NEWIPC, CLONE_NEWUSER, CLONE_NEWPID, CLONE_NEWNET = (1 << bit for bit in (17, 27, 28, 29, 30))
PR_SET_PDEATHSIG, PR_SET_SECCOMP, PR_CAPBSET_DROP, PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS = 1, 22, 24, 36, 38

_libc = ctypes.CDLL(None, use_errno=True)
_MOUNT_SETATTR, _LANDLOCK_CREATE, _LANDLOCK_ADD_RULE, _LANDLOCK_RESTRICT, _IO_URING_SETUP = 442, 444, 445, 446, 425
# By machine: the audit architecture, then the numbers of socket and connect.
_SYSCALLS = {"x86_64": (0xC000003E, 41, 42), "aarch64": (0xC00000B7, 198, 203)}

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _TRUNCATE, _IOCTL_DEV = (1 << bit for bit in (0, 1, 2, 3, 14, 15))
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEV


def call(name: str, *arguments: int | bytes | None) -> int:
    result: int = getattr(_libc, name)(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
    return result


def prctl(option: int, *arguments: int | bytes) -> None:
    call("prctl", option, *arguments, *[0] * (4 - len(arguments)))


def enter_namespaces() -> None:
    """New user, network and IPC namespaces for this process, and a new PID namespace for its next child."""
    user, group = os.geteuid(), os.getegid()
    call("unshare", CLONE_NEWUSER | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWPID)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")


def mount_own_proc() -> None:
    """CUDA names its threads through /proc, which therefore has to match the PID namespace."""
    recursive, private, nosuid_nodev_noexec = 1 << 14, 1 << 18, 14
    call("unshare", CLONE_NEWNS)
    call("mount", None, b"/", None, recursive | private, None)
    call("mount", b"proc", b"/proc", b"proc", nosuid_nodev_noexec, None)


def mount_read_only_except(*folders: Path) -> None:
    """Stops what Landlock does not, such as chmod."""
    bind, at_cwd, at_recursive, read_only = 1 << 12, -100, 0x8000, 1
    kernel_settings = [Path("/proc", name) for name in ("sys", "sysrq-trigger", "irq", "bus", "driver", "fs")]
    for own_mount in filter(Path.exists, [*folders, *kernel_settings]):
        call("mount", bytes(own_mount), bytes(own_mount), None, bind, None)
    call("syscall", _MOUNT_SETATTR, at_cwd, b"/", at_recursive, struct.pack("4Q", read_only, 0, 0, 0), 32)
    for writable in (*map(bytes, folders), b"/proc"):
        call("syscall", _MOUNT_SETATTR, at_cwd, writable, 0, struct.pack("4Q", 0, read_only, 0, 0), 32)


def drop_capabilities() -> None:
    for capability in range(64):
        try:
            prctl(PR_CAPBSET_DROP, capability)
        except OSError:
            break
    call("capset", struct.pack("Ii", 0x20080522, 0), bytes(24))


def landlock(readable: Iterable[Path], writable: Iterable[Path]) -> None:
    """Allow only these files and folders. Newer kernels also keep signals inside."""
    abi = call("syscall", _LANDLOCK_CREATE, None, 0, 1)
    everything = (1 << {1: 13, 2: 14, 3: 15, 4: 15}.get(abi, 16)) - 1
    signals_and_abstract_sockets = 3 if abi >= 6 else 0
    ruleset = call("syscall", _LANDLOCK_CREATE, struct.pack("3Q", everything, 0, signals_and_abstract_sockets), 24, 0)
    for paths, rights in ((readable, _EXECUTE | _READ_FILE | _READ_DIR), (writable, everything)):
        for path in paths:
            try:
                handle = os.open(path, os.O_PATH)
            except OSError:
                continue
            allowed = rights if path.is_dir() else rights & _FILE_RIGHTS
            call("syscall", _LANDLOCK_ADD_RULE, ruleset, 1, struct.pack("=Qi", allowed, handle), 0)
            os.close(handle)
    call("syscall", _LANDLOCK_RESTRICT, ruleset, 0)
    os.close(ruleset)


def forbid_sockets() -> None:
    """A seccomp filter: no socket but a Unix one, and no connecting, since Ray and Docker listen on Unix sockets."""
    if platform.machine() not in _SYSCALLS:
        raise OSError(errno.ENOSYS, "no seccomp filter for this machine")
    architecture, socket_call, connect_call = _SYSCALLS[platform.machine()]
    load, if_equal, if_at_least, give = 0x20, 0x15, 0x35, 0x06
    # A jump names how many instructions to skip when true, and when false.
    program = [
        (load, 0, 0, 4),
        (if_equal, 0, 8, architecture),
        (load, 0, 0, 0),
        (if_at_least, 6, 0, 0x40000000),  # the x32 numbering
        (if_equal, 5, 0, connect_call),
        (if_equal, 4, 0, _IO_URING_SETUP),
        (if_equal, 0, 2, socket_call),
        (load, 0, 0, 16),
        (if_equal, 0, 1, socket.AF_UNIX),
        (give, 0, 0, 0x7FFF0000),
        (give, 0, 0, 0x00050000 | errno.EACCES),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    prctl(PR_SET_SECCOMP, 2, struct.pack("HP", len(program), ctypes.addressof(code)))
