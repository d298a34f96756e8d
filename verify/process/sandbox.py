"""What a contained process may see and do. Each layer is applied where Linux offers it, and reported by name."""

import contextlib
import os
import resource
import shutil
import site
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from ..toolchain import cuda_home, cuda_tool, cxx
from . import linux

FOR_FAIR_TIMING = {
    # Spinning threads of one process would slow the other's timing.
    "OMP_WAIT_POLICY": "PASSIVE",
    # Keep freed memory, or page faults would be timed, and differently in each process.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 40),
}
_PASSED_ON = (
    *("PATH", "HOME", "LANG", "LC_ALL", "TMPDIR", "LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH", "CC", "CXX"),
    *("PYTHONPATH", "PYTHONHOME", "CUDA_HOME", "CUDA_PATH", "CUDNN_HOME", "CUDA_DEVICE_ORDER", "CUDA_VISIBLE_DEVICES"),
    *("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "TRITON_LIBCUDA_PATH", "TRITON_PTXAS_PATH"),
)
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/sys", "/proc", "/nix/store", "/dev/urandom", "/dev/random")
_ETC = ("ld.so.*", "alternatives", "passwd", "group", "nsswitch.conf", "localtime", "os-release", "python3*", "nvcc*")
_DEVICES = ("null", "zero", "full")
_GPU_DEVICES = ("nvidia*", "dxg")


@dataclass(frozen=True)
class Limits:
    memory_bytes: int = field(default_factory=lambda: psutil.virtual_memory().total // 2)
    processes: int = 128
    output_bytes: int = 64 << 20
    scratch_bytes: int = 4 << 30


@dataclass(frozen=True)
class Sandbox:
    gpu: bool = False
    readable: tuple[Path, ...] = ()
    writable: tuple[Path, ...] = ()
    local_sockets: bool = False
    """NVIDIA's tools talk to their target through sockets. Granted only inside a network namespace."""
    limits: Limits = field(default_factory=Limits)


def clean_environment() -> dict[str, str]:
    """The environment of the process that all others are forked from, so that no secret is even in their memory."""
    import ninja

    environment = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    tools = [ninja.BIN_DIR, str(Path(sys.executable).parent)]
    return environment | {
        "PATH": os.pathsep.join([environment.get("PATH", os.defpath), *filter(None, tools)]),
        "PYTHONUSERBASE": site.getuserbase(),
        "HF_HUB_CACHE": str(_model_cache()),
        **FOR_FAIR_TIMING,
    }


def namespaces_work() -> bool:
    """Tried in a process of its own, since a half-entered namespace cannot be left."""
    if (outer := os.fork()) == 0:
        try:
            linux.enter_namespaces()
            if (inner := os.fork()) == 0:
                linux.mount_own_proc()
                os._exit(0)
            os._exit(os.waitpid(inner, 0)[1] != 0)
        finally:
            os._exit(1)
    return os.waitpid(outer, 0)[1] == 0


def confine(sandbox: Sandbox, scratch: Path, in_namespaces: bool) -> tuple[str, ...]:
    """Contain this process and all that it starts. Returns the protections that are in force."""
    in_force = ["clean-environment", "limits"]

    def attempt(name: str, protect: Callable[[], None]) -> None:
        with contextlib.suppress(OSError):
            protect()
            in_force.append(name)

    home = Path(os.environ.get("HOME", "/")).resolve()
    readable = [path for path in (*_toolchain_paths(), *sandbox.readable) if not home.is_relative_to(path.resolve())]
    devices = [path for name in _DEVICES + _GPU_DEVICES * sandbox.gpu for path in Path("/dev").glob(name)]
    if in_namespaces:
        linux.mount_own_proc()
        in_force.append("namespaces")
        attempt("read-only-mounts", lambda: linux.mount_read_only_except(scratch, *sandbox.writable))
    _move_into(scratch, sandbox)
    for limit, most in ((resource.RLIMIT_CORE, 0), (resource.RLIMIT_FSIZE, sandbox.limits.scratch_bytes)):
        _lower(limit, most)
    _lower(
        resource.RLIMIT_DATA, 2 * sandbox.limits.memory_bytes + (16 << 30)
    )  # Address space; the watchdog counts use.
    if in_namespaces:
        _lower(resource.RLIMIT_NPROC, 8192)
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    with contextlib.suppress(OSError):
        linux.drop_capabilities()
    linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)
    # CUDA writes its threads' names under /proc; a tool's target has a process id that is not known yet.
    threads = Path("/proc" if sandbox.local_sockets and "read-only-mounts" in in_force else "/proc/self/task")
    attempt("landlock", lambda: linux.landlock(readable, [scratch, *sandbox.writable, threads, *devices]))
    if not (sandbox.local_sockets and in_namespaces):
        attempt("no-sockets", linux.forbid_sockets)
    return tuple(in_force)


def left_open(in_force: tuple[str, ...]) -> str:
    """What these protections do not confine, in words. Empty if they are enough."""
    needs = {"your files": {"landlock", "read-only-mounts"}, "the network": {"no-sockets", "namespaces"}}
    return " and ".join(what for what, either in needs.items() if not either.intersection(in_force))


def _move_into(scratch: Path, sandbox: Sandbox) -> None:
    os.chdir(scratch)
    for name in ("HOME", "TMPDIR", "TORCH_EXTENSIONS_DIR", "TRITON_HOME", "TORCHINDUCTOR_CACHE_DIR"):
        os.environ[name] = str(scratch)
    os.environ["HF_HUB_OFFLINE"] = "1"
    if not sandbox.gpu:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    tempfile.tempdir = None


def _lower(limit: int, most: int) -> None:
    hard = resource.getrlimit(limit)[1]
    most = most if hard == resource.RLIM_INFINITY else min(most, hard)
    resource.setrlimit(limit, (most, most))


def _toolchain_paths() -> list[Path]:
    paths = [Path(path) for path in (*_SYSTEM, sys.prefix, sys.base_prefix, os.environ["HF_HUB_CACHE"])]
    paths += [path for pattern in _ETC for path in Path("/etc").glob(pattern)]
    for variable in ("PATH", "LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH", "CUDNN_HOME"):
        paths += [Path(entry) for entry in os.environ.get(variable, "").split(os.pathsep) if os.path.isabs(entry)]
    # Folders of installed packages, but not a project on PYTHONPATH, which may hold its keys.
    paths += [Path(entry) for entry in sys.path if os.path.isabs(entry) and any(Path(entry).glob("*.dist-info"))]
    tools = (shutil.which(cxx()), cuda_tool("ncu"), cuda_tool("compute-sanitizer"))
    paths += [Path(tool).resolve().parents[1] for tool in tools if tool]
    paths += filter(None, [cuda_home(), Path("/opt/nvidia")])
    return paths


def _model_cache() -> Path:
    """Level 4 candidates load their models from here. The Hub token lies beside it, not in it."""
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("HF_HUB_CACHE") or Path(os.environ.get("HF_HOME") or caches / "huggingface", "hub"))
