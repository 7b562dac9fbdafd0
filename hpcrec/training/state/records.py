"""Reads what a run has recorded. A kill, a full disk or an editor may have damaged any of it."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from hpcrec.errors import InputError

SUMMARY, METRICS, LAUNCHES = "summary.json", "metrics.jsonl", "launches.json"

Json = dict[str, Any]

_NEWEST_SUMMARY = 1
_MISREAD = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class DamagedSummary(InputError):
    """`train` writes it again from the run's last checkpoint."""


def read_summary(run: Path) -> Json | None:
    """None until the run has finished."""
    try:
        summary: Json = json.loads((run / SUMMARY).read_bytes())
        if summary.get("format_version", 1) > _NEWEST_SUMMARY:
            raise InputError(f"{run} is from a newer release. Upgrade hpcrec.")
        is_sound = (
            isinstance(summary["train"]["steps"], int)
            and isinstance(summary.get("identity", {}), dict)
            and all(isinstance(one, dict | None) for one in summary["val_by_epoch"])
            and all(map(_has_step, summary.get("val_by_step", ())))
        )
    except FileNotFoundError:
        return None
    except _MISREAD:
        is_sound = False
    if not is_sound:
        raise DamagedSummary(
            f"{run / SUMMARY} is damaged. Run its `hpcrec train` command again, without "
            "--overwrite, which writes it anew from the last checkpoint."
        )
    return summary


def read_log(run: Path) -> Iterator[Json]:
    """Without damaged lines. A live job may be in the middle of the last."""
    with suppress(FileNotFoundError), (run / METRICS).open("rb") as file:
        for text in file:
            with suppress(*_MISREAD):
                line = json.loads(text)
                is_figure = isinstance(line.get("loss"), int | float | None)
                if _has_step(line) and is_figure and isinstance(line.get("val"), dict | None):
                    yield line


def read_launches(run: Path) -> list[Json]:
    """None of them if the file is damaged: they only tell when and where the run worked."""
    with suppress(FileNotFoundError, *_MISREAD):
        launches = json.loads((run / LAUNCHES).read_bytes())["launches"]
        if all(one["seconds"] >= 0 for one in launches):
            return list(launches)
    return []


def _has_step(line: Any) -> bool:
    return isinstance(line["step"], int)
