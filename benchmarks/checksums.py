"""What Parquet's page checksums cost `prepare` and the training reader, in CPU time on one core."""

import logging
import shutil
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from unittest import mock

from benchmarks.settings import Setup
from benchmarks.sheet import Sheet
from benchmarks.sides import Summary
from hpcrec.cli.main import main
from hpcrec.comm.world import World
from hpcrec.data.clicks import parquet
from hpcrec.data.clicks.dataset import open_dataset
from hpcrec.data.config import DatasetConfig, ReaderConfig
from hpcrec.data.loader.reader import Reader
from hpcrec.data.raw.config import SynthConfig
from hpcrec.data.synth.clicks import synth
from hpcrec.storage import arrow_files

_ROWS = 500_000
_PASSES = 5

Patches = list[tuple[object, str, object]]
_AS_IT_IS: Patches = []
_UNCHECKED: Patches = [(arrow_files, "_HAS_CHECKSUMS", False)]
_IN_PIECES: Patches = [*_UNCHECKED, (parquet, "_MOST_BYTES_AT_ONCE", 0)]


def measure_checksums(setup: Setup, sheet: Sheet) -> None:
    log, out = setup.folder() / "log.tsv", setup.folder() / "dataset"
    synth("criteo", log, SynthConfig(rows=_ROWS))
    config, world = ReaderConfig(global_batch_size=setup.batch_size, num_workers=0), World.alone()

    def prepare() -> None:
        shutil.rmtree(out, ignore_errors=True)
        logging.disable()
        assert main(["prepare", "criteo", str(log), "--out", str(out)]) == 0
        logging.disable(logging.NOTSET)

    def read() -> None:
        source = open_dataset(DatasetConfig(dataset_dir=out), config, 0, world).splits["train"]
        for epoch in range(_PASSES):
            deque(Reader(source, "train", config, 0, world).batches(epoch), maxlen=0)

    sheet.comparisons(f"Page checksums on {_ROWS:,} Criteo rows, in CPU seconds")
    prepare()  # Compiles the kernels.
    ours, without = _in_turns(setup, prepare, [_AS_IT_IS, _UNCHECKED])
    sheet.compare("Preparing, against no checksums", ours, without, 2, at_most=1.02)
    prepare()  # With checksums, for the reader.
    read()
    ours, without, in_pieces = _in_turns(setup, read, [_AS_IT_IS, _UNCHECKED, _IN_PIECES])
    name = f"Reading {_PASSES} times, against no checksums"
    sheet.compare(name, ours, without, 2)
    sheet.compare(f"{name} and row groups in pieces", ours, in_pieces, 2, at_most=1.02)


def _in_turns(setup: Setup, work: Callable[[], None], sides: list[Patches]) -> list[list[float]]:
    def timed(patches: Patches) -> Summary:
        with ExitStack() as stack:
            for patch in patches:
                stack.enter_context(mock.patch.object(*patch))
            started = time.process_time()
            work()
            return {"seconds": time.process_time() - started}

    results = setup.in_turns({str(i): partial(timed, side) for i, side in enumerate(sides)})
    return [[one["seconds"] for one in side] for side in results.values()]
