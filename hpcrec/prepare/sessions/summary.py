"""The tables that `prepare` ends with for a session log."""

from datetime import date, timedelta
from pathlib import Path

from hpcrec.data.clicks.manifest import BAD_ROWS
from hpcrec.data.sessions.manifest import SessionManifest
from hpcrec.prepare.summary import share
from hpcrec.text_table import aligned

_DAYS_SHOWN = 5  # At each end.


def describe(manifest: SessionManifest, out: Path) -> str:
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
