"""`prepare` for session logs: parse once, bring each session together, count, and encode."""

import dataclasses
from datetime import date, timedelta
from pathlib import Path
from typing import Any

from hpcrec.data.manifest import BAD_ROWS
from hpcrec.data.preparing.destination import Destination
from hpcrec.data.preparing.estimate import estimate_from_samples
from hpcrec.data.preparing.job import Job
from hpcrec.data.preparing.sessions.chunks import SessionCollector
from hpcrec.data.preparing.sessions.fields import choose_fields
from hpcrec.data.preparing.sessions.stages import SessionStages
from hpcrec.data.preparing.summary import aligned, share
from hpcrec.data.raw.config import ColumnsConfig, PrepareConfig
from hpcrec.data.raw.inputs import list_inputs
from hpcrec.data.raw.layout import Layout
from hpcrec.data.raw.session_config import SessionLogConfig
from hpcrec.data.raw.session_rows import finder_of
from hpcrec.data.session_manifest import SessionFields, SessionManifest, read_session_manifest
from hpcrec.data.sessions.folders import MANIFEST
from hpcrec.errors import InputError

_DAYS_SHOWN = 5  # At each end.


def prepare_sessions(
    source: str | None,
    given: list[Path],
    out: Path,
    log: SessionLogConfig,
    columns: ColumnsConfig,
    config: PrepareConfig,
    job: Job,
) -> int:
    """Collective. Gives the exit status. With --extend, `source` may be left out."""
    world, configs = job.world, (log, columns, config)
    paths = world.from_root(lambda: list_inputs(given, config.allow_missing_days))
    earlier = _earlier(config.extend, source, out) if config.extend else None
    kept = earlier.reading if earlier else None
    layout = kept.source if kept else source
    assert layout is not None
    fields = world.from_root(lambda: choose_fields(layout, configs, paths, kept))
    layouts = job.find_layouts(paths, finder_of(fields), given)
    if job.config.dry_run:
        job.say(world.from_root(lambda: _estimate(layouts, fields, out)))
        return 0
    destination = Destination(out, MANIFEST, lambda name: name.isascii() and name.isdigit())
    stages = SessionStages(layouts, fields, config, earlier, destination.staging, job)
    settings = dataclasses.asdict(fields), dataclasses.asdict(config)
    also_read = [config.extend / MANIFEST] if config.extend else []
    status = job.run(destination, layouts, settings, stages.run, also_read)
    if status == 0 and world.is_root and (manifest := read_session_manifest(out)):
        job.say(_describe(manifest, out))
    return status


def _earlier(folder: Path, source: str | None, out: Path) -> SessionManifest:
    if folder.resolve() == out.resolve():
        raise InputError("--extend leaves its dataset as it is. Give another folder as --out.")
    if (manifest := read_session_manifest(folder)) is None:
        raise InputError(
            f"--extend {folder} has no {MANIFEST}. Give the --out of `hpcrec prepare {source}`."
        )
    if source not in (None, manifest.reading.source):
        raise InputError(
            f"--extend {folder} is from `prepare {manifest.reading.source}`, not {source}. Leave "
            "the layout out, or prepare without --extend."
        )
    return manifest


def _estimate(layouts: list[Layout], fields: SessionFields, out: Path) -> str:
    """As if every click stayed, in sessions of four."""

    def sizes(rows: int, notes: Any) -> tuple[float, float]:
        tables, dense = len(fields.tables), len(fields.dense)
        scratch = rows * (12 + 6 * tables + 4 * dense) + notes["bytes"] / 8
        return scratch, rows * (11 + 2 * tables + 4 * dense)

    return estimate_from_samples(layouts, lambda _: SessionCollector(fields, 0), sizes, out)


def _describe(manifest: SessionManifest, out: Path) -> str:
    statistics, first = manifest.statistics, date.fromisoformat(manifest.first_day)
    days = [
        (str(day.number), str(first + timedelta(day.number - 1)), *(f"{n:,}" for n in day.sessions))
        for day in manifest.days
    ]
    if len(days) > 2 * _DAYS_SHOWN + 1:
        days[_DAYS_SHOWN:-_DAYS_SHOWN] = [("...", "", "", "", "")]
    features = [("Feature", "Table size", "Nulls", "Rare")]
    for feature, figures in zip(manifest.categorical, statistics["tables"], strict=True):
        nulls, rare = (share(figures[name], figures["values"]) for name in ("nulls", "rare"))
        features.append((feature.name, f"{feature.size:,}", nulls, rare))
    lines = ["", *aligned([("Day", "Date", "Train", "Valid", "Test"), *days]), ""]
    lines += [*aligned(features), ""]
    lines.append(
        f"Kept {statistics['clicks']:,} of {statistics['rows']:,} clicks. "
        f"Sessions left out for having one item: {statistics['short_sessions']:,}."
    )
    if skipped := statistics["skipped_rows"]:
        lines.append(f"Bad rows skipped: {skipped:,}, kept in {out / BAD_ROWS}.")
    if len(manifest.days) == 1:
        lines.append("Training is evaluated on the next day, so it needs a log of two or more.")
    sessions = sum(sum(day.sessions) for day in manifest.days)
    return "\n".join([*lines, f"Prepared {out}: {sessions:,} sessions."])
