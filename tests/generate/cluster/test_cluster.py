"""Where GPUs come from: the cluster file, the autoscaler, or nowhere."""

import asyncio
import json
import shutil
import socket
import subprocess
from importlib import resources
from pathlib import Path

import jsonschema
import pytest
import ray
import yaml
from kernelgrove.generate import Settings, run
from kernelgrove.generate.cluster import connect, dispatcher
from kernelgrove.generate.cluster.pool import VerifierPool
from kernelgrove.generate.driver import context
from kernelgrove.schemas import InputError, KernelgroveError, VerifySettings
from standins import stand_in_tools, write_problems

CLUSTER_FILE = Path(__file__).parents[3] / "ray_cluster.yaml"


def test_the_cluster_file_meets_rays_schema():
    config = yaml.safe_load(CLUSTER_FILE.read_text())
    schema = json.loads((resources.files("ray.autoscaler") / "ray-schema.json").read_text())
    jsonschema.validate(config, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(config | {"max_wokers": 1}, schema)
    assert "GPU" not in config["available_node_types"][config["head_node_type"]]["resources"]


def test_the_cluster_file_provides_what_ray_up_and_the_sandbox_need():
    config = yaml.safe_load(CLUSTER_FILE.read_text())
    docker, build = config["docker"], config["initialization_commands"][0]
    dockerfile = subprocess.check_output(build.partition("|")[0], shell=True, text=True).splitlines()
    assert dockerfile[0].startswith("FROM ") and {"rsync", "tmux"} <= set(dockerfile[1].split())
    assert f"--tag {docker['image']} " in build and docker["pull_before_run"] is False
    assert all("ubuntu-24.04" in kind["node_config"]["ImageId"] for kind in config["available_node_types"].values())
    assert config["auth_mode"] == "token" and "--dashboard-host=0.0.0.0" in config["head_start_ray_commands"][1]
    assert "--security-opt seccomp=unconfined" in docker["worker_run_options"]


def test_workers_that_never_come_are_an_error(cluster):
    @ray.remote(num_gpus=2, num_cpus=0)
    class OtherJob:
        pass

    async def main():
        pool = VerifierPool(VerifySettings(device="cuda"), stand_in_tools(), worker_timeout=0.5)
        wanting = asyncio.create_task(pool.choose_hardware())
        try:
            await asyncio.wait_for(pool.serve(), 60)
        finally:
            wanting.cancel()
            await pool.close()

    ray.get((other := OtherJob.remote()).__ray_ready__.remote())
    try:
        with pytest.raises(KernelgroveError, match="no judge has started"):
            asyncio.run(main())
    finally:
        ray.kill(other)


def test_no_gpu_is_an_error_unless_the_autoscaler_can_start_one(cluster, tmp_path, server, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    problems = write_problems(tmp_path / "problems", 1)
    settings = Settings(sources=problems, model="m", base_url=server.url, rounds=0, device="cuda", gpus=2)
    for module in (context, dispatcher):
        monkeypatch.setattr(module, "nodes", lambda: {node: {"CPU": 0} for node in connect.nodes()})
    with pytest.raises(InputError, match="the cluster has no GPU, and its autoscaler can start none"):
        run(tmp_path / "run", settings, tools=stand_in_tools())

    shutil.copy(CLUSTER_FILE, tmp_path / "ray_bootstrap_config.yaml")
    assert connect.gpus_that_can_come() == 8
    assert run(tmp_path / "run", settings, tools=stand_in_tools()).verified == 2


@pytest.mark.parametrize("address", ["127.0.0.1:{port}", "nonsense", "ray://127.0.0.1:{port}"])
def test_a_bad_address_is_refused_at_once(address):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = address.format(port=closed.getsockname()[1])
        with pytest.raises(InputError, match=address):
            connect._join(address)
