"""Rows as a store keeps them: records of 4-byte words."""

import numpy as np
import torch

from hpcrec.arrays import Array
from hpcrec.embedding.config import RowLayout, StorePrecision

_HALVES = {"fp16": torch.float16, "bf16": torch.bfloat16}


class Packing:
    """At 16 bits, optimizer state is always bfloat16: its squares would vanish in float16."""

    def __init__(self, layout: RowLayout, precision: StorePrecision) -> None:
        self.words = layout.stored_words(precision)
        self._layout = layout
        self._half = _HALVES.get(precision)

    def pack(self, rows: Array) -> Array:
        if self._half is None:
            return np.ascontiguousarray(rows)
        records = np.zeros((len(rows), self.words), np.float32)
        for whole, half in self._pairs(rows, records):
            half.copy_(whole)
        return records

    def records_for(self, rows: Array) -> Array:
        """A buffer to read into, and then to give to `unpack`."""
        return rows if self._half is None else np.zeros((len(rows), self.words), np.float32)

    def unpack(self, records: Array, rows: Array) -> None:
        if records is not rows:
            for whole, half in self._pairs(rows, records):
                whole.copy_(half)

    def unpacked(self, records: Array) -> Array:
        if self._half is None:
            return records
        rows = np.empty((len(records), self._layout.columns), np.float32)
        self.unpack(records, rows)
        return rows

    def _pairs(self, rows: Array, records: Array) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """The weights and the optimizer state, each at 32 and at 16 bits."""
        assert self._half is not None
        width, columns = self._layout.width, self._layout.columns
        whole, halves = torch.from_numpy(rows), torch.from_numpy(records.view(np.int16))
        return [
            (whole[:, :width], halves.view(self._half)[:, :width]),
            (whole[:, width:], halves.view(torch.bfloat16)[:, width:columns]),
        ]
