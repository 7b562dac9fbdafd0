"""Refuses input that could be read, but as something else than the model trained on."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hpcrec.data.clicks.manifest import UNKNOWN_ID, Manifest, read_manifest
from hpcrec.data.clicks.parquet import reading
from hpcrec.data.raw.fields import Fields
from hpcrec.data.raw.pieces import RawBlock
from hpcrec.data.raw.text.cells import Cells
from hpcrec.data.raw.text.layout import Finder, Found, Line
from hpcrec.data.sessions.folders import TEST, TRAIN, VALID, holds_histories
from hpcrec.data.sessions.manifest import read_session_manifest
from hpcrec.data.unseen_shares import tables_of
from hpcrec.data.vocabulary_index import FIRST_IDS, VocabularyIndex
from hpcrec.errors import InputError
from hpcrec.inference.scorer import Scorer
from hpcrec.schema import SPLITS
from hpcrec.storage.arrow_files import ParquetReader

_ROWS_LOOKED_AT, _VALUES_TRIED = 64, 8  # In each block.
_MOST_DIGITS, _HASH_DIGITS = 20, 8


@dataclass(frozen=True)
class HeaderCheck:
    """A public log whose header lacks a feature would be read by position, and so shifted."""

    finder: Finder
    fields: Fields
    # The last header and its places. A server asks about the same one again and again.
    _last: list[Any] = field(default_factory=lambda: [(None, None)], compare=False)

    def named(self, header: Line) -> tuple[int | None, ...] | None:
        cells, places = self._last[0]
        if cells != header.cells:
            self._last[0] = header.cells, (places := self.finder.named(header))
        return places

    def unnamed(self, head: list[Line]) -> Found | None:
        found = self.finder.unnamed(head)
        if found is not None and found.is_header:
            names = [found.names[place] for place in found.places[1:] if place is not None]
            if self._is_shifted([name.lower() for name in names]):
                raise InputError(
                    f"{found.first.where}: the header lacks some of the model's features, or "
                    f"misspells them. It needs {', '.join(self.fields.columns[1:])}, or the log's "
                    "usual names for those."
                )
        return found

    def _is_shifted(self, names: list[str]) -> bool:
        wanted, dense = [name.lower() for name in self.fields.columns[1:]], len(self.fields.dense)
        if self.fields.source == "criteo":
            return _has_a_gap(names[:dense]) or _has_a_gap(names[dense:])
        shared = sum(name in wanted for name in names) > len(names) // 2
        return shared and any(n in wanted and n != w for n, w in zip(names, wanted, strict=True))


def _has_a_gap(names: Sequence[str]) -> bool:
    """Whether mostly numbered names are anything but one series, such as C1 to C26."""
    matches = enumerate(re.fullmatch(r"(\D*)(\d{1,2})", name) for name in names)
    series = [(match[1], int(match[2]) - place) for place, match in matches if match]
    return len(series) > len(names) // 2 and len(set(series)) > 1


def check_prepared(paths: Iterable[Path], scorer: Scorer, encoded: bool) -> None:
    """Of inputs that lie in a dataset, for a model whose own dataset was prepared."""
    files = (path.resolve() for path in paths if path.suffix == ".parquet")
    for folder in dict.fromkeys(filter(None, map(_dataset_of, files))):
        try:
            clicks, sessions = read_manifest(folder), read_session_manifest(folder)
        except InputError:  # Another tool's manifest.
            continue
        if (manifest := clicks or sessions) is None or scorer.scaling is None:
            continue
        if not encoded:
            raise InputError(f"the rows in {folder} are encoded. Add --encoded, or give raw logs.")
        scaling = manifest.dense if isinstance(manifest, Manifest) else manifest.numeric
        indexes = {column.name: column.index for column in scorer.id_columns}
        pairs = ((one.vocabulary, indexes.get(one.column)) for one in tables_of(manifest, folder))
        if scaling != scorer.scaling or any(starmap(_has_other_ids, pairs)):
            raise InputError(
                f"{folder} is not encoded like the model's dataset. Give its raw logs instead."
            )


def _dataset_of(path: Path) -> Path | None:
    if path.name in (TRAIN, VALID, TEST) and holds_histories(path.parent):
        return path.parent
    return path.parent.parent if path.parent.name in SPLITS or path.parent.name.isdigit() else None


def _has_other_ids(vocabulary: Path, index: VocabularyIndex | None) -> bool:
    """Judged by the most frequent values, of which an extension may have retired a few."""
    if index is None or not vocabulary.exists():
        return False
    with reading(vocabulary), ParquetReader(vocabulary) as file:
        theirs = next(file.iter_batches(FIRST_IDS, columns=["value"]))[0].to_pylist()
    own = index.take(np.arange(min(FIRST_IDS, index.size))).to_pylist()
    agree = [one == other for one, other in zip(own, theirs, strict=False) if one and other]
    return 2 * sum(agree) < len(agree)


def refuse_lost_text(
    block: RawBlock, place: int, name: str, index: VocabularyIndex, hexadecimal: bool = False
) -> None:
    """pandas and Spark read 007 as 7 and True as a boolean, which would then be unseen values."""
    column = block.columns[place]
    if column is None or isinstance(column, Cells):
        return
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)):
        return
    values = [_whole(v) for v in dict.fromkeys(column[:_ROWS_LOOKED_AT].drop_null().to_pylist())]
    if not hexadecimal:
        read = [str(value).lower() for value in values]
    elif all(type(value) is int and 0 <= value < 10**_HASH_DIGITS for value in values):
        read = [f"{value:08x}" for value in values]
    else:
        return  # They are hashes, and not the digits of any.
    unseen = [value for value, known in zip(values, _known(read, index), strict=True) if not known]
    tried = [(value, text) for value in unseen[:_VALUES_TRIED] for text in _spellings(value)]
    for (value, text), known in zip(tried, _known([t for _, t in tried], index), strict=True):
        if known:
            raise InputError(
                f"{block.where(0)}: {name} holds {kind}, so its {value} is not the text {text!r} "
                "that the model knows. Read categorical columns as text, as with dtype=str."
            )


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _known(texts: list[str], index: VocabularyIndex) -> list[bool]:
    return list(index.ids_of(Cells.of(pa.array(texts, pa.string()))) > UNKNOWN_ID)


def _spellings(value: Any) -> list[str]:
    text = str(value)
    if isinstance(value, bool):
        return [text, text.upper()]
    if isinstance(value, float):
        return [text + "0" * zeros for zeros in range(1, 6)]
    return [f"+{text}", *(text.zfill(width) for width in range(len(text), _MOST_DIGITS + 1))]
