"""From the flags to the columns of a session log, and how they are read."""

import dataclasses
from collections import Counter
from pathlib import Path
from typing import Any

from hpcrec.data.raw import yoochoose
from hpcrec.data.raw.config import (
    DEFAULT_MAX_LENGTH,
    MISSING_VALUES,
    ColumnsConfig,
    PrepareConfig,
    SessionLogConfig,
)
from hpcrec.data.raw.dense import choose_steps
from hpcrec.data.raw.own_tables import NameFinder, matching
from hpcrec.data.raw.text.layout import find_layout
from hpcrec.data.sessions.manifest import AGE, ITEM, WEEKDAY, SessionFields
from hpcrec.errors import InputError
from hpcrec.options import Options, flag

_FOR_THE_STAGES = ("split", "seed", "freq_threshold", "max_size", "extend", "allow_missing_days")
_NOT_FOR_YOOCHOOSE = ("session", "item", "time", "categorical", "dense", "dense_transform")
_FLAG_OF_FIELD = {"max_length": "max_session_length"}


def choose_fields(
    source: str,
    configs: tuple[SessionLogConfig, ColumnsConfig, PrepareConfig],
    paths: list[Path],
    earlier: SessionFields | None,
) -> SessionFields:
    given = {name: value for config in configs for name, value in _given(config).items()}
    keys = {f.name: _FLAG_OF_FIELD.get(f.name, f.name) for f in dataclasses.fields(SessionFields)}
    for name in given:
        for_clicks = name not in (*keys.values(), *_FOR_THE_STAGES)
        if for_clicks or (name in _NOT_FOR_YOOCHOOSE and source == "yoochoose"):
            owner = "click logs" if for_clicks else "`prepare sessions`"
            raise InputError(f"{flag(name)} is for {owner}, not {source}. Leave it out.")
    own = {name: given[key] for name, key in keys.items() if key in given}
    if "dense_transform" in own:
        own["dense_transform"] = tuple(choose_steps(own["dense_transform"], public=False))
    fields = dataclasses.replace(earlier or _defaults(source), **own)
    if source == "sessions" and (own or not earlier):
        fields = _spelled_out(fields, paths)
    for name in own if earlier else ():
        if getattr(fields, name) != getattr(earlier, name):
            raise InputError(
                f"--extend keeps what {given['extend']} was prepared with, and that differs in "
                f"{flag(keys[name])}. Leave that out, or prepare without --extend."
            )
    return fields


def _given(config: Options) -> dict[str, Any]:
    values = ((field, getattr(config, field.name)) for field in dataclasses.fields(config))
    return {field.name: value for field, value in values if value != field.default}


def _defaults(source: str) -> SessionFields:
    session, time, item, *sides = yoochoose.COLUMNS if source == "yoochoose" else ("", "", "")
    steps = tuple(choose_steps(None, public=False))
    return SessionFields(
        source, session, time, item, tuple(sides), (), steps, DEFAULT_MAX_LENGTH,
        time_format=None, time_unit=None, decimal_comma=False, missing_values=MISSING_VALUES,
    )  # fmt: skip


def _spelled_out(fields: SessionFields, paths: list[Path]) -> SessionFields:
    """A pattern takes no column that is the session, the time or the item."""
    roles = fields.columns[:3]
    if not all(roles):
        raise InputError(
            "`prepare sessions` needs --session, --item and --time, as in --session visit "
            "--item product --time clicked_at."
        )
    finder = NameFinder(fields.columns, patterns=True)
    layout = next(filter(None, (find_layout(path, finder) for path in paths)), None)
    if layout is None:
        raise InputError(f"{paths[0]} has no rows.")
    header = layout.names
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
    uses = Counter(place for name in fields.columns for place in matching(name, header))
    for place in (place for place, count in uses.items() if count > 1):
        raise InputError(f"the column {header[place]} is named twice. Give it one role.")
    for name in {ITEM, WEEKDAY, AGE} & {*categorical, *dense}:
        raise InputError(f"the dataset has a {name} of its own. Rename that side column.")
    return fields
