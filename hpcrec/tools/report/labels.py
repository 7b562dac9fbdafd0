"""The figures that click runs have for each label, and for each segment."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from hpcrec.tools.report.runs import Json, Run, dig
from hpcrec.training.config import split_watch

TITLES = {
    "auroc": "AUROC",
    "log_loss": "log loss",
    "normalized_entropy": "NE",
    "calibration": "calibration",
    "auprc": "AUPRC",
    "gauc": "GAUC",
}
_ONLY_IF_WATCHED = {"accuracy": "accuracy", "weighted_gauc": "weighted GAUC"}
_OF_VALIDATION = ("auroc", "gauc")


def split_figures(run: Run, split: str) -> Json:
    """An unfinished run has only its last validation."""
    latest = [{}, *run.validations][-1] if split == "val" else {}
    return run.summary.get(split) or latest


def label_names(runs: list[Run]) -> list[str | None]:
    """None stands for each run's first, if no run has several or if one names none."""
    each = [list(split_figures(run, "val").get("labels", ())) for run in runs]
    if all(len(names) < 2 for names in each):
        return [None]
    return [*dict.fromkeys(name for names in each for name in names or [None])]


def of_label(figures: Json, label: str | None, alone: bool) -> Json:
    """With `alone`, None is the only one of `label_names`."""
    if label is not None:
        return dig(figures, "labels", label) or {}
    first = next(iter(figures.get("labels", {}).values()), None)
    return figures if first is None else first if alone else {}


def figures_by_title(runs: list[Run]) -> Iterator[tuple[str, Callable[[Run], Any]]]:
    def figure(split: str, label: str | None, metric: str, run: Run) -> Any:
        return of_label(split_figures(run, split), label, len(labels) == 1).get(metric)

    labels = label_names(runs)
    watched = {split_watch(run.settings["watch"])[0] for run in runs}
    shown = {"val": {*_OF_VALIDATION, *watched}, "test": {*TITLES, *watched}}
    for label in labels:
        for split, metrics in shown.items():
            for metric, title in (TITLES | _ONLY_IF_WATCHED).items():
                if metric in metrics:
                    words = filter(None, (split, title, label))
                    yield " ".join(words), partial(figure, split, label, metric)


def segments_of(run: Run) -> dict[tuple[str, str], Json]:
    """Of the test rows, by label and segment."""
    labels = split_figures(run, "test").get("labels", {})
    return {
        (label, segment): figures
        for label, own in labels.items()
        for segment, figures in own.get("segments", {}).items()
    }
