"""Bags of ids, from jagged features to one pooled row for each sample and feature."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from hpcrec.arrays import Array
from hpcrec.embedding.kernels.differentiable import SumRows
from hpcrec.embedding.kernels.interface import RowKernels, put_index
from hpcrec.embedding.keys import ID_BITS
from hpcrec.jit import kernel
from hpcrec.runtime.device import Device


class JaggedBags(NamedTuple):
    """By sample and then by feature, which is the order of the result."""

    keys: Array
    places: Array  # Of each key's id in the input.
    lengths: Array  # [samples, features]


def collect_bags(
    ids: Array, offsets: Array, firsts: Array, tables: Array, samples: int
) -> JaggedBags:
    """Feature f has table tables[f], and its bags start at offsets[firsts[f]]."""
    return JaggedBags(*_collect(ids, offsets, firsts, tables << ID_BITS, samples))


def pool(
    rows: torch.Tensor,
    bags: JaggedBags,
    means: Sequence[bool],
    weights: torch.Tensor | None,
    kernels: RowKernels,
    device: Device,
) -> torch.Tensor:
    """From [keys, width] to [samples, features * width]. An empty bag gives zeros."""
    (samples, features), width = bags.lengths.shape, rows.shape[1]
    if weights is not None:
        chosen = weights.to(rows).index_select(0, device.put_index(bags.places))
        rows = rows * chosen.unsqueeze(1)
    if (bags.lengths != 1).any():
        lengths = bags.lengths.reshape(-1)
        owners = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
        rows = SumRows.apply(rows, put_index(owners, len(lengths), kernels, device), kernels)
        if any(means):
            rows = rows / device.put(np.where(means, bags.lengths, 1).clip(1).reshape(-1, 1))
    return rows.view(samples, features * width)


@kernel
def _collect(
    ids: Array, offsets: Array, firsts: Array, bases: Array, samples: int
) -> tuple[Array, Array, Array]:
    count = 0
    for first in firsts:
        count += offsets[first + samples] - offsets[first]
    keys, places = np.empty(count, np.int64), np.empty(count, np.int64)
    lengths = np.empty((samples, len(firsts)), np.int64)
    filled = 0
    for sample in range(samples):
        for feature in range(len(firsts)):
            bag = firsts[feature] + sample
            lengths[sample, feature] = offsets[bag + 1] - offsets[bag]
            for place in range(offsets[bag], offsets[bag + 1]):
                keys[filled], places[filled] = bases[feature] + ids[place], place
                filled += 1
    return keys, places, lengths
