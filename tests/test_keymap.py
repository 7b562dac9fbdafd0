import numpy as np
import pytest

from hpcrec.jit.hashing import mix
from hpcrec.jit.keymap import MISSING, KeyMap


def test_mix_is_splitmix64():
    # The generator's first outputs from seed 0.
    assert mix(0) == 0xE220A8397B1DCDAF
    assert mix(np.uint64(0x9E3779B97F4A7C15)) == 0x6E789E6AA1B965F4


@pytest.mark.parametrize("seed", range(10))
def test_behaves_as_a_dict(seed):
    random = np.random.default_rng(seed)
    universe = np.unique([0, *random.integers(1 << 62, size=random.integers(5, 600))])
    keymap, expected = KeyMap(), {}
    for _ in range(100):
        chosen = random.choice(universe, random.integers(len(universe)), replace=False)
        known = np.isin(chosen, list(expected))
        new = chosen[~known][:10]
        values = random.integers(1000, size=len(new))
        keymap.add(new, values)
        expected.update(zip(new, values, strict=True))
        assert len(keymap) == len(expected)
        assert keymap.find(universe).tolist() == [expected.get(key, MISSING) for key in universe]


def test_numbers_repeated_keys_by_first_use():
    keymap = KeyMap()
    values, new = keymap.number(np.array([9, 0, 9, 4]))
    assert (values.tolist(), new.tolist()) == ([0, 1, 0, 2], [0, 1, 3])
    values, new = keymap.number(np.array([4, 7]))
    assert (values.tolist(), new.tolist()) == ([2, 3], [1])
