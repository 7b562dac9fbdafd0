"""hpcrec's CUDA graphs on the stand-in. `test_standin.py` runs this file."""

import pytest
import torch

from hpcrec.errors import JobError
from hpcrec.training.setup.graphs import graphed
from tests.standin import install
from tests.training.graph_checks import *  # noqa: F403


@pytest.fixture
def device():
    return install()


def test_a_model_that_reads_values_is_refused(device):
    """Not on a real GPU, where a broken capture could harm later tests."""
    model = torch.nn.Linear(2, 1).to(device)
    forward = graphed(lambda dense: model(dense) * dense.sum().item(), model, 1)
    with pytest.raises(JobError, match=r"cannot be captured.*not permitted.*Leave out"):
        forward(torch.ones(4, 2, device=device))
