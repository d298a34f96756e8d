"""The compilers and GPUs of this machine, found without importing torch."""

import functools
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

from ..schemas import Device, InputError


def require_toolchain(device: Device) -> None:
    """Raise an `InputError` that names what this machine lacks for building candidates."""
    if sys.platform != "linux":
        raise InputError("candidates are built and contained with Linux's means: run this on Linux, or under WSL 2")
    if shutil.which(cxx()) is None:
        raise InputError(f"the C++ compiler {cxx()!r} was not found: install g++, or name another in CXX")
    if device == "cuda" and cuda_home() is None:
        raise InputError("nvcc was not found: install the CUDA toolkit, and put its bin on PATH or set CUDA_HOME")


def gpu_count() -> int:
    """How many NVIDIA GPUs this process may use."""
    listed = _output("nvidia-smi", "--list-gpus")
    count = sum(line.startswith("GPU ") for line in listed.splitlines())
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return count
    return min(count, sum(entry.strip() not in ("", "-1") for entry in visible.split(",")))


def cxx() -> str:
    return os.environ.get("CXX") or "c++"


def cuda_home() -> Path | None:
    named = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    on_path = shutil.which("nvcc")
    homes = [Path(named)] if named else [Path("/usr/local/cuda")]
    if on_path and not named:
        home = Path(on_path).resolve().parents[1]
        # nvcc on PATH may be a wrapper script that stands outside its toolkit.
        homes.insert(0 if (home / "include/cuda_runtime.h").exists() else 1, home)
    return next((home for home in homes if (home / "bin/nvcc").exists()), None)


def cuda_tool(name: str) -> str | None:
    home = cuda_home()
    return shutil.which(name) or (shutil.which(name, path=home / "bin") if home else None)


def has_python_headers() -> bool:
    return Path(sysconfig.get_path("include", scheme="posix_prefix"), "Python.h").exists()


@functools.cache
def compiler_version(device: Device) -> str:
    host = _output(cxx(), "--version").partition("\n")[0]
    if device == "cpu":
        return host
    release = _output(f"{cuda_home()}/bin/nvcc", "--version").partition(", V")[2].partition("\n")[0]
    return f"nvcc {release}, {host}"


@functools.cache
def toolchain_id(device: Device) -> str:
    """Libraries built under one id can be loaded wherever it is the same."""
    python = sysconfig.get_config_var("SOABI")
    return f"{compiler_version(device)} torch {metadata.version('torch')} {python} {platform.libc_ver()}"


@functools.cache
def cpu_name() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.machine())


@functools.cache
def cpu_features() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line for line in lines if line.startswith(("flags", "Features"))), "")


def cache_folder() -> Path:
    named = os.environ.get("KERNELGROVE_CACHE")
    folder = Path(named) if named else Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "kernelgrove")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot create the cache {folder} ({error.strerror}): set KERNELGROVE_CACHE") from None
    return folder.absolute()


def _output(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=60).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""
