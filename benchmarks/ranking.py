"""The ranking models on public data. Prints Markdown, and exits with 1 if a target was missed."""

import json
import statistics
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks import ranking_data as data
from benchmarks.sheet import Sheet
from benchmarks.sides import Summary, run, speed, train
from hpcrec.cli.flags import Parser, add_flags, as_text, build, with_dashes
from hpcrec.cli.recipe_files import recipe_values
from hpcrec.errors import InputError, JobError, describe
from hpcrec.options import Options, flag, option
from hpcrec.recipes import shipped_recipes
from hpcrec.training.config import settings_of
from hpcrec.training.logs.progress import UNTIMED_STEPS

Settings = dict[str, Any]

_PEERS = ("deepfm", "dcnv2", "finalmlp")
# These replace those of the recipe `small-tables`, on both sides.
_FOR_QUALITY = {
    "embedding_dim": 8, "hidden_layer_sizes": (64, 32), "dcn_num_layers": 2, "dropout": 0.1,
    "embedding_l2": 1e-4, "learning_rate": 0.002, "global_batch_size": 1024, "epochs": 3,
}  # fmt: skip
_DIN = {
    "model": "din", "embedding_dim": 16, "hidden_layer_sizes": (64, 32), "batch_norm": True,
    "embedding_init_range": 0.01, "embedding_l2": 1e-3, "replicate_below": 100_000,
    "optimizer": "adam", "learning_rate": 0.005, "lr_decay_to_end": True, "lr_decay_power": 1,
    "global_batch_size": 1024, "shuffle_batches": True, "epochs": 5,
}  # fmt: skip
_CRITEO = {"recipe": Path(__file__).parent.parent / "examples/small_clicks.toml"}


@dataclass(frozen=True)
class Setup(Options):
    """Data, and the other side"""

    census: Path | None = option(None, "a folder with Census-Income's train.csv.gz and test.csv.gz")
    amazon: Path | None = option(
        None, "a folder with Beauty.txt.gz and Beauty_item2attributes.json.gz"
    )
    criteo: Path | None = option(None, "a sample of the Criteo Kaggle log")
    fuxictr: Path | None = option(None, "the Python of an environment that has FuxiCTR 2.3.10")
    seeds: int = option(3, "runs of each setting", at_least=1)
    rounds: int = option(3, "turns that each side gets in `speed`", at_least=1)

    def need(self, name: str) -> Path:
        if (path := getattr(self, name)) is None:
            raise InputError(f"this part needs {flag(name)}. Give it, or name other parts.")
        return path


def measure_census(setup: Setup, folder: Path, sheet: Sheet) -> None:
    dataset = data.census(setup.need("census"), folder / "data", data.INCOME, data.NEVER_MARRIED)
    runs = _seeds(setup, dataset, {"recipe": "census"})
    sheet.table("The recipe `census`", "Label", "Test AUROC", "Target")
    for label, published in {"income_50k": 0.9410, "marital_stat": 0.9927}.items():
        aurocs = [one["test"]["labels"][label]["auroc"] for one in runs]
        sheet.row(label, _shown(aurocs), _above(sheet, label, aurocs, published))


def measure_beside_fuxictr(setup: Setup, folder: Path, sheet: Sheet) -> None:
    python, (dataset, copy) = setup.need("fuxictr"), _income(setup, folder)
    sheet.table("Test AUROC on Census income", "Model", "hpcrec", "FuxiCTR", "Target")
    for model in _PEERS:
        settings = _small_tables(model, _FOR_QUALITY)
        ours = _aurocs(_seeds(setup, dataset, settings))
        runs = _fuxictr(python, copy, [settings | {"seed": seed} for seed in range(setup.seeds)])
        theirs = [one["test"] for one in runs]
        target = _above(sheet, model, ours, statistics.mean(theirs) - 0.001)
        sheet.row(model, _shown(ours), _shown(theirs), target)


def measure_speed(setup: Setup, folder: Path, sheet: Sheet) -> None:
    """On two cores: hpcrec has two ranks, and FuxiCTR two threads."""
    python, (dataset, copy) = setup.need("fuxictr"), _income(setup, folder)
    sizes = {"as above": _FOR_QUALITY | {"max_steps": 60}, "`small-tables`": {"max_steps": 16}}
    cases = {
        f"{model}, {name}": _small_tables(model, own)
        for name, own in sizes.items()
        for model in _PEERS
    }
    unscored = {"limit_val_batches": 1, "limit_test_batches": 0}
    # FuxiCTR's usual number of loading processes, with which it is faster than with none.
    timed = [own | {"untimed_steps": UNTIMED_STEPS, "workers": 3} for own in cases.values()]
    ours, theirs = [], []
    for _ in range(setup.rounds):
        ours.append([speed(_train(dataset, own | unscored, 2)) for own in cases.values()])
        theirs.append([one["samples_per_second"] for one in _fuxictr(python, copy, timed, 2)])
    sheet.comparisons("Samples/s in training on Census income, against FuxiCTR")
    for i, name in enumerate(cases):
        sheet.compare(name, [one[i] for one in ours], [one[i] for one in theirs], at_least=1.5)


