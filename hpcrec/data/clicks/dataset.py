"""Opens what there is to train on, stored or random, and applies the flags that change it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import pyarrow as pa

from hpcrec.comm.world import World
from hpcrec.data.clicks import frequencies
from hpcrec.data.clicks.frequencies import Frequencies
from hpcrec.data.clicks.layouts import Stored, open_stored
from hpcrec.data.clicks.manifest import vocabulary_path
from hpcrec.data.clicks.multi_hot import MultiHot, MultiHotSource
from hpcrec.data.clicks.parquet import ParquetSource
from hpcrec.data.clicks.petastorm_source import require_petastorm
from hpcrec.data.clicks.undersampling import UndersampledSource
from hpcrec.data.config import RANDOM_BATCHES, RANDOM_TABLE_SIZE, DatasetConfig, ReaderConfig
from hpcrec.data.digests import amended, digests
from hpcrec.data.loader.source import RandomSource, Source
from hpcrec.data.location import folder_at
from hpcrec.data.unseen import ChangedSource, HidingSingles
from hpcrec.errors import InputError
from hpcrec.schema import CRITEO_CATEGORICAL, CRITEO_DENSE, SPLITS, Schema


@dataclass(frozen=True)
class Dataset:
    """Click data that is open for training: its schema, and a source for each split."""

    schema: Schema
    splits: dict[str, Source]
    # Collective. Rank 0 gets up to so many of the training split's most frequent ids.
    most_frequent: Callable[[int], Frequencies]
    # Collective. Of the `encoding` and the `training_files`; a copy of the dataset has the same.
    digests: Callable[[], dict[str, str | None]]
    # The schema's kept columns of a held-out split, in the order of its rows.
    kept: Callable[[str], Iterator[pa.RecordBatch]]
    vocabularies: dict[int, Path] = field(default_factory=dict)  # By table, if it was prepared.


def open_dataset(config: DatasetConfig, reader: ReaderConfig, seed: int, world: World) -> Dataset:
    """Collective."""
    if config.reader == "petastorm":
        require_petastorm()
    if config.location is None:
        stored = _random(config, reader, seed, world)
    else:
        stored = open_stored(config.location, config, reader, world)
    identify = partial(digests, stored.manifest, stored.training_files, world)
    kept = partial(_kept, stored)
    dataset = Dataset(stored.schema, {**stored.splits}, stored.most_frequent, identify, kept)
    if (rate := config.undersampling_rate) is not None and rate < 1:
        if stored.schema.logits_shape:
            raise InputError(
                "--undersampling-rate drops rows by one label, which would skew the others. Leave "
                "it out, and give --label-weights to stress a rare label."
            )
        dataset.splits["train"] = UndersampledSource(stored.splits["train"], rate, seed, world)
        dataset = replace(dataset, digests=partial(amended, identify, "training_files", rate))
    if stored.manifest is not None and config.location is not None:
        folder, features = folder_at(config.location, config.reader), stored.manifest.categorical
        dataset.vocabularies.update(enumerate(vocabulary_path(folder, f.name) for f in features))
        if config.unseen_rate and features:
            tables = dataset.schema.id_tables
            hide = HidingSingles(dataset.vocabularies, tables, config.unseen_rate, seed)
            dataset.splits["train"] = ChangedSource(dataset.splits["train"], hide)
    if config.multi_hot_sizes is not None:
        bags = MultiHot(dataset.schema, config.multi_hot_sizes, config.multi_hot_distribution_type)
        dataset = _with_bags(dataset, bags)
    return dataset


def _kept(stored: Stored, split: str) -> Iterator[pa.RecordBatch]:
    source = stored.splits[split]
    return source.kept() if isinstance(source, ParquetSource) and stored.schema.kept else iter(())


def _with_bags(one_hot: Dataset, bags: MultiHot) -> Dataset:
    return Dataset(
        bags.schema,
        {split: MultiHotSource(source, bags) for split, source in one_hot.splits.items()},
        lambda limit: bags.frequencies(one_hot.most_frequent(limit), limit),
        partial(amended, one_hot.digests, "encoding", [bags.schema.bag_sizes, bags.distribution]),
        one_hot.kept,
        one_hot.vocabularies,
    )


def _random(config: DatasetConfig, reader: ReaderConfig, seed: int, world: World) -> Stored:
    if config.reader == "petastorm":
        raise InputError("--reader petastorm reads Parquet. Give its folder in --dataset-dir.")
    tables = len(CRITEO_CATEGORICAL)
    sizes = config.table_sizes(tables) or (RANDOM_TABLE_SIZE,) * tables
    schema = Schema(CRITEO_DENSE, CRITEO_CATEGORICAL, sizes)
    splits = {}
    for number, split in enumerate(SPLITS):
        limit = reader.batch_limit(split)
        batches = RANDOM_BATCHES[split] if limit is None else limit
        rows = batches * reader.global_batch(world.size)
        splits[split] = RandomSource(schema, rows, (seed, number))
    return Stored(schema, splits, lambda _: frequencies.NONE, [])
