"""The last stage: the splits as Parquet. Their shape follows from the rows alone."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from hpcrec.arrays import Array
from hpcrec.data.clicks.manifest import Part
from hpcrec.prepare.clicks.encoder import Encoder
from hpcrec.prepare.shuffling import Shuffle
from hpcrec.prepare.work import Work, WorkItem
from hpcrec.schema import SPLITS
from hpcrec.storage.arrow_files import ParquetWriter

_GROUP_ROWS = 1 << 15  # What one rank decodes in training, and what its shuffle moves as a whole.
_GROUP_CELLS = 1 << 21
_MOST_GROUPS_IN_A_PART = 128
_FEWEST_PARTS = 32  # If there are groups enough, so that ranks can share the writing.


def write_splits(
    encoder: Encoder,
    read: Callable[[int, int], Array],
    borders: list[int],
    seed: int | None,
    folder: Path,
    share: float,
    work: Work,
) -> dict[str, list[Part]]:
    """Collective. `read` gives the splits' rows. With a seed, the training rows are shuffled."""
    group = min(_GROUP_ROWS, _power_of_two(_GROUP_CELLS // encoder.width))
    part = group * min(_power_of_two(borders[-1] // group // _FEWEST_PARTS), _MOST_GROUPS_IN_A_PART)
    sources = dict.fromkeys(SPLITS, read)
    if seed is not None:
        shuffle, share = Shuffle(encoder, borders[1], group, part, seed, work), share / 2
        work.run("Shuffling", share, shuffle.tasks())
        sources["train"] = shuffle.encode

    def write(split: str, rows: range, path: Path) -> None:
        cells = (sources[split](row, min(row + group, rows.stop)) for row in rows)
        tables = (encoder.as_table(own, is_held_out=split != "train") for own in cells)
        first = next(tables)
        with work.writing(path) as temporary, open_writer(temporary, first.schema) as writer:
            writer.write_table(first)
            for done, table in enumerate(tables, 1):
                work.advance(done / len(rows))
                writer.write_table(table)

    splits: dict[str, list[Part]] = {split: [] for split in SPLITS}
    tasks = []
    for split, first, end in zip(SPLITS, borders, borders[1:], strict=False):
        for number, start in enumerate(range(first, end, part)):
            rows, path = (
                range(start, min(start + part, end), group),
                folder / split / f"part_{number}.parquet",
            )
            splits[split].append(Part(path.name, rows.stop - start))
            tasks.append(WorkItem(path, rows.stop - start, partial(write, split, rows, path)))
    work.run("Writing", share, tasks)
    return splits


def open_writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    """Bit-packed ids are nearly as small as compressed ones, and far quicker to write and read."""
    ids = [field.name for field in schema if pa.types.is_integer(field.type)]
    return ParquetWriter(
        path,
        schema,
        use_dictionary=False,
        compression="none",
        column_encoding=dict.fromkeys(ids, "DELTA_BINARY_PACKED"),
        write_statistics=ids,
    )


def _power_of_two(at_most: int) -> int:
    return 1 << max(at_most, 1).bit_length() - 1
