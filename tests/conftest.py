import os
import sys
import sysconfig
from contextlib import ExitStack

import pytest

from hpcrec.cli.main import main
from hpcrec.runtime.imports import heavy_imports
from tests.encoded import write_dataset
from tests.forks import servers
from tests.launch import environment

# See envs/requirements-references.txt.
sys.path.append(sysconfig.get_path("purelib", vars={"base": f"{sys.prefix}/references"}))

# These start first, so that no worker is left to run one of them alone at the end.
LONGEST = (
    "tests/slurm/",
    "tests/inference/",
    "tests/training/test_exactness.py",
    "tests/checkpoints/",
    "tests/torture/",
    "tests/training/",
    "tests/comm/",
)


def pytest_configure(config):
    if servers.VARIABLE not in os.environ:  # pytest's workers share those of their parent.
        serving = ExitStack()
        serving.enter_context(servers.serving(environment()))
        config.add_cleanup(serving.close)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    """A file goes to one worker. So do all that share the runs of inference/conftest.py."""
    from xdist.scheduler import LoadFileScheduling

    class Scheduling(LoadFileScheduling):
        def _split_scope(self, nodeid):
            shared = "tests/inference/"
            return shared if nodeid.startswith(shared) else super()._split_scope(nodeid)

    return Scheduling(config, log) if config.getvalue("dist") == "loadfile" else None


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with heavy_imports():
        return (yield)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: [not item.nodeid.startswith(start) for start in LONGEST])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """A worker cannot send a log that names a path whose bytes are not UTF-8."""
    report = yield
    report.sections = [
        (name, text.encode(errors="replace").decode()) for name, text in report.sections
    ]
    return report


@pytest.fixture(scope="session")
def raw_log(tmp_path_factory):
    path = tmp_path_factory.mktemp("log") / "clicks.tsv"
    assert main(["synth", "criteo", str(path), "--rows", "4001"]) == 0
    return path


@pytest.fixture(scope="session")
def prepared(raw_log, tmp_path_factory):
    """3,200 training rows, 400 for validation and 401 for test. Do not change it."""
    folder = tmp_path_factory.mktemp("prepared")
    command = ["prepare", "criteo", str(raw_log), "--out", str(folder), "--split", "0.8,0.1,0.1"]
    assert main(command) == 0
    return folder


@pytest.fixture
def encoded(tmp_path):
    return write_dataset(tmp_path / "encoded")
