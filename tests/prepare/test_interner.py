from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from hpcrec.data.raw.text.cells import Cells
from hpcrec.prepare.moments import Moments
from hpcrec.prepare.shuffling import destinations
from hpcrec.prepare.vocabulary.interner import Interner
from hpcrec.prepare.vocabulary.sorting import sorted_distinct


def strings(random, alphabet, longest, count):
    return ["".join(random.choice(alphabet, random.integers(longest))) for _ in range(count)]


def test_codes_are_those_of_pandas():
    random, interner, seen, codes = np.random.default_rng(0), Interner(), [], []
    for count in random.integers(600, size=20):
        seen += (block := strings(random, ["a", "é", "0", "abcdefgh"], 7, count))
        codes += interner.encode(Cells.of(pa.array(["x", *block])[1:])).tolist()
    expected, values = pd.factorize(np.array(seen, object))
    assert codes == expected.tolist()
    assert interner.values().to_pylist() == [value.encode() for value in values]


@pytest.mark.parametrize(("alphabet", "longest"), [("abé", 5), ("ab", 12), ("a\0", 5), ("a", 1)])
def test_sorting_is_pythons(alphabet, longest):
    alphabet = np.array(list(alphabet), object)
    words = [word.encode() for word in strings(np.random.default_rng(0), alphabet, longest, 500)]
    values, places = sorted_distinct(pa.array(words, pa.large_binary()))
    assert values.to_pylist() == sorted(set(words))
    assert values.take(places).to_pylist() == words


def test_moments_are_exact_however_the_rows_are_divided():
    random = np.random.default_rng(0)
    numbers = (random.standard_normal(999) * 10.0 ** random.integers(-44, 37, 999)).astype("f4")
    numbers[::7] = np.nan
    joined = Moments.joined(map(Moments.of, np.split(numbers, [1, 400, 400])))
    assert joined == Moments.of(numbers)
    filled = np.nan_to_num(numbers).astype(float)
    assert (joined.missing, joined.mean) == (143, float(sum(map(Fraction, filled)) / 999))
    assert joined.std == pytest.approx(filled.std(ddof=1))


@pytest.mark.parametrize("count", [1, 2, 17, 4096, 50_001])
def test_destinations_are_a_permutation_with_no_trace_of_the_order(count):
    halves = destinations(0, count // 2, count, 3), destinations(count // 2, count, count, 3)
    targets = np.concatenate(halves)
    assert sorted(targets.tolist()) == list(range(count))
    if count > 1000:
        for other in (np.arange(count), np.roll(targets, 1), destinations(0, count, count, 4)):
            assert abs(np.corrcoef(targets, other)[0, 1]) < 4 / count**0.5
