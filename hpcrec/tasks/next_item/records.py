"""From the reader's records to packed sessions, and the records that scoring gives."""

from typing import Any

import numpy as np

from hpcrec.arrays import Array
from hpcrec.models.sessions.prompts import Sessions
from hpcrec.models.sessions.rng import places_in


def unpack(samples: Array) -> Sessions:
    lengths = samples["length"].astype(np.int64)
    events = places_in(lengths)
    return Sessions(lengths, samples["ids"][events].astype(np.int64), samples["numbers"][events])


def newest_first(lengths: Array, items: Array, width: int) -> Array:
    """[sessions, width]: the items of each, and then zeros."""
    table, (sessions, places) = np.zeros((len(lengths), width), np.int64), places_in(lengths)
    table[sessions, lengths[sessions] - 1 - places] = items
    return table


def score_dtype(k: int, history: int) -> np.dtype[Any]:
    """A session with nothing to predict is all zeros."""
    fields = [
        ("target", np.int64),
        ("loss", np.float64),
        ("items", np.int64, (k,)),
        ("scores", np.float64, (k,)),
        ("history", np.int64, (history,)),  # Items, newest first, and then zeros.
    ]
    return np.dtype(fields, align=True)
