"""From the flags to the columns of a session log, and how they are read."""

import dataclasses
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any

from hpcrec.data.raw import yoochoose
from hpcrec.data.raw.config import (
    DEFAULT_MAX_LENGTH,
    LEAVE_ONE_OUT,
    MISSING_VALUES,
    ColumnsConfig,
    PrepareConfig,
    SessionLogConfig,
)
from hpcrec.data.raw.dense import choose_steps
from hpcrec.data.raw.first_rows import FirstRows
from hpcrec.data.raw.own_tables import NameFinder, matching
from hpcrec.data.raw.rules import DIALECT_FLAGS, LATEST_RULES, given_dialect
from hpcrec.data.raw.session_rows import finder_of, refuse_lists
from hpcrec.data.raw.text import sequences
from hpcrec.data.raw.text.cells import Spelling
from hpcrec.data.raw.text.layout import first_layout
from hpcrec.data.sessions.item_features import ItemFeatures, read_item_features
from hpcrec.data.sessions.manifest import AGE, ITEM, WEEKDAY, SessionFields
from hpcrec.errors import InputError
from hpcrec.options import Options, flag

_FOR_THE_STAGES = (
    "split", "seed", "freq_threshold", "max_size", "extend", "allow_missing_days", "split_at",
    "min_events", "item_features", "forget_after", "validation_from",
)  # fmt: skip
_ROLES, _SIDES = ("session", "item", "time"), ("categorical", "dense", "dense_transform")
_NOT_FOR = {"yoochoose": _ROLES, "sequences": (*_ROLES, "time_format", "time_unit", "split_at")}
_FLAG_OF_FIELD = {"max_length": "max_session_length"} | DIALECT_FLAGS


def choose_fields(
    source: str,
    configs: tuple[SessionLogConfig, ColumnsConfig, PrepareConfig],
    paths: list[Path],
    earlier: SessionFields | None,
    by_day: bool,
) -> tuple[SessionFields, ItemFeatures | None]:
    """Also reads --item-features, whose columns --categorical and --dense may name."""
    given = {name: value for config in configs for name, value in _given(config).items()}
    keys = {f.name: _FLAG_OF_FIELD.get(f.name, f.name) for f in dataclasses.fields(SessionFields)}
    has_sides = source == "sessions" or "item_features" in given
    for name in given:
        for_clicks = name not in (*keys.values(), *_FOR_THE_STAGES)
        if for_clicks or name in _NOT_FOR.get(source, ()) or (name in _SIDES and not has_sides):
            owner = "click logs" if for_clicks else "`prepare sessions`"
            raise InputError(f"{flag(name)} is for {owner}, not {source}. Leave it out.")
    own = {name: given[key] for name, key in keys.items() if key in given}
    own = {name: value for name, value in own.items() if name not in DIALECT_FLAGS}
    if "dense_transform" in own:
        own["dense_transform"] = tuple(choose_steps(own["dense_transform"], public=False))
    base, features = earlier or _defaults(source, by_day), None
    fields = dataclasses.replace(base, **own, **given_dialect(configs[1]))
    if source == "sessions" and not (
        fields.session and fields.item and (fields.time or not by_day)
    ):
        raise InputError(
            "`prepare sessions` needs --session, --item and --time, as in --session visit "
            f"--item product --time clicked_at. --split {LEAVE_ONE_OUT} can do without times."
        )
    if "item_features" in given:
        fields, features = read_item_features(given["item_features"], fields, own.keys())
        if source != "sessions":
            fields = _without_sides(fields, base, own.keys(), given["item_features"])
    if source == "sessions" and (own or not earlier):
        fields = _spelled_out(_with_offset(fields, paths) if "time" in own else fields, paths)
    for name in {ITEM, WEEKDAY, AGE} & {*fields.tables[1:], *fields.numbers}:
        raise InputError(f"the dataset has a {name} of its own. Rename that side column.")
    for name, count in Counter([*fields.tables, *fields.numbers]).items():
        if count > 1:
            raise InputError(f"both the log and --item-features have {name}. Rename one of them.")
    for name in [*own, "item_categorical", "item_dense"] if earlier else ():
        if getattr(fields, name) != getattr(earlier, name):
            raise InputError(
                f"--extend keeps what {given['extend']} was prepared with, and that differs in "
                f"{flag(keys[name] if name in own else 'item_features')}. Leave that out, or "
                "prepare without --extend."
            )
    return _with_first_rows(fields, paths, is_new=earlier is None), features


