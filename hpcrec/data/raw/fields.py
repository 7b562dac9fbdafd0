"""Which columns of a click log are the label and the features, and how their cells are read."""

import dataclasses
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hpcrec.data.clicks.manifest import Manifest
from hpcrec.data.raw.config import MISSING_VALUES, ColumnsConfig
from hpcrec.data.raw.own_tables import NameFinder, matching
from hpcrec.data.raw.public_logs import (
    AVAZU,
    AVAZU_CATEGORICAL,
    AVAZU_NUMERIC,
    CRITEO,
    PublicFinder,
)
from hpcrec.data.raw.text.layout import Finder, find_layout
from hpcrec.errors import InputError
from hpcrec.options import flag
from hpcrec.schema import CRITEO_CATEGORICAL, CRITEO_DENSE, LABEL

_PUBLIC_LOGS = {"criteo": CRITEO, "avazu": AVAZU}
_ONLY_FOR = {"all_categorical": "avazu"} | dict.fromkeys(
    ("label", "dense", "categorical", "multi_hot", "list_separator", "max_bag_size", "ignore_case"),
    "table",
)


@dataclass(frozen=True)
class Fields:
    source: str
    label: str
    dense: tuple[str, ...]
    categorical: tuple[str, ...]
    multi_hot: tuple[str, ...] = ()  # Their tables follow the categorical ones.
    list_separator: str | None = None
    max_bag_size: int | None = None
    ignore_case: bool = False
    decimal_comma: bool = False
    missing_values: tuple[str, ...] = MISSING_VALUES

    @staticmethod
    def of(manifest: Manifest) -> "Fields":
        """Those that a dataset was prepared with."""
        if not manifest.reading:
            return _CRITEO_FIELDS
        stored: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in manifest.reading.items()
        }
        return Fields(**stored)

    @property
    def is_public(self) -> bool:
        """Then numbers are whole, and letter case means nothing."""
        return self.source in _PUBLIC_LOGS

    @property
    def tables(self) -> tuple[str, ...]:
        return (*self.categorical, *self.multi_hot)

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.label, *self.dense, *self.tables)

    def finder(self, needs_label: bool = True) -> Finder:
        """Finds `columns`."""
        if self.is_public:
            return PublicFinder(_PUBLIC_LOGS[self.source], self.columns[1:], needs_label)
        return NameFinder(self.columns, self.label, () if needs_label else (self.label,))


_CRITEO_FIELDS = Fields("criteo", LABEL, CRITEO_DENSE, CRITEO_CATEGORICAL)


def choose_fields(source: str, config: ColumnsConfig, paths: list[Path]) -> Fields:
    for name, layout in _ONLY_FOR.items():
        if getattr(config, name) and source != layout:
            raise InputError(f"{flag(name)} is for `prepare {layout}`, not {source}. Leave it out.")
    if source == "table":
        fields = _own_fields(config, paths)
    elif source == "criteo":
        fields = _CRITEO_FIELDS
    elif config.all_categorical:
        fields = Fields(source, AVAZU.columns[0], (), (*AVAZU_CATEGORICAL, *AVAZU_NUMERIC))
    else:
        fields = Fields(source, AVAZU.columns[0], AVAZU_NUMERIC, AVAZU_CATEGORICAL)
    return dataclasses.replace(
        fields,
        list_separator=config.list_separator,
        max_bag_size=config.max_bag_size,
        ignore_case=config.ignore_case,
        decimal_comma=config.decimal_comma,
        missing_values=config.missing_values or MISSING_VALUES,
    )


def _own_fields(config: ColumnsConfig, paths: list[Path]) -> Fields:
    groups = [config.dense or (), config.categorical or (), config.multi_hot or ()]
    if config.label is None or not any(groups):
        raise InputError(
            "`prepare table` needs --label, and features in --dense, --categorical or --multi-hot, "
            "as in --label clicked --dense price,age --categorical user,item."
        )
    finder = NameFinder((config.label, *sum(groups, ())), config.label, patterns=True)
    layout = next(filter(None, (find_layout(path, finder) for path in paths)), None)
    if layout is None:
        raise InputError(f"{paths[0]} has no rows.")

    def spelled_out(names: tuple[str, ...]) -> tuple[str, ...]:
        """A name stays as the user wrote it, so that the header's letter case changes nothing."""
        found = ((name, matching(name, layout.names, patterns=True)) for name in names)
        return tuple(
            name if matching(name, layout.names) else layout.names[place]
            for name, places in found
            for place in places
        )

    dense, categorical, multi_hot = map(spelled_out, groups)
    fields = Fields("table", config.label, dense, categorical, multi_hot)
    label = matching(config.label, layout.names)
    for names in (fields.dense, fields.tables):
        uses = Counter(place for name in names for place in matching(name, layout.names))
        uses.update(label)
        if (twice := uses.most_common(1)) and twice[0][1] > 1:
            raise InputError(
                f"the column {layout.names[twice[0][0]]} is named twice. Give it one role."
            )
    return fields
