"""The table of a report, with a row for each group of runs, and the warnings that go with it."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from statistics import fmean, stdev
from typing import Any, NamedTuple

from hpcrec.tools.report.groups import ALWAYS_SHOWN, Group, differing
from hpcrec.tools.report.labels import TITLES, figures_by_title, segments_of, split_figures
from hpcrec.tools.report.runs import Json, Run, dig

UNUSED = ""  # The cell of a setting that has no effect on the run.
_DENSE_RATE = "dense learning rate"


class Measure(NamedTuple):
    mean: float
    deviation: float | None  # Over seeds.


@dataclass(frozen=True)
class Column:
    title: str
    cells: list[Any]  # A setting, a Measure, or None.
    style: str | None = None  # The format of Measures.


def _validation(figure: str) -> Callable[[Run], Any]:
    return lambda run: split_figures(run, "val").get(figure)


def _without_days(figure: Callable[[Run], Any]) -> Callable[[Run], Any]:
    """Runs on day folders show the mean over their days instead."""
    return lambda run: None if run.days else figure(run)


def _scaled(value: float | None, unit: float) -> float | None:
    return None if value is None else value / unit


def samples_per_second(run: Run) -> float | None:
    return run.fact("train", "samples_per_second") or run.latest("samples_per_second")


def hit_rate(run: Run) -> float | None:
    return run.fact("cache", "hit_rate") if run.summary else run.latest("hit_rate")


def _seconds(run: Run) -> float | None:
    return sum(launch["seconds"] for launch in run.launches) if run.launches else None


_FIGURES: dict[str, tuple[Callable[[Run], Any], str]] = {
    "recall@20": (lambda run: run.mean_over_days("recall@20"), ".4f"),
    "NDCG@20": (lambda run: run.mean_over_days("ndcg@20"), ".4f"),
    "val NDCG@10": (_without_days(_validation("ndcg@10")), ".4f"),
    "test recall@10": (_without_days(lambda run: run.fact("test", "recall@10")), ".4f"),
    "test NDCG@10": (_without_days(lambda run: run.fact("test", "ndcg@10")), ".4f"),
    "samples/s": (samples_per_second, ",.0f"),
    "hit rate": (hit_rate, ".1%"),
    "memory GB": (lambda run: _scaled(run.fact("peak_memory_bytes"), 1e9), ",.2f"),
    "GPU memory GB": (lambda run: _scaled(run.fact("peak_device_memory_bytes"), 1e9), ",.2f"),
    "seconds": (_seconds, ",.0f"),
}


def make_table(groups: list[Group]) -> list[Column]:
    """The results come first, as the settings may run off the page."""
    runs = [run for group in groups for run in group.runs]
    # Without it, the rows' rate would pass for that of the whole model.
    own_rate = [_DENSE_RATE] * any(group.traits[_DENSE_RATE] is not None for group in groups)
    traits = dict.fromkeys([*ALWAYS_SHOWN, *own_rate, *differing(one.traits for one in groups)])
    columns = [Column("run", [name_of(group) for group in groups])]
    if any(not run.summary for run in runs):
        columns.append(Column("status", [_status(group.runs[0]) for group in groups]))
    by_label = {title: (figure, ".4f") for title, figure in figures_by_title(runs)}
    for title, (figure, style) in (by_label | _FIGURES).items():
        cells = [_measure([figure(run) for run in group.runs]) for group in groups]
        if any(cells):
            columns.append(Column(title, cells, style))
    if any(restarts := [sum(map(_restarts, group.runs)) for group in groups]):
        columns.append(Column("restarts", restarts))
    if len(runs) > len(groups):
        columns.append(Column("seeds", [len(group.runs) for group in groups]))
    elif len({run.settings["seed"] for run in runs}) > 1:
        columns.append(Column("seed", [run.settings["seed"] for run in runs]))
    columns += [Column(name, [one.traits.get(name, UNUSED) for one in groups]) for name in traits]
    for name in differing(map(environment, runs)):
        if name not in traits:
            columns.append(Column(name, [_joined(group, name) for group in groups]))
    return columns


def make_segment_table(groups: list[Group]) -> list[Column]:
    """A row for each label, segment and group. Empty if no run has segments."""
    found = [[segments_of(run) for run in group.runs] for group in groups]
    keys = dict.fromkeys(key for runs in found for own in runs for key in own)
    rows = [
        (key, name_of(group), runs)
        for key in keys
        for group, runs in zip(groups, found, strict=True)
        if any(key in own for own in runs)
    ]
    columns = [
        Column("label", [key[0] for key, _, _ in rows]),
        Column("segment", [key[1] for key, _, _ in rows]),
        Column("run", [name for _, name, _ in rows]),
        Column("test samples", [dig(runs[0].get(key), "samples") for key, _, runs in rows]),
    ]
    for metric, title in TITLES.items():
        cells = [_measure([dig(own.get(key), metric) for own in runs]) for key, _, runs in rows]
        columns += [Column(f"test {title}", cells, ".4f")] * any(cells)
    return columns if rows else []


def name_of(group: Group) -> str:
    """With a star for what differs between the names of its runs."""
    names = [re.findall(r"[^\W_]+|.", run.name, re.DOTALL) for run in group.runs]
    if len(names) == 1:
        return group.runs[0].name
    start = _shared_start(names)
    end = _shared_start([name[len(start) :][::-1] for name in names])[::-1]
    return "".join([*start, "*", *end]) if start or end else ", ".join(map("".join, names))


def _shared_start(names: list[list[str]]) -> list[str]:
    places = zip(*names, strict=False)
    return [words[0] for words in takewhile(lambda words: len(set(words)) == 1, places)]


def environment(run: Run) -> Json:
    """What a run found, as against what it was told."""
    facts = {name: run.fact("hardware", name) for name in ("processor", "gpu")}
    facts |= {
        name.replace("_", " "): run.fact(name)
        for name in ("device", "threads", "kernels", "dense_backend")
    }
    facts |= {"hpcrec": run.fact("hpcrec_version"), **(run.fact("versions") or {})}
    return {name: value for name, value in facts.items() if value is not None}


def warnings_for(runs: list[Run]) -> list[str]:
    finished = [run for run in runs if run.summary]
    fingerprinted = all(run.fact("test_fingerprint") for run in finished)
    examples: dict[Any, str] = {}
    for run in finished:
        days = {day: figures["samples"] for day, figures in run.days.items()}
        samples = sum(days.values()) if days else run.fact("test", "samples")
        # Earlier releases recorded only the size of the test set, and the dataset.
        mark = run.fact("test_fingerprint") if fingerprinted else run.dataset_fingerprint
        examples.setdefault((repr(days), samples, mark), f"{run.name} ({samples or 0:,} samples)")
    if len(examples) < 2:
        return []
    return [
        f"The runs were scored on {len(examples)} different test sets, so their quality does not "
        f"compare. One run of each: {'; '.join(examples.values())}."
    ]


def _joined(group: Group, fact: str) -> str:
    return " / ".join(dict.fromkeys(str(environment(run).get(fact, "?")) for run in group.runs))


def _status(run: Run) -> str:
    return run.status if run.summary else f"{run.status} at step {run.latest('step') or 0}"


def _restarts(run: Run) -> int:
    return max(len(run.launches) - 1, run.fact("restarts") or 0)


def _measure(values: list[Any]) -> Measure | None:
    known = [value for value in values if value is not None]
    has_spread = len(known) > 1 and all(map(math.isfinite, known))  # A seed may have diverged.
    return Measure(fmean(known), stdev(known) if has_spread else None) if known else None
