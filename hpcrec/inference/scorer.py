"""What the scorers of both tasks share."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import torch

from hpcrec.data.raw.pieces import RawBlock
from hpcrec.device import Device
from hpcrec.errors import InputError
from hpcrec.inference.description import DENSE
from hpcrec.meter import Meter
from hpcrec.tensor_files import TensorFile

SKIP_ADVICE = " --bad-rows skip leaves such rows out."


@dataclass
class Tally:
    """What is reported beside the scores."""

    rows: int = 0
    skipped: int = 0
    first_fault: str | None = None
    blank_lines: int = 0
    unseen: Counter[str] = field(default_factory=Counter)  # By column.

    def add(self, other: "Tally") -> None:
        self.rows += other.rows
        self.skipped += other.skipped
        self.first_fault = self.first_fault or other.first_fault
        self.blank_lines += other.blank_lines
        self.unseen.update(other.unseen)

    @staticmethod
    def of(block: RawBlock, rows: int, faults: dict[int, str]) -> "Tally":
        first = faults[min(faults)] if faults else None
        return Tally(rows, len(faults), first, block.line_count - rows - len(faults))


class Scored(NamedTuple):
    table: pa.Table
    tally: Tally


Task = Callable[[], Scored]


def on_device(target: torch.device | None) -> Device:
    return Device(target or torch.device("cpu"), Meter(), overlap=False)


def load_dense(model: torch.nn.Module, folder: Path, device: Device) -> None:
    stored = TensorFile(folder / DENSE).tensors
    try:
        model.load_state_dict({name: torch.tensor(value) for name, value in stored.items()})
    except RuntimeError as error:
        raise InputError(f"{folder / DENSE} is another model's. Export the run again.") from error
    model.to(device.target).eval().requires_grad_(False)
