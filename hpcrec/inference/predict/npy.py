"""TorchRec's .npy files as the input of `predict`. Labels are not needed."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from hpcrec.data.clicks.npy import read_ids
from hpcrec.data.clicks.npy_layout import NpyFile, parts_named_by
from hpcrec.data.raw.pieces import RawBlock
from hpcrec.errors import InputError
from hpcrec.inference.predict.inputs import TABLE_ROWS, InputSource, Unit, of_table
from hpcrec.inference.scorer import PredictJob
from hpcrec.schema import LABEL

_Part = dict[str, NpyFile]  # By kind: dense, sparse and perhaps label.


def is_npy(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def of_npy(paths: list[Path], given: list[Path], job: PredictJob, wraps_ids: bool) -> InputSource:
    """Any one of a part's files stands for it. With `wraps_ids`, ids are read as `train` does."""
    if (schema := job.encoded_schema) is None or schema.histories:
        raise InputError(
            ".npy files hold encoded clicks, and this model takes other rows. Give its raw logs, "
            "or add --encoded if the files have the ids and numbers of its own dataset."
        )
    # As `train` does, it passes over other files in a folder.
    parts = parts_named_by([path for path in paths if path in given or is_npy(path)])
    wanted = (len(schema.dense), len(schema.categorical))
    for part in parts:
        if (found := (part["dense"].width, part["sparse"].width)) != wanted:
            raise InputError(
                f"{part['dense'].path} and {part['sparse'].path.name} have {found} columns, and "
                f"the model takes {wanted}. Give files like those that it trained on."
            )

    def source(part: _Part, start: int) -> InputSource:
        stop = min(start + TABLE_ROWS, part["dense"].rows)
        ids = read_ids(part["sparse"], start, stop)
        if wraps_ids:
            ids = ids % np.array(schema.table_sizes, f"{ids.dtype.kind}8")
        columns = dict(zip(schema.categorical, ids.T, strict=True))
        dense = part["dense"].read(start, stop).astype(np.float32)
        columns |= zip(schema.dense, dense.T, strict=True)
        if "label" in part:
            labels = part["label"].read(start, stop)[:, 0]
            columns[LABEL] = labels.astype(labels.dtype.newbyteorder("="))
        return of_table(pa.table(columns), {}, job, part["dense"].path, start)

    def blocks(part: _Part, start: int) -> Iterator[RawBlock]:
        return (block for unit in source(part, start).units() for block in unit.blocks())

    def units() -> Iterator[Unit]:
        for part in parts:
            for start in range(0, part["dense"].rows, TABLE_ROWS):
                yield Unit(partial(blocks, part, start), part["dense"].path, None)

    kept = [source(part, part["dense"].rows).kept for part in parts]  # Each must have them.
    return InputSource(units, kept[0])
