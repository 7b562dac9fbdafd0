"""Which columns of a click log are the label and the features, and how their cells are read."""

import dataclasses
import re
from collections import Counter
from dataclasses import dataclass
from itertools import zip_longest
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
from hpcrec.data.raw.ranking_config import DEFAULT_HISTORY_LENGTH, RankingConfig
from hpcrec.data.raw.text.layout import Finder, Layout, find_layout
from hpcrec.errors import InputError
from hpcrec.options import flag
from hpcrec.schema import CRITEO_CATEGORICAL, CRITEO_DENSE, LABEL, PROBABILITY, columns_by_label

_PUBLIC_LOGS = {"criteo": CRITEO, "avazu": AVAZU}
_ONLY_FOR = {"all_categorical": "avazu"} | dict.fromkeys(
    (
        "label", "dense", "categorical", "multi_hot", "list_separator", "max_bag_size",
        "ignore_case", "history", "max_history_length", "weight", "group", "segment", "keep",
    ),
    "table",
)  # fmt: skip
_LABEL = r'\s*([^,=]*[^,=\s])\s*(?:=\s*(?:"([^"]+)"|([^,"\s][^,]*?))\s*)?'  # COLUMN[=POSITIVE]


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
    more_labels: tuple[str, ...] = ()
    positives: tuple[str, ...] = ()  # If any label is text: each label's positive value, or "".
    histories: tuple[str, ...] = ()
    history_tables: tuple[int, ...] = ()
    history_length: int = 0
    weight: str | None = None
    group: str | None = None
    segment: str | None = None
    keep: tuple[str, ...] = ()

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
        """Those that scoring reads. It needs no label."""
        return (self.label, *self.dense, *self.tables, *self.histories)

    @property
    def all_columns(self) -> tuple[str, ...]:
        for_metrics = filter(None, (self.weight, self.group, self.segment))
        return (*self.columns, *self.more_labels, *for_metrics, *self.keep)

    @property
    def labels(self) -> tuple[str, ...]:
        return (self.label, *self.more_labels)

    @property
    def label_names(self) -> tuple[str, ...]:
        """Their columns, and where one column gives several labels, the positive values too."""
        pairs = zip_longest(self.labels, self.positives)
        return tuple(f"{n}={v}" if v and self.labels.count(n) > 1 else n for n, v in pairs)

    def finder(self, needs_label: bool = True) -> Finder:
        """Finds `all_columns`, or without `needs_label` only `columns`."""
        if self.is_public:
            return PublicFinder(_PUBLIC_LOGS[self.source], self.columns[1:], needs_label)
        if needs_label:
            return NameFinder(self.all_columns, self.label)
        return NameFinder(self.columns, self.label, (self.label,))


_CRITEO_FIELDS = Fields("criteo", LABEL, CRITEO_DENSE, CRITEO_CATEGORICAL)


def choose_fields(source: str, config: ColumnsConfig, paths: list[Path]) -> Fields:
    config = RankingConfig(**vars(config))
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


def _own_fields(config: RankingConfig, paths: list[Path]) -> Fields:
    groups = [config.dense or (), config.categorical or (), config.multi_hot or ()]
    if config.label is None or not any(groups):
        raise InputError(
            "`prepare table` needs --label, and features in --dense, --categorical or --multi-hot, "
            "as in --label clicked --dense price,age --categorical user,item."
        )
    labels, positives = _labels(config.label, sum(groups, ()), paths)
    histories, candidates = _histories(config)
    for_metrics = filter(None, (config.weight, config.group, config.segment))
    wanted = (*labels, *sum(groups, ()), *histories, *for_metrics, *(config.keep or ()))
    layout = _first_layout(NameFinder(wanted, labels[0], patterns=True), paths)

    def spelled_out(names: tuple[str, ...]) -> tuple[str, ...]:
        """A name stays as the user wrote it, so that the header's letter case changes nothing."""
        found = ((name, matching(name, layout.names, patterns=True)) for name in names)
        return tuple(
            name if matching(name, layout.names) else layout.names[place]
            for name, places in found
            for place in places
        )

    dense, categorical, multi_hot = map(spelled_out, groups)
    fields = Fields(
        "table",
        labels[0],
        dense,
        categorical,
        multi_hot,
        more_labels=labels[1:],
        positives=positives if any(positives) else (),
        histories=histories,
        history_tables=tuple(_table_of(name, categorical) for name in candidates),
        history_length=(config.max_history_length or DEFAULT_HISTORY_LENGTH) * bool(histories),
        weight=config.weight,
        group=config.group,
        segment=config.segment,
        keep=spelled_out(config.keep or ()),
    )
    _refuse_shared_names(fields)
    label = {place for name in labels for place in matching(name, layout.names)}
    for names in (fields.dense, (*fields.tables, *histories)):
        uses = Counter(place for name in names for place in matching(name, layout.names))
        uses.update(label)
        if (twice := uses.most_common(1)) and twice[0][1] > 1:
            raise InputError(
                f"the column {layout.names[twice[0][0]]} is named twice. Give it one role."
            )
    return fields


def _first_layout(finder: Finder, paths: list[Path]) -> Layout:
    layout = next(filter(None, (find_layout(path, finder) for path in paths)), None)
    if layout is None:
        raise InputError(f"{paths[0]} has no rows.")
    return layout


def _labels(
    text: str, features: tuple[str, ...], paths: list[Path]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Their columns, and their positive values. A column's own name may hold , or =."""
    is_plain = not re.search("[,=]", text)
    if is_plain or matching(text, _first_layout(NameFinder(features, patterns=True), paths).names):
        return (text,), ("",)
    if not re.fullmatch(f"{_LABEL}(,{_LABEL})*", text):
        raise InputError(
            f"--label {text!r} is not a list of COLUMN or COLUMN=POSITIVE_VALUE, such as "
            "clicked,status=paid. Put a value that holds a comma in double quotes."
        )
    found = re.findall(f"{_LABEL}(?:,|$)", text)
    return tuple(name for name, _, _ in found), tuple(quoted or bare for _, quoted, bare in found)


def _histories(config: RankingConfig) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Their columns, and their candidates'."""
    if config.max_history_length and not config.history:
        raise InputError("--max-history-length needs --history. Leave it out.")
    pairs = [[part.strip() for part in pair.rsplit("=", 1)] for pair in config.history or ()]
    for pair in pairs:
        if len(pair) != 2 or not all(pair):
            raise InputError(
                f"--history {'='.join(pair)} needs the column of lists and the column whose values "
                "they hold, as in past_items=item."
            )
    return tuple(name for name, _ in pairs), tuple(candidate for _, candidate in pairs)


def _table_of(candidate: str, categorical: tuple[str, ...]) -> int:
    if not (found := matching(candidate, categorical)):
        raise InputError(f"--history shares the table of {candidate}. Name that in --categorical.")
    return found[0]


def _refuse_shared_names(fields: Fields) -> None:
    for name, uses in Counter(name.casefold() for name in fields.label_names).items():
        if uses > 1:
            raise InputError(f"--label names {name} twice. Name it once.")
    saved = [n for kind in (LABEL, PROBABILITY) for n in columns_by_label(kind, fields.label_names)]
    for name in fields.keep:
        if name in saved or fields.keep.count(name) > 1:
            raise InputError(f"saved predictions would have two columns {name}. Change --keep.")
