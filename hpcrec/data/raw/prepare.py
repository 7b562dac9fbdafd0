"""`prepare criteo`: parse once, learn from the training rows, then encode every split."""

import time
from collections.abc import Callable, Iterator
from itertools import chain, count, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hpcrec.arrays import Array
from hpcrec.data.manifest import (
    VOCABULARY,
    CategoricalFeature,
    DenseFeature,
    Manifest,
    Part,
    vocabulary_path,
)
from hpcrec.data.raw.config import PrepareConfig
from hpcrec.data.raw.criteo import read_criteo
from hpcrec.data.raw.destination import staged
from hpcrec.data.raw.features import DENSE_TRANSFORM, Moments, build_vocabulary, log_scale
from hpcrec.data.raw.inputs import order_inputs, split_borders
from hpcrec.data.raw.interner import Interner
from hpcrec.data.raw.spill import Spill, Spilled
from hpcrec.schema import CRITEO_CATEGORICAL, CRITEO_DENSE, LABEL, SPLITS

_GROUP_ROWS = 1 << 15  # What one rank decodes, and what shuffling moves as a whole.
_GROUPS_PER_PART = 128
_PROGRESS_SECONDS = 30


def prepare_criteo(
    inputs: list[Path], out: Path, config: PrepareConfig, say: Callable[[str], None]
) -> None:
    inputs = order_inputs(inputs, config)
    with staged(out, inputs, config.overwrite) as folder:
        spill, interners = Spill(folder), [Interner() for _ in CRITEO_CATEGORICAL]
        file_rows = [_parse(path, interners, spill, say) for path in inputs]
        borders = split_borders(inputs, file_rows, config)
        moments, counts = _measure(spill.read(0, borders[1]), interners)

        (folder / VOCABULARY).mkdir()
        categorical, ids_of_codes = [], []
        for name in CRITEO_CATEGORICAL:
            vocabulary = build_vocabulary(
                interners.pop(0).values(), counts.pop(0), config.freq_threshold, config.max_size
            )
            pq.write_table(vocabulary.table, vocabulary_path(folder, name))
            categorical.append(CategoricalFeature(name, len(vocabulary.table)))
            ids_of_codes.append(vocabulary.id_of_code)

        splits = {}
        for split, start, end in zip(SPLITS, borders, borders[1:], strict=False):
            blocks = spill.read(start, end, discard_earlier=True)
            tables = (_encode(block, moments, ids_of_codes) for block in blocks)
            splits[split] = _write_parts(folder / split, _regroup(tables))
            say(f"{split}: {end - start:,} rows")

        dense = list(map(DenseFeature, CRITEO_DENSE, moments.mean.tolist(), moments.std.tolist()))
        Manifest(
            "criteo",
            DENSE_TRANSFORM,
            dense,
            categorical,
            config.freq_threshold,
            config.max_size,
            splits,
        ).write(folder)
    table_rows = sum(feature.size for feature in categorical)
    say(f"Prepared {out}: {len(categorical)} tables with {table_rows:,} rows in all.")


def _parse(path: Path, interners: list[Interner], spill: Spill, say: Callable[[str], None]) -> int:
    before, reported = spill.rows, time.monotonic()
    for rows in read_criteo(path):
        codes = np.stack(list(map(Interner.encode, interners, rows.categorical)))
        spill.append(Spilled(rows.labels, log_scale(rows.dense), codes))
        if time.monotonic() - reported > _PROGRESS_SECONDS:
            say(f"{path}: {spill.rows - before:,} rows so far")
            reported = time.monotonic()
    say(f"{path}: {spill.rows - before:,} rows")
    return spill.rows - before


def _measure(train: Iterator[Spilled], interners: list[Interner]) -> tuple[Moments, list[Array]]:
    moments = Moments(len(CRITEO_DENSE))
    counts: list[Array] = [np.zeros(len(interner), np.int64) for interner in interners]
    for block in train:
        moments.add(block.dense)
        for feature_counts, codes in zip(counts, block.codes, strict=True):
            np.add.at(feature_counts, codes, 1)
    return moments, counts


def _encode(block: Spilled, moments: Moments, ids_of_codes: list[Array]) -> pa.Table:
    dense = ((block.dense - moments.mean[:, None]) / moments.std[:, None]).astype(np.float32)
    columns = [block.labels.astype(np.int32), *dense, *map(np.take, ids_of_codes, block.codes)]
    return pa.table(columns, names=[LABEL, *CRITEO_DENSE, *CRITEO_CATEGORICAL])


def _regroup(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """Groups of one size, so that the dataset does not depend on how the log was spelled."""
    rest = None
    for table in tables:
        rest = table if rest is None else pa.concat_tables([rest, table])
        while len(rest) >= _GROUP_ROWS:
            yield rest[:_GROUP_ROWS]
            rest = rest[_GROUP_ROWS:]
    if rest is not None and len(rest):
        yield rest


def _write_parts(folder: Path, groups: Iterator[pa.Table]) -> list[Part]:
    folder.mkdir()
    parts = []
    for number, first in zip(count(), groups):
        name, rows = f"part_{number}.parquet", 0
        with pq.ParquetWriter(folder / name, first.schema) as writer:
            for group in chain([first], islice(groups, _GROUPS_PER_PART - 1)):
                writer.write_table(group.combine_chunks())
                rows += len(group)
        parts.append(Part(name, rows))
    return parts
