"""The tables that `prepare` ends with."""

from pathlib import Path

from hpcrec.data.clicks.manifest import BAD_ROWS, Manifest
from hpcrec.text_table import aligned

_WIDEST = 128


def describe(manifest: Manifest, out: Path) -> str:
    statistics = manifest.statistics
    rows = {split: sum(part.rows for part in parts) for split, parts in manifest.splits.items()}
    splits = [("Split", "Rows", "Click rate")]
    splits += [(s, f"{n:,}", share(statistics["clicks"][s], n)) for s, n in rows.items()]

    features = [("Feature", "Table size", "Nulls", "Rare", "Seen once", "Suggested width")]
    for numeric, nulls in zip(manifest.dense, statistics["dense_nulls"], strict=True):
        features.append(
            (numeric.column or numeric.name, "", share(nulls, rows["train"]), "", "", "")
        )
    empty_bags = iter(statistics["empty_bags"])
    for feature, figures in zip(manifest.categorical, statistics["tables"], strict=True):
        nulls = (
            (next(empty_bags), rows["train"])
            if feature.bag_size
            else (figures["nulls"], figures["values"])
        )
        features.append(
            (
                feature.column or feature.name,
                f"{feature.size:,}",
                share(*nulls),
                share(figures["rare"], figures["values"]),
                share(figures["seen_once"], figures["distinct"]),
                str(suggested_width(feature.size)),
            )
        )

    lines = ["", *aligned(splits), "", *aligned(features), ""]
    for split, count in rows.items():
        if count and statistics["clicks"][split] in (0, count):
            lines.append(
                f"All {split} rows have one label. If the log is sorted by label, mix its rows."
            )
    if skipped := statistics["skipped_rows"]:
        lines.append(f"Skipped {skipped:,} bad row{'s' * (skipped > 1)}, kept in {out / BAD_ROWS}.")
    sizes = manifest.schema.table_sizes
    return "\n".join(
        [*lines, f"Prepared {out}: {len(sizes)} tables with {sum(sizes):,} rows in all."]
    )


def suggested_width(size: int) -> int:
    """Six times the fourth root, a common rule of thumb, as a multiple of 8."""
    return min(_WIDEST, 8 * max(1, round(6 * size**0.25 / 8)))


def share(part: int, whole: int) -> str:
    return f"{part / whole:.2%}" if whole else "-"
