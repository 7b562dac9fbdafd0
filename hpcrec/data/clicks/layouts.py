"""Recognizes what a folder holds, and opens its splits as they are stored."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from hpcrec.comm.world import World
from hpcrec.data.clicks import frequencies, npy, npy_layout, parquet_layout, parquet_sizes
from hpcrec.data.clicks.frequencies import Frequencies
from hpcrec.data.clicks.manifest import Manifest, read_manifest
from hpcrec.data.clicks.parquet import ParquetSource
from hpcrec.data.clicks.petastorm_source import PetastormSource
from hpcrec.data.config import DatasetConfig, ReaderConfig
from hpcrec.data.loader.source import LabelledSource
from hpcrec.data.location import folder_at
from hpcrec.data.remembered import remembered_sizes
from hpcrec.errors import InputError
from hpcrec.schema import SPLITS, Schema

_PARQUET_SOURCES = {"pyarrow": ParquetSource, "petastorm": PetastormSource}


@dataclass(frozen=True)
class Stored:
    schema: Schema
    splits: Mapping[str, LabelledSource]
    most_frequent: Callable[[int], Frequencies]
    training_files: list[Path]
    manifest: Manifest | None = None


def open_stored(
    location: Path | str, config: DatasetConfig, reader: ReaderConfig, world: World
) -> Stored:
    """Collective."""
    folder = folder_at(location, config.reader)
    if (manifest := read_manifest(folder)) is not None:
        return _prepared(folder, manifest, config, world)
    paths = world.from_root(lambda: parquet_layout.find_files(folder))
    if not any(paths.values()) and config.reader != "petastorm":
        spans = world.from_root(lambda: npy_layout.find_splits(folder, config))
        if spans is not None:
            return _npy(folder, spans, config, world)
    for split in ("train", "validation"):
        if not paths[split] and (reader.batch_limit(split) != 0 or not any(paths.values())):
            raise InputError(
                f"{folder / split} has no Parquet files. A dataset holds train/, validation/ (or "
                "valid/ or val/) and optionally test/, or else TorchRec's .npy files, which "
                "petastorm does not read. Sessions need the folder above their numbered days. "
                "`hpcrec prepare` makes either from a raw log."
            )
    return _encoded(folder, paths, config, world)


def _prepared(folder: Path, manifest: Manifest, config: DatasetConfig, world: World) -> Stored:
    schema = manifest.schema
    if sizes := config.table_sizes(len(schema.categorical)):
        for name, size, needed in zip(schema.categorical, sizes, schema.table_sizes, strict=True):
            if size < needed:
                raise InputError(
                    f"{name} has ids up to {needed - 1}, outside a table of {size} rows. "
                    "A prepared dataset knows its sizes: leave --num-embeddings and "
                    "--num-embeddings-per-feature out, or prepare it with --max-size."
                )
        schema = dataclasses.replace(schema, table_sizes=sizes)
    splits = {}
    for split, parts in manifest.splits.items():
        paths = [folder / split / part.file for part in parts]
        splits[split] = source = _PARQUET_SOURCES[config.reader](paths, schema, world)
        for path, rows, part in zip(paths, source.file_rows, parts, strict=True):
            if rows != part.rows:
                raise InputError(
                    f"{path} has {rows} rows, but the manifest lists {part.rows}. "
                    "Copy or prepare the dataset again."
                )
    counted = partial(frequencies.from_vocabularies, folder, manifest, world)
    return Stored(schema, splits, counted, splits["train"].paths, manifest)


def _encoded(
    folder: Path, paths: dict[str, list[Path]], config: DatasetConfig, world: World
) -> Stored:
    files = [path for split in SPLITS for path in paths[split]]
    features = world.from_root(lambda: parquet_layout.find_features(files[0]))
    sizes, bags = config.table_sizes(len(features[1])), []
    if sizes is None or world.from_root(lambda: parquet_sizes.has_bags(files[0], features)):
        find = partial(parquet_sizes.find_sizes, files, features, world)
        needed, bags = remembered_sizes(folder, files, find, world)
        sizes = sizes or tuple(needed)
    schema = Schema(*features, sizes, tuple(max(1, size) for size in bags) if any(bags) else ())
    source = _PARQUET_SOURCES[config.reader]
    splits = {split: source(paths[split], schema, world) for split in SPLITS}
    fraction = config.freq_sample_fraction
    counted = partial(frequencies.from_sample, folder, splits["train"], fraction, world)
    return Stored(schema, splits, counted, paths["train"])


def _npy(
    folder: Path, spans: dict[str, list[npy_layout.Span]], config: DatasetConfig, world: World
) -> Stored:
    every = [span for split in SPLITS for span in spans[split]]
    if not every:
        raise InputError(f"The .npy files in {folder} have no rows. Copy or make them again.")
    dense, categorical = every[0].part.widths
    if (sizes := config.table_sizes(categorical)) is None:
        files = [span.part.sparse.path for span in every]
        sizes = tuple(remembered_sizes(folder, files, partial(npy.find_sizes, every, world), world))
    names = tuple(f"int_{i}" for i in range(dense)), tuple(f"cat_{i}" for i in range(categorical))
    schema = Schema(*names, sizes)
    splits = {name: npy.NpySource(spans[name], schema, config.mmap_mode, world) for name in SPLITS}
    train, fraction = splits["train"], config.freq_sample_fraction
    counted = partial(frequencies.from_sample, folder, train, fraction, world, moduli=sizes)
    return Stored(schema, splits, counted, train.paths)
