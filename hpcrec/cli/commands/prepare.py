import argparse
import dataclasses
import logging
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from hpcrec.cli.command import Command, Values
from hpcrec.cli.flags import Parser, add_flags, as_path, build, convert
from hpcrec.comm import launcher
from hpcrec.data.raw.config import (
    LEAVE_ONE_OUT,
    ColumnsConfig,
    JobConfig,
    PrepareConfig,
    SessionLogConfig,
)
from hpcrec.data.raw.ranking_config import RankingConfig
from hpcrec.data.sessions.folders import holds_sessions
from hpcrec.errors import InputError
from hpcrec.options import flag
from hpcrec.runtime.imports import heavy_imports
from hpcrec.runtime.signals import noting_signals
from hpcrec.schema import SPLITS

logger = logging.getLogger(__name__)

_SESSION_LAYOUTS = ("yoochoose", "sessions", "sequences")
_LAYOUTS = ("criteo", "avazu", "table", *_SESSION_LAYOUTS)
_LIST_FLAGS = ("label", "dense", "categorical", "multi_hot", "history", "keep")
_COLUMN_FLAGS = (*_LIST_FLAGS, "weight", "group", "segment")


class _KeepsTheLast(argparse.Action):
    """As argparse does, and notes the flags that lost a value so."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        if self.dest in _COLUMN_FLAGS and getattr(namespace, self.dest, values) != values:
            namespace.repeated = {*getattr(namespace, "repeated", ()), self.dest}
        setattr(namespace, self.dest, values)


def _add_arguments(parser: Parser) -> None:
    parser.register("action", None, _KeepsTheLast)
    parser.add_argument(
        "layout", nargs="?", metavar="LAYOUT", help=f"of the logs: {', '.join(_LAYOUTS)}"
    )
    parser.add_argument(
        "inputs", type=as_path, nargs="*", metavar="INPUT", help="raw logs, or folders of them"
    )
    parser.add_argument("--out", type=as_path, required=True, metavar="DATASET", help="a folder")
    for split in SPLITS:
        parser.add_argument(
            flag(split),
            type=as_path,
            nargs="+",
            action="extend",
            metavar="FILES",
            help=f"logs that come split: the files or folders of the {split} rows",
        )
    (shares,) = (field for field in dataclasses.fields(PrepareConfig) if field.name == "split")
    parser.add_argument(
        "--split",
        type=lambda text: text if text == LEAVE_ONE_OUT else convert(shares.type, text),
        default=argparse.SUPPRESS,
        metavar=f"X,...|{LEAVE_ONE_OUT}",
        help=f"{shares.metadata['help']}; {LEAVE_ONE_OUT} holds out each user's last two events "
        "(default for sequences)",
    )
    for config in (PrepareConfig, ColumnsConfig, RankingConfig, SessionLogConfig, JobConfig):
        add_flags(parser, config)


def _run(values: Values) -> int:
    layout, inputs = _layout_and_inputs(values)
    splitting = [flag(name) for name in ("split", "split_at") if name in values]
    by_user, values = _splits_histories(layout, values)
    for name in sorted(values.get("repeated", ())):
        several = f"For several columns, give it once with commas: {flag(name)} a,b."
        advice = several if name in _LIST_FLAGS else "It takes one column."
        logger.warning(f"{flag(name)} is given twice, and only the last counts. {advice}")
    config, columns = build(PrepareConfig, values), build(RankingConfig, values)
    job_config, log = build(JobConfig, values), build(SessionLogConfig, values)
    sessions = _is_for_sessions(layout, config.extend, values)
    splitting += ["--extend"] if sessions and config.extend else []  # It makes day folders.
    with noting_signals():
        with heavy_imports():
            from hpcrec.comm.job import mpi_job
            from hpcrec.comm.world import World
            from hpcrec.prepare.clicks.stages import ClickStages
            from hpcrec.prepare.driver import prepare
            from hpcrec.prepare.sessions.histories import HistoryStages
            from hpcrec.prepare.sessions.stages import SessionStages
            from hpcrec.prepare.stages import PrepareRequest

        flagged = {split: values[split] for split in SPLITS if values.get(split)}
        configs, splitting_flag = (config, columns, log, job_config), next(iter(splitting), None)
        request = PrepareRequest(layout, inputs, values["out"], *configs, flagged, splitting_flag)
        # Login nodes may refuse to start MPI.
        with mpi_job() if launcher.launched_size() > 1 else nullcontext(World.alone()) as world:
            if not sessions:
                return prepare(ClickStages, ClickStages, request, world)
            usual = HistoryStages if by_user else SessionStages
            return prepare(usual, HistoryStages, request, world)


def _splits_histories(layout: str | None, values: Values) -> tuple[bool, Values]:
    """Whether each user's history is cut, and the values with only shares left in --split."""
    if values.get("split") != LEAVE_ONE_OUT:
        return layout == "sequences" or "split_at" in values, values
    if layout not in (None, *_SESSION_LAYOUTS):
        raise InputError(
            f"--split {LEAVE_ONE_OUT} is for `prepare sessions`, not {layout}. Leave it out."
        )
    if "split_at" in values:
        raise InputError("--split and --split-at exclude each other. Give only one.")
    return True, {name: value for name, value in values.items() if name != "split"}


def _is_for_sessions(layout: str | None, extended: Path | None, values: Values) -> bool:
    if layout in _SESSION_LAYOUTS:
        return True
    if extended is not None and holds_sessions(extended):
        return True  # Also with a click layout, which is then refused.
    for field in dataclasses.fields(SessionLogConfig):
        if field.name in values:
            raise InputError(
                f"{flag(field.name)} is for `prepare sessions`, not {layout or 'a click log'}. "
                "Leave it out."
            )
    return False


def _layout_and_inputs(values: Values) -> tuple[str | None, list[Path]]:
    """The dataset in --extend knows its layout."""
    layout, inputs = values["layout"], values["inputs"]
    if layout is None and "extend" in values and values.get("train"):
        return None, []
    if layout is None:
        raise InputError(f"name the logs: hpcrec prepare {COMMAND.usage}")
    if layout not in _LAYOUTS:
        if "extend" not in values:
            raise InputError(f"{layout!r} is no layout. Put one of {', '.join(_LAYOUTS)} first.")
        return None, [as_path(layout), *inputs]
    if not (inputs or values.get("train")):
        raise InputError(f"name the logs: hpcrec prepare {layout} INPUT... --out DATASET")
    return layout, inputs


COMMAND = Command(
    "prepare",
    "encode raw logs, alone or under mpirun",
    f"{'|'.join(_LAYOUTS)} INPUT... --out DATASET [flags]",
    _add_arguments,
    _run,
    on_all_ranks=True,
)
