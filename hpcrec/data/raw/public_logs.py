"""Finds the columns of Criteo's and Avazu's logs, under any of their names or under none."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from hpcrec.data.raw.text.layout import NUMBER, Found, Line, below_titles
from hpcrec.errors import InputError
from hpcrec.schema import CRITEO_CATEGORICAL, CRITEO_DENSE, LABEL

AVAZU_CATEGORICAL = (
    "C1", "banner_pos", "site_id", "site_domain", "site_category", "app_id", "app_domain",
    "app_category", "device_id", "device_ip", "device_model", "device_type", "device_conn_type",
)  # fmt: skip
AVAZU_NUMERIC = tuple(f"C{number}" for number in range(14, 22))

_LABEL_NAMES = ("label", "click", "clicked", "target", "y")
_DENSE_PREFIXES = ("i", "int", "integer", "integerfeature", "intfeature", "dense", "num")
_CATEGORICAL_PREFIXES = ("c", "cat", "categorical", "categoricalfeature", "catfeature", "sparse")
_MOST_ID_COLUMNS = 2
_CELLS_THAT_SHOW_COUNTING = 20
_ROWS_THAT_SHOW_A_LABEL = 20  # No feature at the start of a row is 0 or 1 so often.


@dataclass(frozen=True)
class PublicLog:
    columns: tuple[str, ...]  # In the published order, from the label on.
    numeric: int  # So many of the first ones are numbers.
    description: str


CRITEO = PublicLog(
    (LABEL, *CRITEO_DENSE, *CRITEO_CATEGORICAL),
    1 + len(CRITEO_DENSE),
    "A Criteo row has 40: a label, 13 integers and 26 categorical values.",
)
AVAZU = PublicLog(
    ("click", "hour", *AVAZU_CATEGORICAL, *AVAZU_NUMERIC),
    4,
    "An Avazu row has 24: id, click, hour, and C1 to C21.",
)


@dataclass(frozen=True)
class PublicFinder:
    """Gives the places of the label and then of `features`."""

    log: PublicLog
    features: tuple[str, ...]
    needs_label: bool

    def named(self, header: Line) -> tuple[int | None, ...] | None:
        names = [_plain(name) for name in header.cells]
        # What pandas writes for a frame without names.
        is_whole = self.log is CRITEO and "40" not in names
        if is_whole and (numbered := _find(names, map(str, range(40)))):
            return numbered
        if (features := self._named_features(names)) is None:
            return None
        labels = [i for i, name in enumerate(names) if name in _LABEL_NAMES]
        if self.needs_label and not labels:
            raise InputError(
                f"{header.where}: the header has no label. Name that column `label`; an "
                "unlabelled log cannot be prepared, but `hpcrec predict` scores it."
            )
        if self.needs_label and len(labels) > 1:
            found = ", ".join(header.cells[i] for i in labels)
            raise InputError(f"{header.where}: which of {found} is the label? Rename the others.")
        return (labels[0] if len(labels) == 1 else None, *features)

    def unnamed(self, head: list[Line]) -> Found | None:
        if not (lines := below_titles(head)):
            return None
        first, full = lines[0], len(self.log.columns)
        width = Counter(len(line.cells) for line in lines).most_common(1)[0][0]
        is_header = not first.separator or self._is_header(first, width)
        rows = [line.cells for line in lines[is_header:] if len(line.cells) == width]
        columns = list(zip(*rows, strict=True)) or [()] * width
        has_end = width > full and bool(rows) and not rows[0][-1]
        if self._is_unlabelled_with_end(columns):
            columns, has_end = columns[:-1], True
        if (label := self._label_place(columns, has_end)) is not None:
            before = label + 1
        elif _plain(first.cells[0]) in _LABEL_NAMES or not self._is_unlabelled(columns):
            raise InputError(
                f"{first.where}: {width} columns. {self.log.description} Separate them by tabs, "
                "commas or semicolons; other columns than an id need a header with the usual names."
            )
        elif self.needs_label:
            raise InputError(
                f"{first.where}: {width} columns, and none is the label. {self.log.description} "
                "An unlabelled file, such as the competition's test file, cannot be trained on, "
                "but `hpcrec predict` scores it."
            )
        else:
            before = len(columns) - full + 1
        names = ["id", "index"][: before - (label is not None)][::-1]
        names += [*self.log.columns[label is None :], "id"]
        places = (label, *(names.index(feature) for feature in self.features))
        known = first.cells if is_header else names[:width]
        ends = has_end and before + full - 1 < width
        return Found(first, is_header, width, places, tuple(known), ends)

    def _named_features(self, names: list[str]) -> tuple[int, ...] | None:
        if self.log is not CRITEO:
            return _find(names, map(_plain, self.features))
        dense = _find_series(names, _DENSE_PREFIXES, len(CRITEO_DENSE))
        categorical = _find_series(names, _CATEGORICAL_PREFIXES, len(CRITEO_CATEGORICAL))
        return dense and categorical and (*dense, *categorical)

    def _is_header(self, line: Line, width: int) -> bool:
        numeric = line.cells[max(0, width - len(self.log.columns)) :][: self.log.numeric]
        is_text = all(cell and not NUMBER.fullmatch(cell) for cell in numeric)
        return len(line.cells) == width and (is_text or _is_numbered(line.cells))

    def _label_place(self, columns: list[tuple[str, ...]], has_end: bool) -> int | None:
        """Ids may come before it, and an id or an empty column after the features."""
        extra = len(columns) - len(self.log.columns)
        if extra == 0:
            return None if _is_id(columns[0]) else 0
        if not 0 < extra <= _MOST_ID_COLUMNS + has_end:
            return None
        # Only digits make the last column an id: it may be a feature of distinct hashes.
        numbered = _is_id(columns[-1]) and all(map(str.isdigit, columns[-1]))
        for place in (extra, extra - 1) if has_end or numbered else (extra,):
            ids = columns[:place]
            if _is_label(columns[place]) and not any(len(c) > 2 and _is_label(c) for c in ids):
                return place if place <= _MOST_ID_COLUMNS else None
        return None

    def _is_unlabelled_with_end(self, columns: list[tuple[str, ...]]) -> bool:
        """A separator at the end of each line makes it as wide as a labelled log."""
        ids = len(columns) - len(self.log.columns)
        if ids < 0 or len(columns[0]) < 3 or any(columns[-1]) or self._is_unlabelled(columns):
            return False
        no_label = all(len(set(cells)) > 2 for cells in columns[: ids + 1])
        return no_label and self._is_unlabelled(columns[:-1])

    def _is_unlabelled(self, columns: list[tuple[str, ...]]) -> bool:
        ids = len(columns) - len(self.log.columns) + 1
        if not 0 <= ids <= _MOST_ID_COLUMNS:
            return False
        # A labelled log that has lost a later column must not be read with shifted features.
        seems_label = (
            len(c) >= _ROWS_THAT_SHOW_A_LABEL and _is_label(c) for c in columns[: ids + 1]
        )
        return not any(seems_label) and all(len(c) < 3 or _is_id(c) for c in columns[:ids])


def _is_label(cells: tuple[str, ...]) -> bool:
    """A few faulty rows are named later, with their lines."""
    labels = sum(bool(re.fullmatch(r"[01]([.,]0*)?|true|false", cell.lower())) for cell in cells)
    return labels >= 0.9 * len(cells)


def _is_id(cells: tuple[str, ...]) -> bool:
    return len(cells) > 2 and all(cells) and len(set(cells)) > 0.9 * len(cells)


def _is_numbered(cells: list[str]) -> bool:
    """Columns with no names, counted from 0 or 1. Those of an index may stand before them."""
    counted = [cell for cell in cells if cell][-_CELLS_THAT_SHOW_COUNTING:]
    ends = range(len(cells) - _MOST_ID_COLUMNS - 1, len(cells) + 2)
    return any(counted == [*map(str, range(end - _CELLS_THAT_SHOW_COUNTING, end))] for end in ends)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _find_series(names: list[str], prefixes: tuple[str, ...], count: int) -> tuple[int, ...] | None:
    series = (
        [f"{prefix}{first + i}" for i in range(count)] for prefix in prefixes for first in (0, 1)
    )
    return next(filter(None, (_find(names, wanted) for wanted in series)), None)


def _find(names: list[str], wanted: Iterable[str]) -> tuple[int, ...] | None:
    places = [[i for i, name in enumerate(names) if name == one] for one in wanted]
    return tuple(found[0] for found in places) if all(len(f) == 1 for f in places) else None
