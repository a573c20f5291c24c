import pytest

from tools import ray_cluster

ray_cluster.isolate()

# A lost node is then noticed in seconds.
HEALTH = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500, "health_check_failure_threshold": 4}


@pytest.fixture(scope="session")
def cluster():
    """A head that runs nothing and two nodes, with this process as a driver."""
    import ray

    with ray_cluster.cluster(0, 2, 1, **HEALTH) as nodes:
        ray.init(nodes.address)
        yield nodes
        ray.shutdown()
