"""Old against new: the model in --init-from and the new run's, on the same held-out rows."""

from typing import Any

from hpcrec.text_table import aligned
from hpcrec.training.stopping import Watch
from hpcrec.training.training_plan import TITLES, TrainingPlan

INIT_FROM = "init_from"  # In summaries, and in the state of checkpoints.

_WHICH_ROWS = ("samples", "day")  # Other counts may depend on which values a model knows.


def last_epoch(plan: TrainingPlan) -> int:
    """That of the last step. Its held-out rows are those of the run's final figures."""
    limit, steps = plan.run.epoch_limit, 0
    for epoch in range(1, (plan.run.epochs or plan.total_steps or 1) + 1):
        steps += plan.reader("train", epoch).steps
        if epoch >= limit or steps >= (plan.run.max_steps or steps + 1):
            break
    return epoch


def is_better(summary: dict[str, Any], watch: Watch) -> bool | None:
    """Whether the new model beats the old on the validation rows. None if that cannot be told."""
    old, new = summary[INIT_FROM]["val"], summary["val"]
    if not _shared(old, new) or None in (watch.figure(old), watch.figure(new)):
        return None
    return watch.merit(new) > watch.merit(old)


def comparison_lines(summary: dict[str, Any]) -> list[str]:
    rows = [
        (
            f"  {title} {name}",
            f"{old[name]:.6f}",
            f"{new[name]:.6f}",
            f"{new[name] - old[name]:+.6f}",
        )
        for title in TITLES.values()
        for old, new in [(_flat(summary[INIT_FROM][title]), _flat(summary[title]))]
        for name in _shared(old, new)
    ]
    if not rows:
        return ["The old model and the new have no held-out rows in common to be compared on."]
    lines = ["The model in --init-from against the new one, on the same rows:"]
    return lines + aligned([("", "old", "new", "change"), *rows])


def _flat(figures: dict[str, Any]) -> dict[str, Any]:
    """With those of each label, in place of the first label's."""
    labels = figures.get("labels", {})
    if len(labels) < 2:
        return figures | next(iter(labels.values()), {})
    return {f"{name} of {label}": v for label, own in labels.items() for name, v in own.items()}


def _shared(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """The figures that both have. A resumed run may have been given other limits."""
    rows = [name for name in new if name.partition(" of ")[0] in _WHICH_ROWS]
    if any(old.get(name) != new[name] for name in rows):
        return []
    return [name for name in new if isinstance(new[name], float) and old.get(name) is not None]
