import pytest
import torch


@pytest.fixture(scope="session", autouse=True)
def device():
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return torch.device("cuda", 0)
