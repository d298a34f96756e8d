"""Where GPUs come from: the cluster file, the autoscaler, or nowhere."""

import json
import shutil
import socket
from importlib import resources
from pathlib import Path

import jsonschema
import pytest
import yaml
from kernelgrove.generate import Settings, run
from kernelgrove.generate.cluster import connect, dispatcher
from kernelgrove.generate.driver import context
from kernelgrove.schemas import InputError
from standins import stand_in_tools, write_problems

CLUSTER_FILE = Path(__file__).parents[3] / "ray_cluster.yaml"


def test_the_cluster_file_meets_rays_schema():
    config = yaml.safe_load(CLUSTER_FILE.read_text())
    schema = json.loads((resources.files("ray.autoscaler") / "ray-schema.json").read_text())
    jsonschema.validate(config, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(config | {"max_wokers": 1}, schema)
    assert "GPU" not in config["available_node_types"][config["head_node_type"]]["resources"]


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
