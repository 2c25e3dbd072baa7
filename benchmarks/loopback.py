"""A real Ray cluster of several nodes, all on this machine's loopback address."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

VARIABLES = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Whatever its name, this keeps Ray on loopback.
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_health_check_period_ms": "500",
    "RAY_health_check_initial_delay_ms": "0",
}
NODE = {"node_ip_address": "127.0.0.1", "object_store_memory": 100 * 2**20}


@contextmanager
def cluster(*cpus: int, client_port: int | None = None) -> Iterator[Any]:
    """A node with each number of `cpus`; the first is the head. Ray must not be imported yet.

    With a `client_port`, the head also serves Ray Client there.
    """
    with mock.patch.dict(os.environ, VARIABLES):
        from ray.cluster_utils import Cluster

        made = Cluster()
        try:
            # Even with the dashboard and usage statistics off, their process asks the clouds'
            # metadata addresses where it is. So it is not started at all.
            with mock.patch("ray._private.node.Node.start_api_server"):
                made.add_node(
                    num_cpus=cpus[0], include_dashboard=False, no_monitor=True,
                    ray_client_server_port=client_port, **NODE,
                )  # fmt: skip
            for count in cpus[1:]:
                made.add_node(num_cpus=count, **NODE)
            yield made
        finally:
            made.shutdown()
