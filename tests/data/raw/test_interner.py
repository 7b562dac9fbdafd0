import numpy as np
import pyarrow as pa
import pytest

from hpcrec.data.raw.interner import Interner


@pytest.mark.parametrize("seed", range(10))
def test_numbers_strings_as_a_dict_does(seed):
    random = np.random.default_rng(seed)
    words = [None, *("".join(random.choice(list("a0é"), random.integers(12))) for _ in range(900))]
    interner, expected = Interner(), {"": 0}
    for _ in range(20):
        block = [words[i] for i in random.integers(len(words), size=random.integers(3, 300))]
        codes = interner.encode(pa.array(block, pa.string())[3:])
        assert codes.tolist() == [expected.setdefault(w or "", len(expected)) for w in block[3:]]
    assert interner.values().to_pylist() == list(expected)
