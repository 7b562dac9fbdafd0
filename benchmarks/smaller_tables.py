"""What each way to shrink the tables saves, and what it costs in AUROC. These have no targets."""

from pathlib import Path

from benchmarks.settings import Setup
from benchmarks.sheet import Sheet, spread
from benchmarks.sides import Summary, gigabytes, speed, train
from hpcrec.cli.main import main
from hpcrec.cli.parser import parse, train_config
from hpcrec.data.clicks.manifest import read_manifest
from hpcrec.embedding.config import RowLayout
from hpcrec.errors import InputError, JobError
from hpcrec.schema import Schema
from hpcrec.tasks.click.feature_tables import FeatureTables

_THRESHOLD = 200
_WAYS = (
    "",
    f"--qr-threshold {_THRESHOLD}",
    f"--qr-threshold {_THRESHOLD} --qr-collisions 60",
    f"--qr-threshold {_THRESHOLD} --qr-operation add",
    f"--mixed-dim-threshold {_THRESHOLD}",
    "--store-precision fp16",
    "--store-precision bf16",
)


def measure_smaller_tables(setup: Setup, sheet: Sheet) -> None:
    """One epoch with the defaults of `train`. Each round has another seed."""
    dataset = setup.dataset_dir or _synthetic(setup)
    if (manifest := read_manifest(dataset)) is None:
        raise InputError(f"{dataset} has no manifest. Give a dataset from `hpcrec prepare`.")
    out = setup.folder()
    shared = ["--dataset-dir", dataset, "--device", setup.device, "--keep-checkpoints", 0]
    sheet.table(
        f"Smaller tables, on {setup.dataset_dir or 'a synthetic log'}",
        *("Flags", "Full store, MB", "Peak host GB", "Test AUROC", "Test log loss", "Samples/s"),
    )
    for way in _WAYS:
        runs: list[Summary] = [
            train([*shared, *way.split(), "--seed", seed], out, setup.ranks, setup.device)
            for seed in range(setup.rounds)
        ]
        if runs[0]["test"]["auroc"] is None:
            raise InputError(
                f"{dataset} needs test rows with both labels. Prepare it with --split."
            )
        sheet.row(
            f"`{way}`" if way else "None",
            f"{_store_bytes(manifest.schema, way) / 1e6:,.1f}",
            spread(list(map(gigabytes, runs)), 2),
            *(spread([run["test"][name] for run in runs], 4) for name in ("auroc", "log_loss")),
            spread([speed(run) or 0 for run in runs]),
        )


def _synthetic(setup: Setup) -> Path:
    log, dataset = setup.folder() / "clicks.tsv", setup.folder()
    rows = setup.ranks * setup.batch_size * setup.steps // 4
    for command in (
        ["synth", "criteo", log, "--rows", rows],
        ["prepare", "criteo", log, "--out", dataset, "--split", "0.8,0.1,0.1"],
    ):
        if main(list(map(str, command))):
            raise JobError(f"`hpcrec {command[0]}` failed. Check the space in --scratch.")
    return dataset


def _store_bytes(schema: Schema, flags: str) -> int:
    """Of every row, with its optimizer state."""
    config = train_config(parse(["train", *flags.split()]))
    tables = FeatureTables(schema, config.model.embedding_dim, config.tables).tables
    optimizer, precision = config.optimizer.kind, config.tables.store_precision
    return sum(4 * t.rows * RowLayout(t.width, optimizer).stored_words(precision) for t in tables)
