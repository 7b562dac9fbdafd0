from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torchrec.optim.rowwise_adagrad import RowWiseAdagrad

from hpcrec.comm.shared_memory import Delivery
from hpcrec.embedding.config import RowLayout
from hpcrec.embedding.initializer import RowInitializer
from hpcrec.embedding.kernels import fbgemm_kernels
from hpcrec.embedding.kernels.choice import choose_kernels
from hpcrec.embedding.kernels.interface import put_index
from hpcrec.embedding.kernels.triton_kernels import TritonKernels
from hpcrec.embedding.keys import pack_keys
from hpcrec.errors import InputError
from hpcrec.runtime.device import Device
from hpcrec.runtime.recycling import Recycler
from tests.data.one_rank import WORLD

CPU = torch.device("cpu")
REFERENCES = {
    "sgd": lambda weights: torch.optim.SGD([weights], lr=0.1),
    "adagrad": lambda weights: torch.optim.Adagrad([weights], lr=0.1, eps=1e-8),
    "rowwise-adagrad": lambda weights: RowWiseAdagrad([weights], lr=0.1, eps=1e-8),
}


def indexed(targets, count):
    """With the order that only some kernels need."""
    sorting = SimpleNamespace(sorts=True)
    return put_index(targets.numpy(), count, sorting, Device(CPU, WORLD.meter))


def chosen(name, layout, device=CPU, say=pytest.fail):
    if name == "triton":  # Spares each test the trial, which has tests of its own.
        return TritonKernels()
    return choose_kernels(name, layout, device, WORLD, say)


@pytest.mark.parametrize(
    ("name", "width"),
    [("numba", 11), ("torch", 11), ("triton", 11), ("fbgemm", 12), ("fbgemm", 128)],
)
@pytest.mark.parametrize("optimizer", REFERENCES)
def test_training_equals_torch_and_torchrec(name, width, optimizer):
    torch.manual_seed(0)
    layout, everything = RowLayout(width, optimizer), torch.arange(30)
    weights = torch.randn(30, width, requires_grad=True)
    reference, kernels = REFERENCES[optimizer](weights), chosen(name, layout)
    assert kernels.name == name
    table = kernels.table(30, RowLayout(width, optimizer, eps=1), CPU)
    table.retune(layout)
    table.write(everything, torch.nn.functional.pad(weights.detach(), (0, layout.columns - width)))
    for lookups in (40, 0, 1, 25, 40):
        index, gradient = torch.randint(30, (lookups,)), torch.randn(lookups, width)
        slots, inverse = index.unique(return_inverse=True)
        inverse = indexed(inverse, len(slots))
        torch.testing.assert_close(table.lookup(slots, inverse), weights[index].detach())
        reference.zero_grad()
        weights[index].backward(gradient)
        torch.testing.assert_close(kernels.sum_by_index(gradient, indexed(index, 30)), weights.grad)
        assert torch.equal(kernels.gather(weights.detach(), index), weights[index])
        reference.step()
        table.update(slots, inverse, gradient, 0.1)
    state = [] if optimizer == "sgd" else [reference.state[weights]["sum"].view(30, -1)]
    torch.testing.assert_close(table.read(everything), torch.cat([weights.detach(), *state], 1))


@pytest.mark.parametrize("name", ["numba", "torch", "triton"])
@pytest.mark.parametrize("optimizer", ["adam", "adamw"])
def test_adam_equals_sparse_adam(name, optimizer):
    torch.manual_seed(0)
    layout = RowLayout(5, optimizer, eps=1e-3, betas=(0.8, 0.95), weight_decay=0.2)
    rows = torch.nn.Embedding(30, 5, sparse=True)
    reference = torch.optim.SparseAdam(rows.parameters(), 0.1, layout.betas, layout.eps)
    table = chosen(name, layout).table(30, layout, CPU)
    table.write(torch.arange(30), torch.nn.functional.pad(rows.weight.detach(), (0, 10)))
    for step, lookups in enumerate((40, 0, 1, 25, 40), 1):
        index, gradient = torch.randint(30, (lookups,)), torch.randn(lookups, 5)
        slots, inverse = index.unique(return_inverse=True)
        inverse = indexed(inverse, len(slots))
        reference.zero_grad()
        rows(index).backward(gradient)
        if optimizer == "adamw":
            rows.weight.data[slots] *= 1 - 0.1 * 0.2
        reference.step()
        table.update(slots, inverse, gradient, 0.1, step)
    state = reference.state[rows.weight]
    expected = torch.cat([rows.weight.detach(), state["exp_avg"], state["exp_avg_sq"]], 1)
    torch.testing.assert_close(table.read(torch.arange(30)), expected)


@pytest.mark.parametrize("items", [0, 1, 500])
def test_an_index_lists_each_rows_items_in_order(items):
    targets = torch.randint(30, (items,), generator=torch.Generator().manual_seed(0)) ** 2 // 30
    index = indexed(targets, 40)
    assert torch.equal(index.order.long(), targets.argsort(stable=True))
    assert index.starts.tolist() == [0, *targets.bincount(minlength=40).cumsum(0).tolist()]


