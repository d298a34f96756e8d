import pytest
from loopback_cluster import loopback_cluster
from model_server import ModelServer


@pytest.fixture(autouse=True)
def _no_endpoint_from_the_environment(monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "RAY_ADDRESS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def server():
    with ModelServer() as server:
        yield server


@pytest.fixture(scope="package")
def cluster():
    """A head, and one node with two pretend GPUs. Runs in this process use it."""
    with loopback_cluster() as cluster:
        cluster.add(gpus=2)
        yield cluster
