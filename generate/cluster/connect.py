"""Joins a Ray cluster, or starts a private one that talks to nothing beyond loopback."""

import contextlib
import logging
import os
import secrets
import signal
import site
import socket
import tempfile
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import psutil
import ray
import yaml
from ray._private import ray_constants
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

from ...schemas import InputError, KernelgroveError

REAL_HOME = "KERNELGROVE_REAL_HOME"
BOOTSTRAP_FILE = "ray_bootstrap_config.yaml"
OBJECT_STORE_BYTES = 512 * 2**20
QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}


@contextlib.contextmanager
def connected(address: str | None, gpus: int) -> Iterator[None]:
    """`gpus` is for a private cluster. A caller's own connection is used as it is, and left open."""
    if ray.is_initialized():
        yield
        return
    with contextlib.ExitStack() as stack:
        # Under `uv run`, Ray would otherwise copy the working folder into a new environment.
        stack.enter_context(_environment({"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}))
        ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False
        if address := _cluster_address(address):
            stack.callback(ray.shutdown)
            _join(address)
        else:
            folder = Path(stack.enter_context(_short_folder()))
            stack.enter_context(loopback_only(folder))
            stack.callback(_end_stragglers, folder)
            stack.callback(ray.shutdown)
            with private_home(folder):
                _start(gpus)
        yield


def has_cluster(address: str | None) -> bool:
    """Whether `connected` will use a cluster that exists, rather than start one."""
    return ray.is_initialized() or _cluster_address(address) is not None


def _cluster_address(address: str | None) -> str | None:
    """`ray job submit` names its cluster in the environment."""
    address = address or os.environ.get("RAY_ADDRESS")
    return None if address == "local" else address or None


@contextlib.contextmanager
def loopback_only(folder: Path) -> Iterator[None]:
    """For the life of a private cluster: loopback addresses, no usage reports, and a token that only it knows."""
    settings = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Else Ray turns 127.0.0.1 into the outward address.
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_worker_niceness": "0",  # Ray's default of 15 would let any other process delay a judge.
        "SPT_NOENV": "1",  # Else a worker's title overwrites the environment by which _end_stragglers knows it.
        "RAY_TMPDIR": str(folder),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }
    before, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False  # Read at import.
    try:
        with _environment(settings):
            AuthenticationTokenLoader.instance().reset_cache()
            yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = before
        AuthenticationTokenLoader.instance().reset_cache()


def private_home(folder: Path) -> contextlib.AbstractContextManager[None]:
    """For starting Ray's processes. Unless its home holds this file, Ray asks three clouds' metadata services."""
    (folder / BOOTSTRAP_FILE).write_text("max_workers: 0\n")
    return _environment({"HOME": str(folder), REAL_HOME: str(Path.home()), "PYTHONUSERBASE": site.getuserbase()})


def restore_home() -> None:
    """Gives a worker of a private cluster the user's caches and tokens back."""
    if home := os.environ.get(REAL_HOME):
        os.environ["HOME"] = home


def nodes() -> dict[str, dict[str, float]]:
    """The resources of each living node."""
    return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}


def gpus_that_can_come() -> int:
    """The most that the autoscaler may start. Ray has no call for that, but `ray up` leaves its file on the head."""
    try:
        config = yaml.safe_load((Path.home() / BOOTSTRAP_FILE).read_text())
    except OSError:
        return 0
    most = config.get("max_workers", 2)
    kinds = config.get("available_node_types", {}).values()
    return int(
        sum(kind.get("resources", {}).get("GPU", 0) * min(most, kind.get("max_workers", most)) for kind in kinds)
    )


def gpus_present(nodes: Mapping[str, Mapping[str, float]]) -> int:
    return int(sum(resources.get("GPU", 0) for resources in nodes.values()))


def _init(address: str, **options: Any) -> None:
    """Ray would take SIGTERM over, and end the process in the middle of its work."""
    handler = signal.getsignal(signal.SIGTERM)
    with mock.patch.object(ray._private.utils, "set_sigterm_handler"):
        ray.init(address, **options)
    if handler is not None and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)  # Its native code has set a handler too.


def _start(gpus: int) -> None:
    try:
        _init("local", num_gpus=gpus, object_store_memory=OBJECT_STORE_BYTES, include_dashboard=False, **QUIET)
    except Exception as error:
        raise KernelgroveError(f"Ray did not start: {error}") from None


def _end_stragglers(home: Path) -> None:
    """A signal to the whole job can kill a raylet before it ends its workers. Only they have this private home."""
    ours = [each for each in psutil.process_iter(["environ"]) if (each.info["environ"] or {}).get("HOME") == str(home)]
    for process in ours:
        with contextlib.suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(ours, timeout=1)


def _join(address: str) -> None:
    if "://" in address:
        raise InputError(f"--address {address}: give the head's HOST:PORT or auto, or use `ray job submit`")
    try:
        if address != "auto":
            # Ray itself would go on trying for minutes.
            host, _, port = address.rpartition(":")
            if not host or not port.isdigit() or int(port) > 65535:
                raise ValueError("an address is HOST:PORT, or auto")
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        _init(address, **QUIET)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise InputError(f"cannot join the Ray cluster at {address}: {error}") from None


def _short_folder() -> tempfile.TemporaryDirectory[str]:
    # Ray's sockets lie 70 characters below it, and the path of a socket may have 107.
    parent = tempfile.gettempdir()
    return tempfile.TemporaryDirectory(
        prefix="kg", dir=parent if len(parent) < 20 else "/tmp", ignore_cleanup_errors=True
    )


@contextlib.contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    """Not `mock.patch.dict`, which empties the environment for a moment, under the feet of Ray's threads."""
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
