"""How many distinct keys so many samples hold: counted in the first, extrapolated beyond."""

import math
from itertools import chain

import numpy as np

from hpcrec.arrays import Array
from hpcrec.data.loader.source import Source
from hpcrec.embedding.keys import ID_BITS, deduplicate
from hpcrec.embedding.placement import Placement
from hpcrec.schema import NO_ID, Schema
from hpcrec.tasks.click.feature_tables import FeatureTables

SAMPLED_ROWS = 1 << 19
_MOST_SAMPLED_IDS = 1 << 24
_MOST_STEPS_COUNTED = 200
_DEVIATIONS = 5  # Of a rank's keys in a step, which no step of a long run should exceed.
# On skewed ids, evicting by frequency misses as often as evicting by age with twice the slots.
# Ids count as fully skewed when this share of the keys in so many samples are repeats.
_SKEWED_REPEATS, _SKEW_SAMPLES = 0.6, 1024


class KeysInUse:
    def __init__(self, source: Source, rows: int, schema: Schema, features: FeatureTables) -> None:
        """Reads the first of `rows` samples, of which there must be some."""
        most = math.ceil(_MOST_SAMPLED_IDS / max(1, len(schema.id_tables)))
        pieces, wanted = [], min(rows, SAMPLED_ROWS, most)
        for samples in chain.from_iterable(map(source.read, range(len(source.group_rows)))):
            pieces.append(samples["ids"][:wanted].astype(np.int64))
            if (wanted := wanted - len(samples)) <= 0:
                break
        self._ids, self._features = np.concatenate(pieces), features
        self._sizes = np.array([table.rows for table in features.tables], np.float64)
        self._cached = self._sizes >= features.config.replicate_below
        # For each table, the samples that first use its keys.
        self._first_uses = [np.empty(0, np.int64)] * len(self._sizes)
        # The share of keys that were seen once is the exponent at which their number grows.
        self._growth = np.zeros(len(self._sizes))
        for feature in range(features.features):
            self._tally(feature, self._ids[:, np.array(schema.id_tables) == feature])

    def in_each_table(self, samples: float) -> Array:
        seen = np.array([np.searchsorted(uses, samples) for uses in self._first_uses], np.float64)
        grown: Array = seen * max(1, samples / len(self._ids)) ** self._growth
        return np.minimum(grown, self._sizes)

    def among(self, samples: float) -> float:
        """Those of replicated tables do not count, as they never meet the cache."""
        return float(self.in_each_table(samples)[self._cached].sum())

    def smallest_cache(self, batch: int, placement: Placement) -> int:
        """Slots, over all ranks, with which no step borrows."""
        steps = min(len(self._ids) // batch, _MOST_STEPS_COUNTED)
        widths = np.array([table.width for table in placement.tables])
        shares: dict[int, list[int]] = {width: [] for width in placement.widths}
        for step in range(steps):
            keys, _ = deduplicate(self._features.keys(self._ids[step * batch :][:batch]))
            for width, busiest in shares.items():
                own = keys[widths[keys >> ID_BITS] == width]
                busiest.append(placement.keys_per_rank(own).max())

        def needed(width: int, busiest: list[int]) -> int:
            counted = busiest or [placement.held_rows(width, self.in_each_table(batch)).max()]
            typical = float(np.mean(counted))
            return math.ceil(max(*counted, typical + _DEVIATIONS * math.sqrt(typical)))

        return placement.least_cache({width: needed(width, shares[width]) for width in shares})

    def hit_rate(self, slots: int, batch: int, samples: int) -> float:
        """Once the cache is warm. It then holds the keys of so many earlier samples."""
        few = min(_SKEW_SAMPLES, len(self._ids))
        uses = max(1, int(self._cached[self._features.keys(self._ids[:few]) >> ID_BITS].sum()))
        skew = min(1, (1 - self.among(few) / uses) / _SKEWED_REPEATS)
        low, high = 0.0, float(samples)
        while high - low > max(1, low / 1000):
            middle = (low + high) / 2
            fits = self.among(middle) <= (1 + skew) * slots
            low, high = (middle, high) if fits else (low, middle)
        span = min(batch, max(1, samples // 2))
        earlier = min(low, samples - span)
        new = self.among(earlier + span) - self.among(earlier)
        return max(0, 1 - new / max(1, self.among(span)))

    def _tally(self, feature: int, bags: Array) -> None:
        present = bags != NO_ID
        samples, ids = np.nonzero(present)[0], bags[present]
        keys, sources = self._features.keys_of_features(np.full(len(ids), feature), ids)
        keys, first, counts = np.unique(keys, return_index=True, return_counts=True)
        tables = keys >> ID_BITS
        for table in np.unique(tables):
            self._first_uses[table] = np.sort(samples[sources[first[tables == table]]])
            self._growth[table] = np.mean(counts[tables == table] == 1)
