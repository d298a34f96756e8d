"""A Ray cluster of several nodes, with pretend GPUs, that stays on loopback."""

import contextlib
import logging
import os
import tempfile
from pathlib import Path
from unittest import mock

import ray
from kernelgrove.generate.cluster.connect import loopback_only, private_home
from model_server import ModelServer, Raw
from ray.cluster_utils import Cluster

SYSTEM = {
    # Pretend cores need no idle workers, and a dead node should be noticed soon.
    "enable_worker_prestart": False,
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 500,
    "health_check_failure_threshold": 3,
}


def path_with_stand_ins():
    return os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))


class LoopbackCluster:
    def __init__(self, folder):
        self._folder = folder
        with private_home(folder):
            head = {"num_cpus": 0, "include_dashboard": False, "_system_config": SYSTEM}
            self.cluster = Cluster(initialize_head=True, head_node_args=head, shutdown_at_exit=True)
        self.address = self.cluster.address

    def add(self, gpus, cpus=2, **more):
        with private_home(self._folder):
            return self.cluster.add_node(num_cpus=cpus, num_gpus=gpus, **more)

    def kill(self, node):
        self.cluster.remove_node(node, allow_graceful=False)


@contextlib.contextmanager
def loopback_cluster():
    """Connected, with a head that has neither CPUs nor GPUs to offer."""
    with (
        tempfile.TemporaryDirectory(prefix="kg", dir="/tmp", ignore_cleanup_errors=True) as folder,
        # A cluster that ray.init() did not start reports once that reporting is off.
        ModelServer(lambda body: Raw(200, {})) as reports,
        mock.patch.dict(os.environ, RAY_USAGE_STATS_REPORT_URL=reports.url, PYTHONPATH=path_with_stand_ins()),
        loopback_only(Path(folder)),
    ):
        cluster = LoopbackCluster(Path(folder))
        try:
            ray.init(cluster.address, logging_level=logging.ERROR, log_to_driver=False)
            yield cluster
        finally:
            ray.shutdown()
            cluster.cluster.shutdown()
