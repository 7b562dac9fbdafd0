"""What the scorers of both tasks share."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import torch

from hpcrec.arrays import Array
from hpcrec.comm.world import World
from hpcrec.data.raw.pieces import RawBlock
from hpcrec.data.unseen_shares import UnseenValues
from hpcrec.inference.columns import IdColumn
from hpcrec.inference.description import DENSE
from hpcrec.inference.predict.inputs import ColumnRequest, InputSource
from hpcrec.runtime.device import Device
from hpcrec.runtime.meter import Meter
from hpcrec.schema import Schema
from hpcrec.storage.tensor_files import TensorFile
from hpcrec.training.replica import WEIGHTS, refuse_other_weights, set_tensors

SKIP_ADVICE = " --bad-rows skip leaves such rows out."


@dataclass
class UnseenCounts:
    """What is reported beside the scores."""

    rows: int = 0
    skipped: int = 0
    first_fault: str | None = None
    blank_lines: int = 0
    unseen: UnseenValues = field(default_factory=UnseenValues)

    def add(self, other: "UnseenCounts") -> None:
        self.rows += other.rows
        self.skipped += other.skipped
        self.first_fault = self.first_fault or other.first_fault
        self.blank_lines += other.blank_lines
        self.unseen.add(other.unseen)

    @staticmethod
    def of(block: RawBlock, rows: int, faults: dict[int, str]) -> "UnseenCounts":
        first = faults[min(faults)] if faults else None
        filled = len(np.union1d(block.row_lines, list(faults)))  # A line may hold many rows.
        return UnseenCounts(rows, len(faults), first, block.line_count - block.inner_lines - filled)


class Scored(NamedTuple):
    table: pa.Table
    tally: UnseenCounts


Task = Callable[[], Scored]


class Scorer(Protocol):
    """An exported model of any task."""

    scaling: Any  # Of the numeric features in raw rows, if it takes those.
    id_columns: list[IdColumn]  # One for each table.

    def table_vectors(self, table: int) -> Iterator[tuple[Array, Array]]:
        """Ids and their [ids, width] vectors, in pieces."""

    def quality(self, pieces: Iterable[Array]) -> tuple[str, int, float | None]:
        """A metric's title, the number of samples and its value, on held-out samples."""


class PredictJob(ColumnRequest, Protocol):
    """Turns a source of rows into tasks for a scorer."""

    columns: pa.Schema  # Of the scores.
    scores_each_row: bool
    encoded_schema: Schema | None  # Of its rows, if they are encoded clicks.

    def schema(self, source: InputSource) -> pa.Schema: ...

    def tasks(self, source: InputSource, scratch: Path | None, world: World) -> Iterator[Task]: ...


def on_device(target: torch.device | None) -> Device:
    return Device(target or torch.device("cpu"), Meter(), overlap=False)


def load_dense(model: torch.nn.Module, folder: Path, device: Device) -> None:
    stored, own = TensorFile(folder / DENSE).tensors, dict(model.named_parameters())
    weights = {WEIGHTS + name: value for name, value in stored.items() if name in own}
    refuse_other_weights({WEIGHTS + name: value for name, value in own.items()}, weights)
    set_tensors(model, stored, device)
    model.eval().requires_grad_(False)
