"""Puts Triton's row kernels through a small step beside torch's."""

from collections.abc import Iterator

import numpy as np
import torch

from hpcrec.arrays import Array
from hpcrec.embedding.config import RowLayout
from hpcrec.embedding.initializer import RowInitializer
from hpcrec.embedding.kernels.interface import Index, RowKernels
from hpcrec.embedding.kernels.torch_kernels import TorchKernels
from hpcrec.embedding.keys import ID_BITS
from hpcrec.jit.triton_trial import Comparison

_SLOTS, _ITEMS = 40, 300
_ROUNDING = 1e-5


def compare_row_kernels(layout: RowLayout, target: torch.device) -> Iterator[Comparison]:
    from hpcrec.embedding.kernels.triton_kernels import TritonKernels

    ours, plain = (_step(kernels, layout, target) for kernels in (TritonKernels(), TorchKernels()))
    for (what, result, tolerance), (_, expected, _) in zip(ours, plain, strict=True):
        yield Comparison(what, result, expected, tolerance)


def _step(
    kernels: RowKernels, layout: RowLayout, target: torch.device
) -> Iterator[tuple[str, torch.Tensor, float]]:
    """Some slots get no item, most a few, and one more than a block sums at once."""

    def put(values: Array, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return torch.from_numpy(values).to(target, dtype)

    random = np.random.default_rng(0)  # Not torch's, which starts the model.
    slots = put(random.permutation(_SLOTS), torch.int64)
    keys = put(random.integers(2 << ID_BITS, size=_SLOTS), torch.int64)
    targets = random.zipf(1.5, _ITEMS) % (_SLOTS - 2)
    order = targets.argsort(kind="stable")
    starts = targets[order].searchsorted(np.arange(_SLOTS + 1))
    sorting = put(order, torch.int32), put(starts, torch.int32)
    places = Index(put(targets, torch.int32), _SLOTS, *sorting)
    # Positive, so that no sum is near zero, where Adagrad's step would follow its rounding.
    gradients = put(random.random((_ITEMS, layout.width)) + 0.1)
    scales, centres = np.array([[0.3, 0.01], [0.7, 0]], np.float32)
    table = kernels.table(_SLOTS, layout, target)
    table.initialize(slots, keys, RowInitializer(layout, scales, (1 << 63) - 1, centres))
    yield "first values", table.read(slots), 0
    table.write(slots, put(random.random((_SLOTS, layout.columns))))
    yield "lookups", table.lookup(slots, places), 0
    yield "lookups", kernels.gather(table.lookup(slots, None), places.targets), 0
    sums = kernels.sum_by_index(gradients, places)
    yield "sums", sums, _ROUNDING
    table.update(slots, places, gradients, 0.1, 1)
    table.update(slots, None, sums, 0.1, 2)
    yield "updates", table.read(slots)[:, : layout.width], _ROUNDING
    yield "updates", table.read(slots)[:, layout.width :], _ROUNDING
