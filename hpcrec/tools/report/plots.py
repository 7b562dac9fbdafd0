"""The plots of a report. Each line is a mean over seeds."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from statistics import fmean
from typing import Any

from hpcrec.tools.report.formats import printable, shown
from hpcrec.tools.report.groups import Group, cache_ratio, differing
from hpcrec.tools.report.labels import TITLES, label_names, of_label
from hpcrec.tools.report.runs import Json, Run
from hpcrec.tools.report.svg import Axis, Point, Series, Ticks, bar_chart, line_chart
from hpcrec.tools.report.table import hit_rate, name_of, samples_per_second

_MOST_POINTS = 200
_LONGEST_LABEL = 60
_SHORT = {"learning rate": "lr", "global batch": "batch"}


def make_plots(groups: list[Group]) -> dict[str, str]:
    """SVG by file name, of those plots that the runs have figures for."""
    labels = _labels(groups)

    def curves(points: Callable[[Run], Iterable[tuple[Any, Any]]]) -> list[Series]:
        return [
            Series(labels[look], _averaged(p for run in group.runs for p in points(run)), look)
            for look, group in enumerate(groups)
        ]

    losses = curves(lambda run: _by(run.log, "step", "loss"))
    names, by_label = label_names([run for group in groups for run in group.runs]), {}

    def validated(name: str | None, metric: str, run: Run) -> Iterable[tuple[Any, Any]]:
        return (
            (v["step"], of_label(v, name, len(names) == 1).get(metric)) for v in run.validations
        )

    for number, name in enumerate(names, 1):
        for metric in ("auroc", "gauc"):
            title = f"Validation {TITLES[metric]}" + (f" of {printable(name)}" if name else "")
            file = f"{metric}_{number}" if number > 1 else metric
            by_label[file] = _lines(title, "step", curves(partial(validated, name, metric)))
    recalls = curves(lambda run: _by(run.validations, "step", "recall@20"))
    ndcgs = curves(lambda run: () if run.days else _by(run.validations, "step", "ndcg@10"))
    by_day = curves(lambda run: ((int(day), run.days[day].get("recall@20")) for day in run.days))
    plots = {
        "loss": _lines("Training loss", "step", losses),
        **by_label,
        "recall": _lines("Validation recall@20", "step", recalls),
        "ndcg": _lines("Validation NDCG@10", "step", ndcgs),
        "recall_by_day": _lines(
            "Recall@20 by day", "day", [s for s in by_day if len(s.points) > 1]
        ),
        "calibration": _calibration(groups, labels),
        "phases": _phases(groups, labels),
        "hit_rate_by_cache": _by_cache("Hit rate by cache size", groups, hit_rate, "percent"),
        "speed_by_cache": _by_cache(
            "Samples/s by cache size", groups, samples_per_second, "from zero"
        ),
        "scaling": _scaling(groups),
    }
    return {name: svg for name, svg in plots.items() if svg}


def _labels(groups: list[Group]) -> list[str]:
    """Each group's name, and what sets it apart if there is room. A sweep's names say that."""
    labels = []
    for group, traits in zip(groups, _described([one.traits for one in groups]), strict=True):
        name = printable(name_of(group))
        adds = traits and "=" not in name and len(name + traits) <= _LONGEST_LABEL
        labels.append(f"{name}: {traits}" if adds else name)
    return labels


def _described(traits: list[Json]) -> list[str]:
    """Leaves out what most of them share, once there are more than two differences."""
    names = differing(traits)
    usual = {
        name: Counter(repr(one.get(name)) for one in traits).most_common(1)[0] for name in names
    }

    def tells(name: str, one: Json) -> bool:
        value, count = usual[name]
        return name in one and (
            len(names) <= 2 or repr(one[name]) != value or 2 * count <= len(traits)
        )

    return [
        ", ".join(
            f"{_SHORT.get(name, name)} {shown(one[name])}" for name in names if tells(name, one)
        )
        for one in traits
    ]


def _by(lines: list[Json], x: str, y: str) -> Iterable[tuple[Any, Any]]:
    return ((line[x], line.get(y)) for line in lines)


def _averaged(points: Iterable[tuple[Any, Any]]) -> list[Point]:
    """Over the points with one x, and then over neighbours, until few enough are left."""
    by_x = defaultdict(list)
    for x, y in points:
        if x is not None and y is not None and math.isfinite(y):
            by_x[x].append(y)
    means = [(x, fmean(by_x[x])) for x in sorted(by_x)]
    size = math.ceil(len(means) / _MOST_POINTS) or 1
    pieces = (means[start : start + size] for start in range(0, len(means), size))
    return [(piece[-1][0], fmean(y for _, y in piece)) for piece in pieces]


def _lines(
    title: str,
    x_label: str,
    series: list[Series],
    ticks: Ticks | None = None,
    axis: Axis = "fitted",
) -> str | None:
    series = [one for one in series if one.points]
    return line_chart(title, x_label, series, ticks, axis) if series else None


def _across(
    groups: list[Group], trait: str, x: Callable[[Run], Any], y: Callable[[Run], Any]
) -> list[Series]:
    """A line through each family of groups that differ in this trait alone."""
    families: dict[str, list[Group]] = defaultdict(list)
    for group in groups:
        families[repr(sorted({**group.traits, trait: None}.items()))].append(group)
    lines = [
        (family[0], points)
        for family in families.values()
        if len(points := _averaged((one.mean(x), one.mean(y)) for one in family)) > 1
    ]
    labels = _described([{**first.traits, trait: None} for first, _ in lines])
    return [
        Series(
            label or ("measured" if len(lines) == 1 else printable(name_of(first))),
            points,
            groups.index(first),
        )
        for label, (first, points) in zip(labels, lines, strict=True)
    ]


def _by_cache(title: str, groups: list[Group], y: Callable[[Run], Any], axis: Axis) -> str | None:
    def share(run: Run) -> float | None:
        if run.settings["cache_rows"] is None:
            return cache_ratio(run)
        sizes = run.fact("identity", "table_sizes")
        return sizes and min(1, run.settings["cache_rows"] / sum(sizes))

    series = _across(groups, "cache", share, y)
    # Evenly spaced, since the sizes span decades and may start at none.
    sizes = sorted({x for one in series for x, _ in one.points})
    spaced = [one._replace(points=[(sizes.index(x), y) for x, y in one.points]) for one in series]
    ticks = {float(place): f"{100 * size:.3g}%" for place, size in enumerate(sizes)}
    return _lines(title, "share of all rows", spaced, ticks, axis)


def _scaling(groups: list[Group]) -> str | None:
    series = _across(groups, "ranks", lambda run: run.fact("ranks"), samples_per_second)
    ideal = [
        Series("linear", [(x, first * x / fewest) for x, _ in one.points], None)
        for one in series
        for fewest, first in one.points[:1]
    ]
    ticks = {x: f"{x:g}" for one in series for x, _ in one.points}
    return _lines("Samples/s by rank count", "ranks", series + ideal, ticks, "from zero")


def _phases(groups: list[Group], labels: list[str]) -> str | None:
    def milliseconds(run: Run) -> dict[str, float]:
        steps, phases = run.fact("train", "timed_steps"), run.fact("phase_seconds") or {}
        return {name: 1000 * seconds / steps for name, seconds in phases.items() if steps}

    bars = []
    for label, group in zip(labels, groups, strict=True):
        if timed := [phases for run in group.runs if (phases := milliseconds(run))]:
            bars.append((label, {name: fmean(t.get(name, 0) for t in timed) for name in timed[0]}))
    return bar_chart("Time of a step, by phase", bars, "ms") if bars else None


def _calibration(groups: list[Group], labels: list[str]) -> str | None:
    series = []
    for look, group in enumerate(groups):
        if binned := [bins for run in group.runs if (bins := run.fact("test_calibration"))]:
            points = [
                (fmean(one["predicted"] for one in same), fmean(one["observed"] for one in same))
                for same in zip(*binned, strict=False)
            ]
            if all(math.isfinite(x) for x, _ in points):
                series.append(Series(labels[look], points, look))
    if not series:
        return None
    highest = max(x for one in series for x, _ in one.points)
    diagonal = Series("perfect", [(0, 0), (highest, highest)], None)
    return _lines("Calibration: observed click rate", "predicted probability", [*series, diagonal])
