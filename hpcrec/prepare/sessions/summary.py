"""The tables that `prepare` ends with for a session log."""

from datetime import date, timedelta
from pathlib import Path

from hpcrec.data.clicks.manifest import BAD_ROWS
from hpcrec.data.sessions.manifest import BY_DAY, SessionManifest
from hpcrec.prepare.summary import share
from hpcrec.text_table import aligned

_DAYS_SHOWN = 5  # At each end.


def describe(manifest: SessionManifest, out: Path) -> str:
    statistics, by_day = manifest.statistics, manifest.split == BY_DAY
    features = [("Feature", "Table size", "Nulls", "Rare")]
    for feature, figures in zip(manifest.categorical, statistics["tables"], strict=True):
        nulls, rare = (share(figures[name], figures["values"]) for name in ("nulls", "rare"))
        features.append((feature.name, f"{feature.size:,}", nulls, rare))
    lines = ["", *aligned(_days(manifest) if by_day else _splits(manifest)), ""]
    lines += [*aligned(features), ""]
    kept = f"Kept {statistics['clicks']:,} of {statistics['rows']:,}"
    short = f"Sessions left out for having one item: {statistics['short_sessions']:,}."
    lines.append(f"{kept} clicks. {short}" if by_day else f"{kept} events.")
    if skipped := statistics["skipped_rows"]:
        lines.append(f"Bad rows skipped: {skipped:,}, kept in {out / BAD_ROWS}.")
    if by_day:
        whole = f"{sum(sum(day.sessions) for day in manifest.days):,} sessions"
    else:
        whole = f"{statistics['users']:,} users and {statistics['tables'][0]['kept']:,} items"
    return "\n".join([*lines, f"Prepared {out}: {whole}."])


def _days(manifest: SessionManifest) -> list[tuple[str, ...]]:
    first = date.fromisoformat(manifest.first_day)
    days = [
        (str(day.number), str(first + timedelta(day.number - 1)), *(f"{n:,}" for n in day.sessions))
        for day in manifest.days
    ]
    if len(days) > 2 * _DAYS_SHOWN + 1:
        days[_DAYS_SHOWN:-_DAYS_SHOWN] = [("...", "", "", "", "")]
    return [("Day", "Date", "Train", "Valid", "Test"), *days]


def _splits(manifest: SessionManifest) -> list[tuple[str, ...]]:
    return [
        (f"Split: {manifest.split}", "Train", "Valid", "Test"),
        ("Users", *(f"{count:,}" for count in manifest.statistics["users_by_split"])),
        ("Events", *(f"{count:,}" for count in manifest.statistics["events_by_split"])),
    ]
