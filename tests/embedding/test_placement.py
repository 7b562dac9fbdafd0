import numpy as np
import pytest

from hpcrec.data.synth.clicks import KAGGLE_CARDINALITIES
from hpcrec.embedding.config import CacheConfig
from hpcrec.embedding.placement import Placement
from hpcrec.embedding.table import Table


def owners(tables, ranks):
    return Placement(tables, "table", ranks, 4096).table_owners


@pytest.mark.parametrize("ranks", [2, 3, 4, 8, 40])
def test_criteos_tables_are_balanced_in_bytes_and_lookups(ranks):
    sizes = np.array(KAGGLE_CARDINALITIES)
    placed = owners([Table(size, 64) for size in sizes], ranks)
    for load in (sizes, np.minimum(sizes, 4096 / ranks)):
        assert np.bincount(placed, load).max() <= 1.35 * max(load.max(), load.sum() / ranks)


def test_a_table_of_long_bags_gets_a_rank_to_itself():
    placed = owners([Table(10**6, 8, ids_per_sample=100), *[Table(10**6, 8)] * 3], 3)
    assert placed[0] not in placed[1:]


@pytest.mark.parametrize("sharding", ["row", "table", "column"])
@pytest.mark.parametrize("seed", range(10))
def test_slots_add_up_and_the_least_cache_suffices(sharding, seed):
    random = np.random.default_rng(seed)
    tables = [Table(int(2 ** random.uniform(0, 12)), random.choice([2, 8])) for _ in range(5)]
    placement = Placement(tables, sharding, ranks := random.integers(1, 8), 64)
    needed = {width: random.integers(300) for width in placement.widths}
    total = placement.least_cache(needed)
    slots = placement.slots(CacheConfig(cache_rows=total))
    assert sum(own.sum() for own in slots.values()) == total * (
        ranks if sharding == "column" else 1
    )
    for width, own in slots.items():
        held = placement.held_rows(width)
        assert (own <= held).all()
        assert (own >= np.minimum(held, needed[width])).all()
