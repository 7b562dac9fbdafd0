"""What training the row for unseen values gains on test rows that have such a value.

Takes a prepared click dataset, and passes other flags on to `hpcrec train`. It times nothing.
"""

import tempfile
from argparse import ArgumentParser
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from benchmarks.new_days import SMALL_MODEL, hpcrec
from benchmarks.sheet import Sheet, spread
from hpcrec.data.clicks.manifest import UNKNOWN_ID, read_manifest
from hpcrec.data.config import DEFAULT_UNSEEN_RATE
from hpcrec.metrics import Auroc


def figures(run: Path, rows: np.ndarray) -> tuple[float, float]:
    """AUROC and log loss."""
    saved = pq.read_table(run / "test_predictions.parquet").filter(rows)
    labels, chances = saved["label"].to_numpy(), saved["probability"].to_numpy()
    (auroc := Auroc()).add(np.log(chances / (1 - chances)).astype(np.float32), labels)
    return auroc.compute(), -np.log(np.where(labels, chances, 1 - chances)).mean()


def main() -> None:
    parser = ArgumentParser(prog="python -m benchmarks.unseen_row", description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    given, flags = parser.parse_known_args()
    if (manifest := read_manifest(given.dataset)) is None:
        parser.error("give the --out of `hpcrec prepare`")
    test = pq.read_table([given.dataset / "test" / part.file for part in manifest.splits["test"]])
    single = [feature.name for feature in manifest.categorical if not feature.bag_size]
    rows = np.any([test[name].to_numpy() == UNKNOWN_ID for name in single], axis=0)
    sheet, title = Sheet(), f"The {rows.sum():,} of {len(rows):,} test rows with an unseen value"
    sheet.table(title, "--unseen-rate", "AUROC", "Log loss")
    flags = [*SMALL_MODEL, *flags, "--save-predictions", "--keep-checkpoints", "0"]
    for rate in (0, DEFAULT_UNSEEN_RATE):
        found = []
        for seed in range(given.seeds):
            with tempfile.TemporaryDirectory() as run:
                own = "--unseen-rate", rate, "--seed", seed, "--out", run
                hpcrec("train", "--dataset-dir", given.dataset, *flags, *own)
                found.append(figures(Path(run), rows))
        sheet.row(rate, *(spread(values, 4) for values in zip(*found, strict=True)))


if __name__ == "__main__":
    main()
