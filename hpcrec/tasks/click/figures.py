"""A split's figures as the user meets them: the one that is watched, and the lines of the log."""

from hpcrec.data.raw.own_tables import matching
from hpcrec.errors import InputError
from hpcrec.metrics import GROUP_METRICS, METRICS, Metric
from hpcrec.schema import Schema
from hpcrec.tasks.click.evaluation import AT_THE_TOP
from hpcrec.text_table import aligned
from hpcrec.training.config import split_watch
from hpcrec.training.stopping import Watch
from hpcrec.training.task import Metrics

_MOST_SEGMENTS_SHOWN = 12


def choose_watch(given: str | None, schema: Schema) -> Watch:
    """Takes METRIC or METRIC:LABEL."""
    (name, label), known = split_watch(given or "auroc"), METRICS | GROUP_METRICS
    if name not in known or (rises := known[name].higher_is_better) is None:
        choices = (name for name, one in known.items() if one.higher_is_better is not None)
        raise InputError(
            f"--watch cannot follow {name}. Give one of {', '.join(choices)}, and for another "
            "label than the first add it, as in auroc:bought."
        )
    if name in GROUP_METRICS and not schema.has_groups:
        raise InputError(f"--watch {name} needs groups. Prepare the dataset with --group COLUMN.")
    if not (found := matching(label, schema.labels) if label else [0]):
        raise InputError(f"--watch: {label} is no label. Give one of {', '.join(schema.labels)}.")
    label, title = schema.labels[found[0]], known[name].title
    title = title if title[:2].isupper() else title[0].lower() + title[1:]
    title += f" of {label}" * (len(schema.labels) > 1)
    is_at_the_top = name in AT_THE_TOP and not found[0]
    return Watch(name, title, rises, label=None if is_at_the_top else label)


def result_lines(split: str, figures: Metrics) -> list[str]:
    if not figures["samples"]:
        return [f"The {split} set has no samples to score."]
    labels = figures["labels"]
    first = next(iter(labels.values()))
    shown = {name: one for name, one in (METRICS | GROUP_METRICS).items() if name in first}
    in_a_table = len(labels) > 1 or "segments" in first
    lines = [
        f"{one.title} over {split} set: {_in_words(name, first)}."
        for name, one in shown.items()
        if name in AT_THE_TOP or not in_a_table
    ]
    return [*lines, *_table(labels, shown)] if in_a_table else lines


def _table(labels: dict[str, Metrics], shown: dict[str, Metric]) -> list[str]:
    def row(title: str, own: Metrics) -> tuple[str, ...]:
        cells = ("-" if own[name] is None else f"{own[name]:.4f}" for name in shown)
        return (title if title.isprintable() else repr(title), f"{own['samples']:,}", *cells)

    rows, most = [("Label", "Samples", *(one.title for one in shown.values()))], 0
    for label, own in labels.items():
        segments = sorted(own.get("segments", {}).items(), key=lambda pair: -pair[1]["samples"])
        rows.append(row(label, own))
        rows += [row(f"  {name[:40]}", one) for name, one in segments[:_MOST_SEGMENTS_SHOWN]]
        most = max(most, len(segments))
    note = f"These are the largest of {most:,} segments. The run's files have all."
    return [*aligned(rows), *[note] * (most > _MOST_SEGMENTS_SHOWN)]


def _in_words(name: str, figures: Metrics) -> str:
    if figures[name] is not None:
        return f"{figures[name]:.6f}"
    if figures["log_loss"] is None:
        return "undefined, as each row lacks the label or has the weight 0"
    return "undefined, as all labels are the same" + " within each group" * (name in GROUP_METRICS)
