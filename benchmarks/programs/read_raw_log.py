"""What `prepare` is compared with. Prints the seconds, without the imports'."""

import sys
import time
from pathlib import Path


def with_pyarrow(log: Path) -> float:
    import pyarrow as pa
    from pyarrow import csv

    pa.set_cpu_count(1)
    started = time.perf_counter()
    reading = csv.ReadOptions(use_threads=False, autogenerate_column_names=True)
    # Batch by batch, which is quicker than holding the whole table.
    for _ in csv.open_csv(log, reading, csv.ParseOptions(delimiter="\t")):
        pass
    return time.perf_counter() - started


def with_torchrec(log: Path) -> float:
    """Its two steps that do the same work. Its third one shuffles."""
    from torchrec.datasets.criteo import BinaryCriteoUtils

    dense, sparse, labels = (f"{log}_{kind}.npy" for kind in ("dense", "sparse", "labels"))
    started = time.perf_counter()
    BinaryCriteoUtils.tsv_to_npys(str(log), dense, sparse, labels)
    BinaryCriteoUtils.sparse_to_contiguous([sparse], str(log.parent))
    return time.perf_counter() - started


if __name__ == "__main__":
    print({"pyarrow": with_pyarrow, "torchrec": with_torchrec}[sys.argv[1]](Path(sys.argv[2])))
