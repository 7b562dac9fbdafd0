"""Sorts more Arrow rows than memory holds into numbered buckets, with a file for each."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from hpcrec.arrays import Array

_WAITING_BYTES = 8 << 20


class Buckets:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        self._folder = folder
        self._schema = pa.schema([])
        self._waiting: list[tuple[Array, pa.Table]] = []
        self._waiting_bytes = 0

    def add(self, buckets: Array, table: pa.Table) -> None:
        self._schema = table.schema
        self._waiting.append((buckets, table))
        self._waiting_bytes += table.nbytes
        if self._waiting_bytes >= _WAITING_BYTES:
            self._flush()

    def drain(self) -> Iterator[pa.Table]:
        """Those with any rows, by rising number. Rows keep the order in which they were added."""
        self._flush()
        for number in sorted(int(path.name) for path in self._folder.iterdir()):
            path = self._folder / str(number)
            messages = pa.ipc.MessageReader.open_stream(pa.py_buffer(path.read_bytes()))
            path.unlink()
            yield pa.Table.from_batches(pa.ipc.read_record_batch(m, self._schema) for m in messages)

    def _flush(self) -> None:
        if not self._waiting:
            return
        numbers, tables = zip(*self._waiting, strict=True)
        self._waiting, self._waiting_bytes = [], 0
        buckets, table = np.concatenate(numbers), pa.concat_tables(tables).combine_chunks()
        order = np.argsort(buckets, kind="stable")
        present, starts = np.unique(buckets[order], return_index=True)
        for number, own in zip(present, np.split(order, starts[1:]), strict=False):
            with (self._folder / str(number)).open("ab") as file:
                file.writelines(batch.serialize() for batch in table.take(own).to_batches())
