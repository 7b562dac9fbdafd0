"""Which rows of which .npy files make each split, by TorchRec's and CachedEmbedding's names."""

import logging
import re
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from tokenize import TokenError
from typing import Any, NamedTuple

import numpy as np

from hpcrec.arrays import Array
from hpcrec.data.clicks.manifest import in_numeric_order
from hpcrec.data.config import DatasetConfig
from hpcrec.errors import InputError
from hpcrec.schema import SPLITS
from hpcrec.storage.watching import changed

logger = logging.getLogger(__name__)

_NAME = re.compile(r"(?![._])(.*?)(dense|sparse|label)(?:s|_contig_freq)?(.*)\.npy", re.IGNORECASE)
_KINDS = ("dense", "sparse", "label")
_LAST_KAGGLE_DAY = 6
_AVAZU_WIDTHS = (8, 13)
_NO_LABEL = -1  # What TorchRec writes for Kaggle's test set.


@dataclass(frozen=True)
class NpyFile:
    path: Path
    rows: int
    width: int
    dtype: np.dtype[Any]
    offset: int
    by_column: bool

    @staticmethod
    def open(path: Path) -> "NpyFile":
        try:
            array = np.lib.format.open_memmap(path, "r")
        except (ValueError, TokenError) as error:
            raise InputError(
                f"{path} is truncated, damaged or not an array of numbers. Copy it again, or save "
                f"it with a numeric dtype. ({error})"
            ) from error
        if array.dtype.kind not in "biuf" or array.ndim not in (1, 2):
            raise InputError(
                f"{path} holds {array.dtype} in the shape {array.shape}. Save it as numbers, "
                "with one row for each sample."
            )
        if path.stat().st_size > array.offset + array.nbytes:
            raise InputError(f"{path} goes on after its {len(array)} rows. Save it as one array.")
        width = array.shape[1] if array.ndim == 2 else 1
        by_column = not array.flags.c_contiguous
        return NpyFile(path, len(array), width, array.dtype, array.offset, by_column)

    def read(self, start: int, stop: int, mapped: bool = False) -> Array:
        """In the shape (stop - start, width)."""
        rows = stop - start
        if not self.by_column:
            values = self._values(start * self.width, rows * self.width, mapped)
            return values.reshape(rows, self.width)
        columns = [self._values(i * self.rows + start, rows, mapped) for i in range(self.width)]
        return np.stack(columns, axis=1)

    def _values(self, first: int, count: int, mapped: bool) -> Array:
        offset = self.offset + first * self.dtype.itemsize
        if self.path.stat().st_size != self.offset + self.rows * self.width * self.dtype.itemsize:
            raise changed(self.path)
        if mapped and count:
            return np.asarray(np.memmap(self.path, self.dtype, "r", offset, count))
        return np.fromfile(self.path, self.dtype, count, offset=offset)


class NpyPart(NamedTuple):
    dense: NpyFile
    sparse: NpyFile
    labels: NpyFile

    @property
    def widths(self) -> tuple[int, int]:
        return self.dense.width, self.sparse.width


class Span(NamedTuple):
    part: NpyPart
    start: int
    stop: int


def find_splits(folder: Path, config: DatasetConfig) -> dict[str, list[Span]] | None:
    """None if the folder has no such files. No row is in two splits."""
    named = _files_by_stem(folder)
    if not named:
        return None
    days = _days(folder, list(named))
    others = [stem for stem in named if stem not in days.values()]
    kaggle = config.kaggle or config.dataset_name == "criteo_kaggle"
    if days and not (kaggle and "train" in others):
        _check_days(folder, sorted(days), config)
        stems = [days[day] for day in sorted(days)]
        by_split = [stems[:-1], stems[-1:], []] if len(stems) > 1 else [stems, [], []]
        if others:
            logger.warning(
                f"only the day_N files in {folder} are read, and not those named {others[0]!r}. "
                "Move the others away, or name every set train_*, val_* or test_*."
            )
    else:
        by_split = _by_name(folder, others)
    train, validation, test = ([_part(folder, s, named[s]) for s in stems] for stems in by_split)
    test = [part for part in test if not _is_unlabelled(part)]
    for part in (*train, *validation, *test):
        if part.widths != train[0].widths:
            raise InputError(
                f"{part.dense.path} and {part.sparse.path.name} have {part.widths} columns, but "
                f"{train[0].dense.path.name} and {train[0].sparse.path.name} have "
                f"{train[0].widths}. Keep each dataset in a folder of its own."
            )
    return dict(zip(SPLITS, _cut(train, validation, test), strict=True))


