import os
from unittest.mock import patch

import pytest
import torch

from hpcrec.training.setup.determinism import deterministic


def test_it_warns_fills_nothing_keeps_a_users_values_and_ends():
    with patch.dict(os.environ, NCCL_ALGO="Tree"), deterministic(True):
        assert os.environ["NCCL_ALGO"] == "Tree"
        assert "CUBLAS_WORKSPACE_CONFIG" in os.environ
        assert not torch.utils.deterministic.fill_uninitialized_memory
        with pytest.warns(UserWarning, match="does not have a deterministic implementation"):
            torch.zeros(2).put_(torch.tensor([0]), torch.ones(1))
    assert not torch.are_deterministic_algorithms_enabled()
    assert torch.utils.deterministic.fill_uninitialized_memory
