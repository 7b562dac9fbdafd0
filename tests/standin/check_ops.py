"""The device computes what the CPU does, bit for bit. `test_standin.py` runs this file."""

import copy

import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from hpcrec.models.config import DlrmConfig
from hpcrec.models.dlrm.model import Dlrm
from hpcrec.models.layers import fusion
from tests.standin import install

device = install()
gpu = torch.get_device_module(device)
embedding_backward = torch.ops.aten.embedding_dense_backward


def assign(rows, index):
    rows[0] = 2.0
    rows[1, 2] = 3
    rows[:, 1:] = rows[:, :1] * 2
    rows[index] = rows[:3] + 1
    return rows


OPS = {
    "select": lambda rows, index: rows[:, 1:3].index_select(0, index),
    "select out": lambda rows, index: torch.index_select(rows, 0, index, out=rows.new_empty(0)),
    "index": lambda rows, index: rows[index],
    "mask": lambda rows, index: rows[rows > 0],
    "copy": lambda rows, index: rows.index_copy_(0, index, rows[:3] * 2),
    "sum rows": lambda rows, index: embedding_backward(rows[: len(index)], index, 6, -1, False),
    "adagrad": lambda rows, index: rows.addcdiv_(rows + 1, (rows * rows).sqrt().add_(1e-8)),
    "addcmul": lambda rows, index: rows.addcmul_(rows + 1, rows - 1, value=0.1),
    "where": lambda rows, index: torch.where((rows / 0).isfinite().all(), rows, 1.0),
    "fill": lambda rows, index: rows.zero_().fill_(index[0]),
    "host scalar": lambda rows, index: rows * torch.tensor(3.0),
    "assign": assign,
    "nothing": lambda rows, index: rows.index_copy_(0, index[:0], rows.index_select(0, index[:0])),
    "sum nothing": lambda rows, index: embedding_backward(rows[:0], index[:0], 0, -1, False),
    "create": lambda rows, index: torch.arange(3, device=rows.device) + index.new_tensor([1]),
    "bytes": lambda rows, index: rows.view(torch.uint8)[1:].view(torch.int32),
    "deep copy": lambda rows, index: copy.deepcopy(rows),
    "sort": lambda rows, index: rows.sort().indices,
}


@pytest.mark.parametrize("name", OPS)
def test_op(name):
    rows, index = torch.randn(6, 4), torch.tensor([4, 0, 2])
    result = OPS[name](rows.to(device), index.to(device))
    assert result.device == device
    assert torch.equal(result.cpu(), OPS[name](rows, index))


def train(where, dtype):
    torch.manual_seed(0)
    config = DlrmConfig(
        embedding_dim=4, dense_arch_layer_sizes=(8, 4), over_arch_layer_sizes=(8, 1)
    )
    model = Dlrm(3, 5, config).to(where)
    weights = torch.cat([parameter.detach().flatten() for parameter in model.parameters()])
    gradients, start = torch.zeros_like(weights), 0
    for parameter in model.parameters():
        part = slice(start, start := start + parameter.numel())
        parameter.data = weights[part].view_as(parameter)
        parameter.grad = gradients[part].view_as(parameter)
    gpu.host_waits.clear()
    for _ in range(5):
        batch = torch.randn(16, 3), torch.randn(16, 5, 4), torch.rand(16).round()
        dense, embedded, labels = (part.to(where, non_blocking=True) for part in batch)
        with torch.autocast(where.type, dtype=dtype, enabled=dtype is not None):
            logits = model(dense, embedded.requires_grad_().to(dtype))
        assert logits.dtype == (dtype or torch.float32)
        binary_cross_entropy_with_logits(logits.float(), labels).backward()
        weights.add_(gradients, alpha=-0.1)
        gradients.zero_()
    with torch.inference_mode():
        logits = model(dense, embedded)
    assert gpu.host_waits == []
    return [tensor.cpu() for tensor in (weights, embedded.grad, logits)]


@pytest.mark.parametrize("dtype", [None, torch.bfloat16, torch.float16])
def test_dlrm_trains(dtype, monkeypatch):
    monkeypatch.setattr(fusion, "_MAX_THREADS", 0)  # The CPU's own kernels round differently.
    expected = train(torch.device("cpu"), dtype)
    torch.testing.assert_close(train(device, dtype), expected, rtol=0, atol=0)


def test_installing_twice_gives_the_same_device():
    assert install() == device
