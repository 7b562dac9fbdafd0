"""--init-vectors: tables that start from pretrained vectors, under the user's own values."""

import logging
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from hpcrec.arrays import Array
from hpcrec.comm.world import World
from hpcrec.data.clicks.manifest import RESERVED_IDS, read_manifest, vocabulary_path
from hpcrec.data.location import folder_at
from hpcrec.data.raw.config import MISSING_VALUES
from hpcrec.data.raw.fields import Fields
from hpcrec.data.raw.own_tables import matching_tables
from hpcrec.data.raw.text.cells import Cells, Spelling
from hpcrec.data.raw.vectors import read_vectors
from hpcrec.data.sessions.manifest import SessionFields, read_session_manifest
from hpcrec.data.vocabulary_index import VocabularyIndex, write_index
from hpcrec.embedding.group import Pieces
from hpcrec.embedding.keys import pack_keys
from hpcrec.errors import InputError
from hpcrec.training.config import TrainConfig
from hpcrec.training.training_plan import TrainingPlan
from hpcrec.training.warm_start.weights import Initial

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Column:
    name: str  # In the raw log.
    vocabulary: Path | None = None  # Without one, values are ids.
    size: int = 0  # Of the vocabulary.
    fields: Fields | SessionFields | None = None


def from_vectors(config: TrainConfig, plan: TrainingPlan, scratch: Path) -> Initial:
    columns, stored = _columns(config, plan), tuple(plan.feature_sizes)
    names, readers = [column.name for column in columns], {}
    for name, path in config.init.vector_files():
        found = matching_tables(name, names, stored)
        if len(found) != 1 or found[0] in readers:
            raise InputError(
                f"--init-vectors {name}: name each table once, out of {', '.join(names)}."
            )
        table, size = found[0], plan.feature_sizes[stored[found[0]]]
        if size > (config.tables.qr_threshold or size):
            raise InputError(f"the ids of {name} share rows. Raise --qr-threshold to {size}.")
        if not path.is_file():
            raise InputError(f"--init-vectors: {path} is no file. Check the path.")
        width = plan.tables[table].width
        readers[table] = partial(_vectors, path, columns[table], size, width, scratch)
    items = None if plan.dense_table is None else readers.pop(plan.dense_table, None)

    def pieces(world: World) -> Pieces:
        for table, read in readers.items() if world.is_root else ():
            yield from ((pack_keys(np.array(table), ids), rows) for ids, rows in read())

    return Initial(pieces, item_rows=items)


def _columns(config: TrainConfig, plan: TrainingPlan) -> list[_Column]:
    given, stored = config.dataset, plan.feature_sizes
    folder = None if given.location is None else folder_at(given.location, given.reader)
    if folder and (clicks := read_manifest(folder)):
        if clicks.hash_buckets:
            raise InputError("--init-vectors needs a row for each value. Drop --hash-buckets.")
        fields = Fields.of(clicks)
        return [
            _Column(column, vocabulary_path(folder, feature.name), feature.size, fields)
            for column, feature in zip(fields.tables, clicks.categorical, strict=True)
        ]
    if folder and (sessions := read_session_manifest(folder)):
        read = sessions.reading
        columns = {
            name: _Column(
                (read.item, *read.tables[1:])[i], sessions.vocabulary_path(folder, i), size, read
            )
            for i, (name, size) in enumerate(sessions.table_sizes.items())
        }
        return [columns[name] for name in stored]
    return [_Column(name) for name in stored]


def _vectors(
    path: Path, column: _Column, size: int, width: int, scratch: Path
) -> Iterator[tuple[Array, Array]]:
    """Leaves out the values that the dataset does not have."""
    index = None
    if column.vocabulary is not None:
        # NFS keeps a stand-in for a file that is still mapped.
        with tempfile.TemporaryDirectory(
            "", ".index", scratch, ignore_cleanup_errors=True
        ) as folder:
            write_index(column.vocabulary, column.size, Path(folder, "index"))
            index = VocabularyIndex(Path(folder, "index"))  # The mapping outlives the file.
    taken, offered, used = np.zeros(size, np.bool_), 0, 0
    for values, rows in read_vectors(path, width, column.fields, column.name):
        ids = _as_ids(values, size) if index is None else index.ids_of(values)
        known = np.flatnonzero(ids >= (0 if index is None else RESERVED_IDS))
        repeats = np.ones(len(known), np.bool_)
        repeats[np.unique(ids[known], return_index=True)[1]] = False
        for row in known[repeats | taken[ids[known]]]:
            raise InputError(f"{path} has two vectors for {values.text(row)!r}. Remove one.")
        taken[ids[known]], offered, used = True, offered + len(ids), used + len(known)
        yield ids[known], rows[known]
    if not used:
        raise InputError(
            f"the first column of {path} has no value of {column.name}. Write them as the log does."
        )
    logger.info(
        f"{column.name}: {used:,} of its {size:,} rows start from the {offered:,} in {path}."
    )


def _as_ids(values: Cells, size: int) -> Array:
    ids = Spelling(MISSING_VALUES, False).numbers(values)
    return np.where((ids >= 0) & (ids < size) & (ids == np.floor(ids)), ids, -1).astype(np.int64)
