"""The tasks. All that other code needs to know of one is in its entry here.

Nothing heavy is imported, since the flags derive from this: `module:name` is loaded on first use.
"""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from hpcrec.data.sessions.folders import holds_histories, holds_sessions
from hpcrec.errors import InputError

Role = Literal[
    "training", "export_data", "export", "scorer", "job", "onnx", "plan", "from_torchrec",
    "to_torchrec",
]  # fmt: skip


@dataclass(frozen=True)
class TaskSpec:
    """A task's kind of data, its own settings, and the names of its parts."""

    data: str  # What it trains on, in words.
    matches: Callable[[Path | str], bool]  # Whether a --dataset-dir holds that.
    wanted_folder: str  # The advice for one that does not.
    parts: dict[Role, str]
    sections: tuple[str, ...] = ()  # Those of TrainConfig that only this task takes.
    settings: tuple[str, ...] = ()  # The same among the settings in shared sections.
    recipe: str | None = None  # Gives its defaults, unless another shipped recipe is named.
    # For some of its datasets, the one that takes its place if no recipe at all is named.
    suited_recipe: Callable[[Path | str], str | None] = lambda location: None
    epochs_per_day: bool = False  # If so, --epochs is part of the schedule and cannot be raised.
    fixed_shapes: bool = False  # Whether its models take `Inputs` of one shape, as graphs need.

    def load(self, part: Role) -> Any:
        if part not in self.parts:
            raise InputError(f"`{part}` does not cover {self.data}. The manual gives their needs.")
        return pkgutil.resolve_name(self.parts[part])


def _holds_clicks(location: Path | str) -> bool:
    if not isinstance(location, Path):
        return True  # Only click data is read from a URL.
    found = (next(location.glob(name), None) for name in ("manifest.json", "train", "*.npy"))
    return any(found) and not holds_sessions(location)


# The first is the default, also for stored runs that name none.
TASKS = {
    "click": TaskSpec(
        "click data",
        _holds_clicks,
        "`hpcrec prepare` makes a dataset.",
        {
            "training": "hpcrec.tasks.click.training_plan:ClickTrainingPlan",
            "export_data": "hpcrec.tasks.click.export_data:of_run",
            "export": "hpcrec.tasks.click.export:of_run",
            "scorer": "hpcrec.tasks.click.scorer:ClickScorer",
            "job": "hpcrec.tasks.click.scorer:ClickJob",
            "onnx": "hpcrec.tasks.click.onnx:ClickGraph",
            "plan": "hpcrec.tools.plan.estimate:plan_clicks",
            "from_torchrec": "hpcrec.tasks.click.export:of_torchrec",
            "to_torchrec": "hpcrec.tasks.click.export:write_state_dict",
        },
        settings=(
            "pooling", "qr_threshold", "qr_collisions", "qr_operation", "mixed_dim_threshold",
            "mixed_dim_temperature", "target_auroc", "multi_hot_sizes", "undersampling_rate",
            "correct_undersampling", "kaggle", "reader", "embedding_l2",
            "embedding_init_range", "label_weights",
        ),
        fixed_shapes=True,
    ),
    "next-item": TaskSpec(
        "sessions",
        lambda location: isinstance(location, Path) and holds_sessions(location),
        "Give the folder above the days, with DAY/train.parquet and DAY/valid.parquet. "
        "`hpcrec prepare sessions` makes one.",
        {
            "training": "hpcrec.tasks.next_item.training_plan:SessionTrainingPlan",
            "export_data": "hpcrec.tasks.next_item.export_data:of_run",
            "export": "hpcrec.tasks.next_item.export:of_run",
            "scorer": "hpcrec.tasks.next_item.scorer:SessionScorer",
            "job": "hpcrec.tasks.next_item.predict_job:SessionJob",
            "plan": "hpcrec.tools.plan.estimate:plan_sessions",
            "onnx": "hpcrec.tasks.next_item.onnx:SessionGraph",
        },
        sections=("sessions", "days"),
        recipe="yoochoose",
        suited_recipe=lambda location: "sequences" if holds_histories(Path(location)) else None,
        epochs_per_day=True,
    ),
}  # fmt: skip
DEFAULT_TASK = next(iter(TASKS))


def task_of(location: Path | str | None) -> str | None:
    """None if there is no such folder, or no task knows what it holds."""
    found = (name for name, task in TASKS.items() if location and task.matches(location))
    return next(found, None)
