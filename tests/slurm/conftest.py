import pytest

from tests.slurm import cluster


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    if not cluster.available():
        pytest.skip("needs root, and Slurm's daemons")
    with cluster.Cluster(tmp_path_factory.getbasetemp()) as running:
        yield running
