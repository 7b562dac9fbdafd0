"""Trains FuxiCTR with its own loop and loader: python -m ... FOLDER SETTINGS_JSON...

The folder has the rows as SPLIT.npz and their columns.json. Each run's figures go to summary.json.
"""

import json
import sys
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from fuxictr.pytorch.dataloaders.npz_dataloader import NpzDataLoader
from fuxictr.pytorch.torch_utils import seed_everything

from benchmarks.programs.fuxictr_models import MODELS, Settings, feature_map


def run(folder: Path, settings: Settings) -> dict[str, float]:
    seed_everything(settings.get("seed", 0))
    columns, batch = (
        json.loads((folder / "columns.json").read_text()),
        settings["global_batch_size"],
    )
    features = feature_map(columns["numeric"], columns["table_sizes"], settings["embedding_dim"])
    model = MODELS[settings["model"]](features, settings)
    Path(model.model_dir).mkdir(exist_ok=True)

    def loader(split: str) -> Any:
        path, workers = str(folder / split), settings.get("workers", 0)
        return NpzDataLoader(features, path, batch, shuffle=split == "train", num_workers=workers)

    if steps := settings.get("max_steps"):
        return {
            "samples_per_second": batch * _steps_per_second(model, loader("train"), steps, settings)
        }
    model.fit(loader("train"), settings["epochs"], loader("validation"), settings["clip_grad_norm"])
    return {"test": model.evaluate(loader("test"))["AUC"], "val": model._best_metric}


def _steps_per_second(model: Any, loader: Any, steps: int, settings: Settings) -> float:
    times = []

    def timed() -> Iterator[Any]:
        for batch in islice(loader, steps):
            yield batch
            times.append(time.perf_counter())

    model._max_gradient_norm, model._stop_training = settings["clip_grad_norm"], False
    model._total_steps, model._eval_steps = 0, steps + 1
    model.train_epoch(timed())
    times = times[settings["untimed_steps"] - 1 :]
    return (len(times) - 1) / (times[-1] - times[0])


if __name__ == "__main__":
    data = Path(sys.argv[1])
    runs = [run(data, json.loads(settings)) for settings in sys.argv[2:]]
    (data / "summary.json").write_text(json.dumps({"runs": runs}))
