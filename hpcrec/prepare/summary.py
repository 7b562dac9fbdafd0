"""The tables that `prepare` ends with."""

from pathlib import Path

from hpcrec.data.clicks.manifest import BAD_ROWS, Manifest
from hpcrec.text_table import aligned

_WIDEST = 128
_ORDINARY_WEIGHTS = 0.1, 10


def describe(manifest: Manifest, out: Path) -> str:
    statistics = manifest.statistics
    rows = {split: sum(part.rows for part in parts) for split, parts in manifest.splits.items()}
    labels = manifest.schema.labels
    # For each label: its positives, and the rows that have it.
    counts = statistics.get("labels") or {s: [(statistics["clicks"][s], rows[s])] for s in rows}
    splits = [("Split", "Rows", *(labels if len(labels) > 1 else ["Click rate"]))]
    splits += [
        (s, f"{n:,}", *(_rate(ones, of, n) for ones, of in counts[s])) for s, n in rows.items()
    ]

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
        for name, (positives, labelled) in zip(labels, counts[split], strict=True):
            if count and not labelled:
                lines.append(f"No {split} row has a value in the label {name}. Check that column.")
            elif count and positives in (0, labelled):
                lines.append(
                    f"All {split} rows have one label{f' in {name}' * (len(labels) > 1)}. If the "
                    "log is sorted by label, mix its rows."
                )
    for name, table in zip(
        manifest.reading.get("histories", ()), manifest.schema.histories, strict=True
    ):
        lines.append(
            f"The history {name} shares the table of {manifest.categorical[table].column}, and "
            f"keeps its last {manifest.schema.history_length} values."
        )
    if not _ORDINARY_WEIGHTS[0] <= statistics.get("mean_weight", 1) <= _ORDINARY_WEIGHTS[1]:
        lines.append(
            f"The weights average {statistics['mean_weight']:.4g}, and scale the loss and SGD's "
            "steps by as much. Divide them by that, or train with Adam or Adagrad."
        )
    if skipped := statistics["skipped_rows"]:
        lines.append(f"Skipped {skipped:,} bad row{'s' * (skipped > 1)}, kept in {out / BAD_ROWS}.")
    sizes = manifest.schema.table_sizes
    return "\n".join(
        [*lines, f"Prepared {out}: {len(sizes)} tables with {sum(sizes):,} rows in all."]
    )


def _rate(positives: int, labelled: int, rows: int) -> str:
    missing = f" ({share(rows - labelled, rows)} missing)" if labelled < rows else ""
    return share(positives, labelled) + missing


def suggested_width(size: int) -> int:
    """Six times the fourth root, a common rule of thumb, as a multiple of 8."""
    return min(_WIDEST, 8 * max(1, round(6 * size**0.25 / 8)))


def share(part: int, whole: int) -> str:
    return f"{part / whole:.2%}" if whole else "-"
