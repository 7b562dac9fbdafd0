import numpy as np
import pytest
import torch

from hpcrec.embedding.config import RowLayout
from hpcrec.embedding.first_values import FirstValues
from hpcrec.embedding.stores.file import FileStore
from hpcrec.embedding.stores.host import HostStore


@pytest.mark.parametrize("optimizer", ["sgd", "adagrad", "rowwise-adagrad"])
@pytest.mark.parametrize(("name", "half"), [("fp16", torch.float16), ("bf16", torch.bfloat16)])
@pytest.mark.parametrize("in_file", [False, True])
def test_a_16_bit_store_rounds_what_it_is_given_and_no_more(
    tmp_path, optimizer, name, half, in_file
):
    first = FirstValues(RowLayout(5, optimizer), np.ones(1, np.float32), seed=0)
    store = FileStore(first, tmp_path, 1 << 16, 9000, name) if in_file else HostStore(first, name)
    keys, written = np.arange(9000), np.arange(0, 9000, 2)
    rows = torch.randn(len(written), first.layout.columns)
    rows[:, 5:] *= 1e-12  # Far below the range of float16.
    store.write(written, rows.numpy())
    expected = first.make(keys)
    expected[written] = torch.cat([rows[:, :5].to(half).float(), rows[:, 5:].bfloat16().float()], 1)

    store.read(keys, read := np.empty_like(expected))
    assert np.array_equal(read, expected)
    store.read(keys[:0], read[:0])
    listed, stored = map(np.concatenate, zip(*store.items(), strict=True))
    assert sorted(listed) == written.tolist()
    assert np.array_equal(stored, expected[listed])
    assert (store.bytes_written > 0) == in_file
    store.close()
