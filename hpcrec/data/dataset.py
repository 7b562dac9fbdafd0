"""Opens what there is to train on: a prepared dataset, encoded Parquet, or random data."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from hpcrec.comm.world import World
from hpcrec.data import frequencies
from hpcrec.data.config import RANDOM_BATCHES, RANDOM_TABLE_SIZE, DatasetConfig, ReaderConfig
from hpcrec.data.digests import amended, digests
from hpcrec.data.frequencies import Frequencies
from hpcrec.data.manifest import Manifest, in_numeric_order, read_manifest
from hpcrec.data.multi_hot import MultiHot, MultiHotSource
from hpcrec.data.parquet import ParquetSource, is_parquet
from hpcrec.data.source import RandomSource, Source
from hpcrec.errors import InputError
from hpcrec.schema import CRITEO_CATEGORICAL, CRITEO_DENSE, SPLITS, Schema


@dataclass(frozen=True)
class Dataset:
    schema: Schema
    splits: dict[str, Source]
    # Collective. Rank 0 gets up to so many of the training split's most frequent ids.
    most_frequent: Callable[[int], Frequencies]
    # Collective. Of the `encoding` and the `training_files`; a copy of the dataset has the same.
    digests: Callable[[], dict[str, str | None]]


def open_dataset(config: DatasetConfig, reader: ReaderConfig, seed: int, world: World) -> Dataset:
    dataset = _as_stored(config, reader, seed, world)
    if config.multi_hot_sizes is not None:
        bags = MultiHot(dataset.schema, config.multi_hot_sizes, config.multi_hot_distribution_type)
        dataset = _with_bags(dataset, bags)
    return dataset


def _with_bags(one_hot: Dataset, bags: MultiHot) -> Dataset:
    return Dataset(
        bags.schema,
        {split: MultiHotSource(source, bags) for split, source in one_hot.splits.items()},
        lambda limit: bags.frequencies(one_hot.most_frequent(limit), limit),
        partial(amended, one_hot.digests, "encoding", [bags.schema.bag_sizes, bags.distribution]),
    )


def _as_stored(config: DatasetConfig, reader: ReaderConfig, seed: int, world: World) -> Dataset:
    folder = config.dataset_dir
    if folder is None:
        return _random(config, reader, seed, world)
    if not folder.is_dir():
        problem = "is a file, not a dataset" if folder.exists() else "does not exist"
        raise InputError(
            f"--dataset-dir {folder} {problem}. `hpcrec prepare criteo LOG --out DATASET` "
            "makes one from a raw log."
        )
    manifest = read_manifest(folder)
    if manifest is None:
        return _encoded(folder, config, reader, world)
    return _prepared(folder, manifest, config, world)


def _given_sizes(config: DatasetConfig, features: tuple[str, ...]) -> tuple[int, ...] | None:
    sizes = config.num_embeddings_per_feature
    if sizes is None:
        return None if config.num_embeddings is None else (config.num_embeddings,) * len(features)
    if len(sizes) != len(features):
        raise InputError(
            f"--num-embeddings-per-feature has {len(sizes)} sizes. Give {len(features)}, "
            "one for each categorical feature."
        )
    return sizes


def _random(config: DatasetConfig, reader: ReaderConfig, seed: int, world: World) -> Dataset:
    sizes = _given_sizes(config, CRITEO_CATEGORICAL)
    schema = Schema(
        CRITEO_DENSE, CRITEO_CATEGORICAL, sizes or (RANDOM_TABLE_SIZE,) * len(CRITEO_CATEGORICAL)
    )
    splits: dict[str, Source] = {}
    for number, split in enumerate(SPLITS):
        limit = reader.batch_limit(split)
        batches = RANDOM_BATCHES[split] if limit is None else limit
        rows = batches * reader.global_batch(world.size)
        splits[split] = RandomSource(schema, rows, (seed, number))
    return Dataset(schema, splits, lambda _: frequencies.NONE, partial(digests, None, [], world))


def _prepared(folder: Path, manifest: Manifest, config: DatasetConfig, world: World) -> Dataset:
    schema = manifest.schema
    if sizes := _given_sizes(config, schema.categorical):
        for name, size, needed in zip(schema.categorical, sizes, schema.table_sizes, strict=True):
            if size < needed:
                raise InputError(
                    f"{name} has ids up to {needed - 1}, outside a table of {size} rows. "
                    "A prepared dataset knows its sizes: leave --num-embeddings and "
                    "--num-embeddings-per-feature out, or prepare it with --max-size."
                )
        schema = dataclasses.replace(schema, table_sizes=sizes)
    splits: dict[str, Source] = {}
    for split, parts in manifest.splits.items():
        source = ParquetSource([folder / split / part.file for part in parts], schema, world)
        for path, rows, part in zip(source.paths, source.file_rows, parts, strict=True):
            if rows != part.rows:
                raise InputError(
                    f"{path} has {rows} rows, but the manifest lists {part.rows}. "
                    "Copy or prepare the dataset again."
                )
        splits[split] = source
    counted = partial(frequencies.from_vocabularies, folder, manifest, world)
    training = [folder / "train" / part.file for part in manifest.splits["train"]]
    return Dataset(schema, splits, counted, partial(digests, manifest, training, world))


def _encoded(folder: Path, config: DatasetConfig, reader: ReaderConfig, world: World) -> Dataset:
    paths = world.from_root(lambda: {split: _list_parquet(folder / split) for split in SPLITS})
    for split in ("train", "validation"):
        if not paths[split] and reader.batch_limit(split) != 0:
            raise InputError(
                f"{folder / split} has no Parquet files. A dataset holds train/, validation/ and "
                "optionally test/; `hpcrec prepare` makes one from a raw log."
            )
    sizes = _given_sizes(config, CRITEO_CATEGORICAL)
    if sizes is None:
        raise InputError(
            f"{folder} has no manifest, so its table sizes are unknown. "
            "Give them in --num-embeddings-per-feature."
        )
    schema = Schema(CRITEO_DENSE, CRITEO_CATEGORICAL, sizes)
    splits = {split: ParquetSource(paths[split], schema, world) for split in SPLITS}
    fraction = config.freq_sample_fraction
    counted = partial(frequencies.from_sample, folder, splits["train"], fraction, world)
    return Dataset(schema, {**splits}, counted, partial(digests, None, paths["train"], world))


def _list_parquet(split: Path) -> list[Path]:
    """Follows links, and leaves out what writers and file managers hide behind `_` or `.`."""
    files, folders, seen = [], [split] if split.is_dir() else [], set()
    while folders:
        folder = folders.pop()
        if folder.resolve() in seen:
            raise InputError(f"{folder} leads to a folder that is already read. Remove the link.")
        seen.add(folder.resolve())
        for path in folder.iterdir():
            if path.name.startswith(("_", ".")):
                continue
            if path.is_dir():
                folders.append(path)
            elif is_parquet(path):
                files.append(path)
    return in_numeric_order(files)
