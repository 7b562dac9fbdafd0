import numpy as np
import pytest
import torch
from torchrec.optim.rowwise_adagrad import RowWiseAdagrad

from hpcrec.embedding.config import RowLayout
from hpcrec.embedding.numba_kernels import NumbaKernels
from hpcrec.embedding.torch_kernels import TorchKernels

REFERENCES = {
    "sgd": lambda weights: torch.optim.SGD([weights], lr=0.1),
    "adagrad": lambda weights: torch.optim.Adagrad([weights], lr=0.1, eps=1e-8),
    "rowwise-adagrad": lambda weights: RowWiseAdagrad([weights], lr=0.1, eps=1e-8),
}


@pytest.mark.parametrize("kernels", [NumbaKernels(), TorchKernels()], ids=["numba", "torch"])
@pytest.mark.parametrize("optimizer", REFERENCES)
def test_training_equals_torch_and_torchrec(kernels, optimizer):
    torch.manual_seed(0)
    random, layout = np.random.default_rng(0), RowLayout(11, optimizer)
    weights = torch.randn(30, 11, requires_grad=True)
    reference = REFERENCES[optimizer](weights)
    table = torch.empty(30, layout.columns)
    rows = np.pad(weights.detach().numpy(), ((0, 0), (0, layout.columns - 11)))
    kernels.scatter(table, np.arange(30), rows)
    for lookups in (40, 0, 1, 25, 40):
        index, gradient = random.integers(30, size=lookups), torch.randn(lookups, 11)
        torch.testing.assert_close(kernels.gather(table, index, 11), weights[index].detach())
        reference.zero_grad()
        weights[index].backward(gradient)
        reference.step()
        slots, inverse = np.unique(index, return_inverse=True)
        kernels.update(
            table, slots, kernels.sum_by_index(gradient, inverse, len(slots)), layout, 0.1
        )
    torch.testing.assert_close(table[:, :11], weights.detach())
