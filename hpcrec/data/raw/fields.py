"""Which columns of a click log are the label and the features, and how their cells are read."""

import dataclasses
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

from hpcrec.data.clicks.manifest import Manifest
from hpcrec.data.raw.config import FIRST_MISSING_VALUES, MISSING_VALUES, ColumnsConfig
from hpcrec.data.raw.first_rows import FirstRows
from hpcrec.data.raw.own_tables import NameFinder, matching
from hpcrec.data.raw.public_logs import (
    AVAZU,
    AVAZU_CATEGORICAL,
    AVAZU_NUMERIC,
    CRITEO,
    PublicFinder,
)
from hpcrec.data.raw.ranking_config import DEFAULT_HISTORY_LENGTH, RankingConfig
from hpcrec.data.raw.rules import DIALECT_FLAGS, LATEST_RULES, ReadingRules, given_dialect
from hpcrec.data.raw.text.cells import Spelling
from hpcrec.data.raw.text.layout import Finder, Layout, first_layout
from hpcrec.errors import InputError
from hpcrec.options import defaults_of, flag
from hpcrec.schema import CRITEO_CATEGORICAL, CRITEO_DENSE, LABEL, PROBABILITY, columns_by_label

_PUBLIC_LOGS = {"criteo": CRITEO, "avazu": AVAZU}
_ONLY_FOR = {"all_categorical": "avazu"} | dict.fromkeys(
    (
        "label", "dense", "categorical", "multi_hot", "list_separator", "max_bag_size",
        "ignore_case", "history", "max_history_length", "weight", "group", "segment", "keep",
    ),
    "table",
)  # fmt: skip
_LABEL = r'\s*+([^,=]*[^,=\s])\s*(?:=\s*(?:"([^"]+)"|(?!["\s])([^,]*[^,\s]))\s*)?'  # NAME[=VALUE]


@dataclass(frozen=True)
class Fields(ReadingRules):
    """The rules for reading a click log. Datasets and models store them, to read more rows."""

    source: str
    label: str
    dense: tuple[str, ...]
    categorical: tuple[str, ...]
    multi_hot: tuple[str, ...] = ()  # Their tables follow the categorical ones.
    list_separator: str | None = None
    max_bag_size: int | None = None
    ignore_case: bool = False
    decimal_comma: bool = False
    missing_values: tuple[str, ...] = FIRST_MISSING_VALUES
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
    """Public logs have one spelling of their values, and so need only the first reading rules."""
    fields = _by_flags(source, config, paths, MISSING_VALUES)
    if fields.is_public:
        return fields
    fields = dataclasses.replace(fields, rules=LATEST_RULES)
    first, lists = _first_rows(fields, paths), 1 + len(fields.dense) + len(fields.categorical)
    kinds: Any = first.kinds(
        range(1 + len(fields.dense), lists),
        range(lists, len(fields.columns)),
        fields.list_separator,
    )
    return dataclasses.replace(fields, **kinds, negative_labels=_negative_labels(fields, first))


def extended_fields(earlier: Fields, config: ColumnsConfig, paths: list[Path]) -> Fields | None:
    """For more logs. What decides an id stays as it is; None if the flags say otherwise."""
    fields = dataclasses.replace(earlier, **given_dialect(config))
    unset: Any = dict.fromkeys(DIALECT_FLAGS.values())
    if dataclasses.replace(config, **unset) != type(config)():
        dialect: Any = {flag: getattr(fields, name) for name, flag in DIALECT_FLAGS.items()}
        missing = (
            FIRST_MISSING_VALUES
            if earlier.missing_values == FIRST_MISSING_VALUES
            else MISSING_VALUES
        )
        flagged = _by_flags(earlier.source, dataclasses.replace(config, **dialect), paths, missing)
        rules: Any = {name: getattr(fields, name) for name in defaults_of(ReadingRules)}
        if dataclasses.replace(flagged, **rules) != fields:
            return None
    if fields.is_public:
        return fields
    negatives = _negative_labels(fields, _first_rows(fields, paths))
    return dataclasses.replace(fields, negative_labels=negatives)


def _first_rows(fields: Fields, paths: list[Path]) -> FirstRows:
    spelling = Spelling(fields.missing_values, fields.decimal_comma)
    return FirstRows(paths, fields.finder(), fields.all_columns, fields, spelling)


def _negative_labels(fields: Fields, first: FirstRows) -> tuple[int, ...]:
    places = [0, *range(len(fields.columns), len(fields.columns) + len(fields.more_labels))]
    return first.negative_labels(i for i, text in zip_longest(places, fields.positives) if not text)


def _by_flags(
    source: str, config: ColumnsConfig, paths: list[Path], missing: tuple[str, ...]
) -> Fields:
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
        missing_values=config.missing_values or missing,
        **given_dialect(config),
    )


def _own_fields(config: RankingConfig, paths: list[Path]) -> Fields:
    groups = [config.dense or (), config.categorical or (), config.multi_hot or ()]
    if config.label is None or not any(groups):
        raise InputError(
            "`prepare table` needs --label, and features in --dense, --categorical or --multi-hot, "
            "as in --label clicked --dense price,age --categorical user,item."
        )
    layout_by = partial(first_layout, paths, rules=ReadingRules(**given_dialect(config)))
    labels, positives = _labels(config.label, sum(groups, ()), layout_by)
    histories, candidates = _histories(config)
    for_metrics = filter(None, (config.weight, config.group, config.segment))
    wanted = (*labels, *sum(groups, ()), *histories, *for_metrics, *(config.keep or ()))
    layout = layout_by(NameFinder(wanted, labels[0], patterns=True))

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


def _labels(
    text: str, features: tuple[str, ...], layout_by: Callable[[Finder], Layout]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Their columns, and their positive values. A column's own name may hold , or =."""
    is_plain = not re.search("[,=]", text)
    if is_plain or matching(text, layout_by(NameFinder(features, patterns=True)).names):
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
