"""How many distinct keys so many samples hold: counted in the first, extrapolated beyond."""

import math
from itertools import chain

import numpy as np

from hpcrec.arrays import Array
from hpcrec.data.source import Source
from hpcrec.embedding.keys import deduplicate, owners_of, pack_keys

SAMPLED_ROWS = 1 << 19
_MOST_STEPS_COUNTED = 200
_DEVIATIONS = 5  # Of a rank's keys in a step, which no step of a long run should exceed.
# On skewed ids, evicting by frequency misses as often as evicting by age with twice the slots.
# Ids count as fully skewed when this share of the keys in so many samples are repeats.
_SKEWED_REPEATS, _SKEW_SAMPLES = 0.6, 1024


class KeysInUse:
    def __init__(self, source: Source, rows: int, table_sizes: tuple[int, ...]) -> None:
        """Reads the first of `rows` samples, of which there must be some."""
        pieces, wanted = [], min(rows, SAMPLED_ROWS)
        for samples in chain.from_iterable(map(source.read, range(len(source.group_rows)))):
            pieces.append(samples["ids"][:wanted].astype(np.int64))
            if (wanted := wanted - len(samples)) <= 0:
                break
        self._ids = np.concatenate(pieces)
        self._sizes = np.array(table_sizes, np.float64)
        tallies = [np.unique(ids, return_index=True, return_counts=True) for ids in self._ids.T]
        self._first_uses = np.sort(np.concatenate([first for _, first, _ in tallies]))
        self._distinct = np.array([len(counts) for _, _, counts in tallies])
        # The share of ids that were seen once is the exponent at which their number grows.
        self._growth = np.array([np.mean(counts == 1) for _, _, counts in tallies])

    def among(self, samples: float) -> float:
        if samples <= len(self._ids):
            return float(np.searchsorted(self._first_uses, samples))
        grown = self._distinct * (samples / len(self._ids)) ** self._growth
        return float(np.minimum(grown, self._sizes).sum())

    def smallest_cache(self, batch: int, ranks: int) -> int:
        """Slots, over all ranks, with which no step borrows."""
        steps = min(len(self._ids) // batch, _MOST_STEPS_COUNTED)
        shares = [
            self._busiest(self._ids[i * batch : (i + 1) * batch], ranks) for i in range(steps)
        ]
        typical = float(np.mean(shares)) if steps else self.among(batch) / ranks
        slots = max([*shares, typical + _DEVIATIONS * math.sqrt(typical)])
        return ranks * math.ceil(slots)

    def hit_rate(self, slots: int, batch: int, samples: int) -> float:
        """Once the cache is warm. It then holds the keys of so many earlier samples."""
        few = min(_SKEW_SAMPLES, len(self._ids))
        skew = min(1, (1 - self.among(few) / self._ids[:few].size) / _SKEWED_REPEATS)
        low, high = 0.0, float(samples)
        while high - low > max(1, low / 1000):
            middle = (low + high) / 2
            fits = self.among(middle) <= (1 + skew) * slots
            low, high = (middle, high) if fits else (low, middle)
        span = min(batch, max(1, samples // 2))
        earlier = min(low, samples - span)
        return max(0, 1 - (self.among(earlier + span) - self.among(earlier)) / self.among(span))

    def _busiest(self, ids: Array, ranks: int) -> int:
        keys, _ = deduplicate(pack_keys(np.arange(ids.shape[1]), ids).reshape(-1))
        return int(np.bincount(owners_of(keys, ranks)).max())