def measure_din(setup: Setup, folder: Path, sheet: Sheet) -> None:
    dataset = data.amazon_clicks(setup.need("amazon"), folder / "data")
    sheet.table("`din` on clicks from Amazon Beauty", "History", "Test AUROC", "Target")
    # The mean beats the sum in validation.
    pooled = _aurocs(_seeds(setup, dataset, _DIN | {"no_attention": True, "pooling": "mean"}))
    sheet.row("Its mean", _shown(pooled), "")
    attended = _aurocs(_seeds(setup, dataset, _DIN))
    sheet.row(
        "Attention", _shown(attended), _above(sheet, "din", attended, statistics.mean(pooled))
    )


def measure_criteo(setup: Setup, folder: Path, sheet: Sheet) -> None:
    flags = "--split", "0.8,0.2", "--freq-threshold", 2
    dataset = data.prepare(folder / "data", "criteo", setup.need("criteo"), *flags)
    aurocs = _aurocs(_seeds(setup, dataset, _CRITEO), "val")
    sheet.table("The Criteo sample", "AUROC on the last 20%", "Target")
    sheet.row(_shown(aurocs), _above(sheet, "Criteo", aurocs, 0.755))


def _small_tables(model: str, changes: Settings) -> Settings:
    settings = recipe_values(shipped_recipes()["small-tables"]) | changes | {"model": model}
    settings["fusion_heads"] = 8  # With one, FuxiCTR copies the whole matrix for each sample.
    return {name: value for name, value in settings.items() if name in settings_of("click", model)}


def _income(setup: Setup, folder: Path) -> tuple[Path, Path]:
    dataset = data.census(setup.need("census"), folder / "data", data.INCOME)
    return dataset, data.for_fuxictr(dataset, folder / "fuxictr")


def _train(dataset: Path, settings: Settings, ranks: int = 1) -> Summary:
    flags = [f"{flag(name)}={as_text(value)}" for name, value in settings.items()]
    return train(["--dataset-dir", dataset, *flags], dataset.with_name("run"), ranks, "cpu")


def _seeds(setup: Setup, dataset: Path, settings: Settings) -> list[Summary]:
    return [_train(dataset, settings | {"seed": seed}) for seed in range(setup.seeds)]


def _fuxictr(python: Path, folder: Path, runs: list[Settings], threads: int = 1) -> list[Summary]:
    program = [
        "env",
        f"OMP_NUM_THREADS={threads}",
        python,
        "-m",
        "benchmarks.programs.fuxictr_side",
    ]
    return run([*program, folder, *map(json.dumps, runs)], folder, "cpu")["runs"]


def _aurocs(runs: list[Summary], split: str = "test") -> list[float]:
    return [one[split]["auroc"] for one in runs]


def _shown(aurocs: Sequence[float]) -> str:
    return f"{statistics.mean(aurocs):.4f} ({min(aurocs):.4f} to {max(aurocs):.4f})"


def _above(sheet: Sheet, name: str, aurocs: Sequence[float], bound: float) -> str:
    return f"above {bound:.4f}: {sheet.require(name, statistics.mean(aurocs) > bound)}"


_PARTS: dict[str, Callable[[Setup, Path, Sheet], None]] = {
    "census": measure_census,
    "fuxictr": measure_beside_fuxictr,
    "speed": measure_speed,
    "din": measure_din,
    "criteo": measure_criteo,
}


def main() -> int:
    parser = Parser(prog="python -m benchmarks.ranking", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(_PARTS)}")
    add_flags(parser, Setup)
    values, sheet = vars(parser.parse_args(with_dashes(sys.argv[1:]))), Sheet()
    if unknown := set(values["parts"]) - set(_PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    for part in values["parts"] or _PARTS:
        with tempfile.TemporaryDirectory() as folder:
            _PARTS[part](build(Setup, values), Path(folder), sheet)
    return int(bool(sheet.missed))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except JobError as error:
        sys.exit(describe(error)[0])
