"""A Ray that stays on this machine."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).resolve().parents[2]


@contextmanager
def loopback_ray(machines=2):
    """Start a Ray of several one-core machines. Left to its defaults it would probe public and metadata addresses."""
    with tempfile.TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        settings = {
            "HOME": home,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
            "PYTHONPATH": str(ROOT),
        }
        with mock.patch.dict(os.environ, settings):
            import ray
            from ray._private.ray_constants import ENABLE_RAY_CLUSTER
            from ray.cluster_utils import Cluster

            if ENABLE_RAY_CLUSTER:
                raise RuntimeError("ray was imported before the settings that keep it on loopback")
            cluster = Cluster()
            try:
                for _ in range(machines):
                    cluster.add_node(
                        num_cpus=1, node_ip_address="127.0.0.1", include_dashboard=False, object_store_memory=2**28
                    )
                ray.init(address=cluster.address, _node_ip_address="127.0.0.1", log_to_driver=False)
                yield ray
            finally:
                ray.shutdown()
                cluster.shutdown()