def _with_first_rows(fields: SessionFields, paths: list[Path], is_new: bool) -> SessionFields:
    """What decides an id stays as an earlier dataset has it."""
    spelling = Spelling(fields.missing_values, fields.decimal_comma)
    first = FirstRows(paths, finder_of(fields), fields.columns, fields, spelling)
    for block in first.blocks:
        refuse_lists(block, fields)
    if is_new:
        kinds: Any = first.kinds([0, *range(2, 3 + len(fields.categorical))])
        fields = dataclasses.replace(fields, **kinds)
    day_first = first.day_first(1) if fields.time and not fields.time_format else None
    return fields if day_first is None else dataclasses.replace(fields, day_first=day_first)


def _with_offset(fields: SessionFields, paths: list[Path]) -> SessionFields:
    """--time may name two columns, unless one has that very name."""
    time, comma, offset = map(str.strip, fields.time.partition(","))
    finder = NameFinder((fields.session, fields.item), patterns=True)
    if not comma or matching(fields.time, first_layout(paths, finder, fields).names):
        return fields
    return dataclasses.replace(fields, time=time, time_offset=offset)


def _without_sides(
    fields: SessionFields, base: SessionFields, given: Collection[str], features: Path
) -> SessionFields:
    """For a layout whose own columns are fixed."""
    for name in (one for role in _SIDES[:2] if role in given for one in getattr(fields, role)):
        raise InputError(f"{features} has no column {name}. Check its header.")
    return dataclasses.replace(fields, categorical=base.categorical, dense=base.dense)


def _given(config: Options) -> dict[str, Any]:
    values = ((field, getattr(config, field.name)) for field in dataclasses.fields(config))
    return {field.name: value for field, value in values if value != field.default}


def _defaults(source: str, by_day: bool) -> SessionFields:
    fixed = {"yoochoose": yoochoose.COLUMNS, "sequences": (sequences.USER, "", sequences.ITEM)}
    session, time, item, *sides = fixed.get(source, ("", "", ""))
    steps = tuple(choose_steps(None, public=False))
    longest = DEFAULT_MAX_LENGTH if by_day else None
    return SessionFields(
        source, session, time, item, tuple(sides), (), steps, longest,
        time_format=None, time_unit=None, decimal_comma=False, missing_values=MISSING_VALUES,
        repeats="drop-consecutive" if by_day else "keep", rules=LATEST_RULES,
    )  # fmt: skip


def _spelled_out(fields: SessionFields, paths: list[Path]) -> SessionFields:
    """A pattern takes no column that is the session, the time or the item."""
    roles = [name for name in (fields.session, fields.time, fields.item) if name]
    header = first_layout(paths, NameFinder(fields.columns, patterns=True), fields).names
    taken = {place for name in roles for place in matching(name, header)}

    def columns(name: str) -> list[str]:
        if matching(name, header):
            return [name]
        return [header[i] for i in matching(name, header, patterns=True) if i not in taken]

    categorical, dense = (
        tuple(column for name in names for column in columns(name))
        for names in (fields.categorical, fields.dense)
    )
    fields = dataclasses.replace(fields, categorical=categorical, dense=dense)
    uses = Counter(
        place for name in (*roles, *categorical, *dense) for place in matching(name, header)
    )
    for place in (place for place, count in uses.items() if count > 1):
        raise InputError(f"the column {header[place]} is named twice. Give it one role.")
    return fields
