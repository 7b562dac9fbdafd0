import pytest

from tests.slurm import cluster


@pytest.fixture(scope="session")
def needs_slurm():
    if not cluster.available():
        pytest.skip("needs root, and Slurm's daemons")


@pytest.fixture
def slurm(needs_slurm, tmp_path_factory):
    with cluster.Cluster(tmp_path_factory.getbasetemp(), timeout=600) as running:
        yield running