@pytest.mark.parametrize("name", ["numba", "torch", "triton", "fbgemm"])
@pytest.mark.parametrize("seed", [0, 2**63 - 1])
def test_first_values_in_the_slots_are_the_hosts(name, seed):
    layout, ranges = RowLayout(12, "adagrad"), np.array([[0.3, 1e-4], [0, 0.7]], np.float32)
    first = RowInitializer(layout, ranges[0], seed, ranges[1], first_column=24)
    keys = pack_keys(np.arange(200) % 2, np.arange(200) ** 5)
    table, slots = chosen(name, layout).table(300, layout, CPU), torch.randperm(300)[:200]
    table.initialize(slots, torch.from_numpy(keys), first)
    assert table.read(slots).numpy().tobytes() == first.make(keys).tobytes()
    assert torch.equal(table.lookup(slots, None), table.read(slots)[:, :12])


def test_fbgemm_hands_over_what_it_cannot_do():
    said = []
    assert chosen("fbgemm", RowLayout(8, "adam"), say=said.append).name == "torch"
    assert "Adam" in said[0]
    table = chosen("fbgemm", RowLayout(8, "sgd")).table(1, RowLayout(3, "sgd"), CPU)
    slot = torch.zeros(1, dtype=torch.int64)
    table.write(slot, torch.ones(1, 3))
    table.update(slot, None, torch.ones(1, 3), 0.25)
    assert table.read(slot).tolist() == [[0.75] * 3]


@pytest.mark.parametrize("name", ["numba", "torch", "triton", "fbgemm"])
@pytest.mark.parametrize("optimizer", REFERENCES)
def test_a_rows_slot_does_not_change_its_update(name, optimizer):
    torch.manual_seed(0)
    layout = RowLayout(8, optimizer)
    rows, inverse = torch.rand(50, layout.columns), indexed(torch.randint(50, (2000,)), 50)
    gradients, results = torch.randn(2000, 8), []
    for size in (50, 5000):
        table, slots = chosen(name, layout).table(size, layout, CPU), torch.randperm(size)[:50]
        table.write(slots, rows)
        table.update(slots, inverse, gradients, 0.1)
        results.append(table.read(slots))
    assert np.array_equal(*results)


@pytest.mark.parametrize("width", [16, 64, 72])
def test_a_gather_larger_than_the_processors_caches(width):
    rows, index = torch.randn(1000, width), torch.randint(1000, ((9 << 18) // width,))
    assert torch.equal(chosen("numba", RowLayout(width, "sgd")).gather(rows, index), rows[index])


def delivery_of_50(width):
    """With the rows that it should fill. All others hold 7."""
    memory = torch.full((70, width), 7.0).numpy()
    parts = [slice(40, 60), slice(0, 0), slice(1, 14), slice(20, 37)]
    return Delivery(memory, parts, memory[:0], WORLD), np.r_[40:60, 1:14, 20:37]


@pytest.mark.parametrize("name", ["numba", "torch"])
def test_a_delivery_gets_the_same_sums_as_a_tensor(name):
    kernels, terms = chosen(name, RowLayout(5, "sgd")), torch.randn(200, 5)
    index, (delivery, own) = indexed(torch.randint(45, (200,)), 50), delivery_of_50(5)
    kernels.deliver(terms, index, delivery)
    assert np.array_equal(delivery.memory[own], kernels.sum_by_index(terms, index))
    assert (np.delete(delivery.memory, own, 0) == 7).all()


@pytest.mark.parametrize(("name", "width"), [("numba", 16), ("numba", 5), ("torch", 16)])
def test_a_delivery_gets_the_lookups_rows_and_no_optimizer_state(name, width):
    layout = RowLayout(width, "rowwise-adagrad")
    table, rows = chosen(name, layout).table(30, layout, CPU), torch.randn(30, layout.columns)
    table.write(torch.arange(30), rows)
    slots, places = torch.randperm(30), torch.randint(30, (50,))
    delivery, own = delivery_of_50(width)
    table.deliver(slots, indexed(places, 30), delivery)
    assert np.array_equal(delivery.memory[own], rows[slots[places], :width])
    assert (np.delete(delivery.memory, own, 0) == 7).all()


def test_a_gpu_falls_back_to_torch_and_says_why(monkeypatch):
    def broken(*_, **__):
        raise RuntimeError("undefined symbol\nand a long trace")

    monkeypatch.setattr(fbgemm_kernels, "SplitTableBatchedEmbeddingBagsCodegen", broken)
    layout, said = RowLayout(8, "sgd"), []
    assert chosen("auto", layout).name == "numba"
    assert chosen("auto", layout, torch.device("meta"), said.append).name == "torch"
    assert "FBGEMM is installed but cannot be used (undefined symbol)" in said[0]
    with pytest.raises(InputError, match=r"undefined symbol.*--kernels torch"):
        chosen("fbgemm", layout)


def test_kernels_that_cannot_run_are_refused():
    with pytest.raises(InputError, match="multiple of 4"):
        chosen("fbgemm", RowLayout(6, "sgd"))
    with pytest.raises(InputError, match="only on CPUs"):
        chosen("numba", RowLayout(8, "sgd"), torch.device("meta"))


def test_a_large_buffer_is_reused_only_once_nothing_reads_it():
    recycler = Recycler()
    first = recycler.empty(5000, 64).fill_(1)
    address, part = first.data_ptr(), first[7:].numpy()[3:]
    del first
    second = recycler.empty(5001, 64).fill_(2)
    assert (part == 1).all()
    del part
    assert recycler.empty(4999, 64).data_ptr() == address != second.data_ptr()
    assert address % 64 == 0


def test_few_buffers_are_kept_however_many_were_in_use():
    recycler = Recycler()
    held = [recycler.empty(rows, 64) for rows in [5000] * 9 + [300_000]]
    held.clear()
    assert [block.size for free in recycler._free.values() for block in free] == [1 << 19] * 2
