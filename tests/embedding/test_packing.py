import numpy as np
import pytest
import torch

from hpcrec.embedding.config import RowLayout
from hpcrec.embedding.stores.file import FileStore
from hpcrec.embedding.stores.host import HostStore


@pytest.mark.parametrize("optimizer", ["sgd", "adagrad", "rowwise-adagrad"])
@pytest.mark.parametrize(("name", "half"), [("fp16", torch.float16), ("bf16", torch.bfloat16)])
@pytest.mark.parametrize("in_file", [False, True])
def test_a_16_bit_store_rounds_what_it_is_given_and_no_more(
    tmp_path, optimizer, name, half, in_file
):
    layout = RowLayout(5, optimizer)
    store = FileStore(layout, tmp_path, 1 << 16, 9000, name) if in_file else HostStore(layout, name)
    keys, written = np.arange(9000), np.arange(0, 9000, 2)
    rows = torch.randn(len(written), layout.columns)
    rows[:, 5:] *= 1e-12  # Far below the range of float16.
    store.write(written, rows.numpy())
    expected = torch.cat([rows[:, :5].to(half).float(), rows[:, 5:].bfloat16().float()], 1).numpy()

    found = store.read_written(keys, read := np.empty((len(keys), layout.columns), np.float32))
    assert np.array_equal(keys[found], written)
    assert np.array_equal(read[: len(written)], expected)
    store.read_written(keys[:0], read[:0])
    listed, stored = map(np.concatenate, zip(*store.items(), strict=True))
    assert sorted(listed) == written.tolist()
    assert np.array_equal(stored, expected[listed // 2])
    assert (store.bytes_written > 0) == in_file
    store.close()


@pytest.mark.parametrize(("name", "half"), [("fp16", torch.float16), ("bf16", torch.bfloat16)])
def test_every_16_bit_number_and_every_tie_rounds_as_in_torch(name, half):
    exact = torch.arange(-(1 << 15), 1 << 15).short().view(half).double()
    ties = ((exact + exact.roll(1)) / 2).float().view(torch.int32)
    limits = torch.tensor([65519.99, 65520, 3.39e38, 3.4e38]).view(torch.int32)
    drawn = torch.from_numpy(np.random.default_rng(0).integers(1 << 32, size=1 << 18)).int()
    bits = torch.cat([exact.float().view(torch.int32), ties - 1, ties, ties + 1, limits, drawn])
    rows = bits.view(torch.float32).reshape(-1, 4)
    store = HostStore(RowLayout(4, "sgd"), name, threads=3)
    store.write(keys := np.arange(len(rows)), rows.numpy())
    store.read_written(keys, (read := torch.empty_like(rows)).numpy())
    expected = rows.to(half).float()
    assert torch.equal(read.isnan(), expected.isnan())
    assert torch.equal(*(each[~read.isnan()].view(torch.int32) for each in (read, expected)))