def parts_named_by(paths: list[Path]) -> list[dict[str, NpyFile]]:
    """For scoring: the files by kind of each part of which one is given. Labels may be missing."""
    folders = {folder: _files_by_stem(folder) for folder in {path.parent for path in paths}}
    stems = {p: (s, own) for f in folders.values() for s, own in f.items() for p in own.values()}
    parts = {}
    for path in paths:
        if path not in stems:
            raise InputError(
                f"{path} is not named like NAME_dense.npy, NAME_sparse.npy or NAME_labels.npy, "
                "and other inputs are. Name only those."
            )
        stem, own = stems[path]
        parts[path.parent, stem] = _opened(path.parent, stem, own, _KINDS[:2])
    return list(parts.values())


def _files_by_stem(folder: Path) -> dict[str, dict[str, Path]]:
    named: dict[str, dict[str, Path]] = {}
    for path in in_numeric_order(list(folder.iterdir())):
        if match := _NAME.fullmatch(path.name):
            stem = (match[1] + match[3]).strip("_-.").lower()
            if (other := named.setdefault(stem, {}).setdefault(match[2].lower(), path)) != path:
                raise InputError(f"{other} and {path.name} are for the same rows. Move one away.")
    return named


def _days(folder: Path, stems: list[str]) -> dict[int, str]:
    days: dict[int, str] = {}
    for stem in stems:
        match = re.fullmatch(r"day_?(\d+)", stem)
        if match and (other := days.setdefault(int(match[1]), stem)) != stem:
            raise InputError(f"In {folder}, {other} and {stem} are the same day. Move one away.")
    return days


def _check_days(folder: Path, days: list[int], config: DatasetConfig) -> None:
    if config.kaggle and days[-1] > _LAST_KAGGLE_DAY:
        raise InputError(f"{folder} has day_{days[-1]}, and Kaggle ends at day_6. Drop --kaggle.")
    for day, following in pairwise(days):
        if following > day + 1 and not config.allow_missing_days:
            raise InputError(
                f"{folder} lacks the files of day_{day + 1}. Add them, or give "
                "--allow-missing-days."
            )


def _by_name(folder: Path, stems: list[str]) -> list[list[str]]:
    by_split: list[list[str]] = [[], [], []]
    for stem in stems:
        fits = [re.search(word, stem) is not None for word in ("train|^$", "val|dev", "test")]
        if sum(fits) != 1:
            raise InputError(
                f"{folder} has .npy files named {stem!r}, which tells no split. Name them "
                "day_N_*, train_*, val_* or test_*, or move them away."
            )
        by_split[fits.index(True)].append(stem)
    if not by_split[0]:
        raise InputError(f"{folder} lacks train_dense.npy and its sparse and labels. Add them.")
    return by_split


def _part(folder: Path, stem: str, paths: dict[str, Path]) -> NpyPart:
    return NpyPart(*_opened(folder, stem, paths, _KINDS).values())


def _opened(
    folder: Path, stem: str, paths: dict[str, Path], needed: tuple[str, ...]
) -> dict[str, NpyFile]:
    if missing := [kind for kind in needed if kind not in paths]:
        name = f"{stem}_{missing[0].replace('label', 'labels')}.npy".lstrip("_")
        raise InputError(f"{folder / name} is missing. Put the dense, sparse and labels together.")
    files = {kind: NpyFile.open(paths[kind]) for kind in _KINDS if kind in paths}
    if len({file.rows for file in files.values()}) > 1:
        counts = ", ".join(f"{file.path.name} has {file.rows} rows" for file in files.values())
        raise InputError(f"In {folder}, {counts}. Give files that were made together.")
    if (labels := files.get("label")) and labels.width != 1:
        raise InputError(f"{labels.path} has {labels.width} columns. Save only one.")
    return files


def _is_unlabelled(part: NpyPart) -> bool:
    return bool((part.labels.read(0, min(part.labels.rows, 1000)) == _NO_LABEL).all())


def _cut(train: list[NpyPart], validation: list[NpyPart], test: list[NpyPart]) -> list[list[Span]]:
    """Rows that are held out under one name are halved. If there are none, the last ones are."""
    parts = [*train, *validation, *test]
    training, total = (sum(part.labels.rows for part in some) for some in (train, parts))
    if not validation and not test:
        training = total * 9 // 10 if train[0].widths == _AVAZU_WIDTHS else total // 7 * 6
    testing = sum(part.labels.rows for part in test) if validation and test else None
    borders = 0, training, total - (testing or (total - training) // 2), total
    return [_spans(parts, *pair) for pair in pairwise(borders)]


def _spans(parts: list[NpyPart], start: int, stop: int) -> list[Span]:
    spans = []
    for part in parts:
        rows = part.labels.rows
        spans.append(Span(part, max(start, 0), min(stop, rows)))
        start, stop = start - rows, stop - rows
    return [span for span in spans if span.start < span.stop]
