"""On every rank: the scenarios, then mistakes that need several ranks. The last is fatal."""

import sys
from pathlib import Path

from hpcrec.runtime.imports import heavy_imports

with heavy_imports():
    import pytest
    import torch

    import hpcrec
    from tests.api import scenarios

folder = Path(sys.argv[1])
for scenario in scenarios.WITHOUT_FILES:
    scenario()
scenarios.cache_and_lookahead_change_nothing(folder / "store")
weights = scenarios.a_resumed_run_equals_an_undisturbed_one(folder / "saved")

model, bags = scenarios.cached()
scenarios.loss_of(model, scenarios.batch(1)).backward()
with pytest.raises(hpcrec.InputError, match="sum_gradients"):
    scenarios.SGD(model.parameters()).step()
hpcrec.sum_gradients(model)
scenarios.loss_of(model, scenarios.batch(1)).backward()
with pytest.raises(hpcrec.InputError, match="summed before"):
    hpcrec.sum_gradients(model)
model.zero_grad()
optimizer = scenarios.in_backward(model.parameters())
scenarios.loss_of(model, scenarios.batch(1)).backward()
with pytest.raises(hpcrec.InputError, match="sum_gradients"):
    optimizer.step()
with pytest.raises(hpcrec.JobError, match="rank 0 is at a forward pass, but rank 1 is at state_d"):
    model.state_dict() if hpcrec.rank() else bags(scenarios.batch(1).sparse_features)
with pytest.raises(hpcrec.InputError, match="manual_seed"):
    hpcrec.sum_gradients(scenarios.cached(seed=hpcrec.rank())[0])

branches = torch.nn.ParameterList(torch.ones(2) for _ in range(3))
(branches[hpcrec.rank()] * 3).sum().backward()
hpcrec.sum_gradients(branches)
assert branches[0].grad.tolist() == branches[1].grad.tolist() == [3, 3]
assert branches[2].grad is None

if hpcrec.rank() == 1:
    torch.save(weights, folder / "weights.pt")
features = scenarios.batch(3).sparse_features
features.values()[0] += 1000 * hpcrec.rank()
bags(features)
