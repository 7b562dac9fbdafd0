"""`train`, with the store's pages written out and dropped from the page cache after each step."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from hpcrec.batch import Batch
from hpcrec.cli.main import main
from hpcrec.cli.parser import parse
from hpcrec.embedding.engine import Lookup
from hpcrec.runtime.device import Download
from hpcrec.training.pipeline import Pipeline
from hpcrec.training.trainer import Trainer

_step = Trainer._step
_values = parse(sys.argv[1:])


def _step_and_drop(trainer: Trainer, batch: Batch, lookup: Lookup, pipeline: Pipeline) -> Download:
    loss = _step(trainer, batch, lookup, pipeline)
    for link in Path("/proc/self/fd").iterdir():
        with suppress(FileNotFoundError):
            if link.readlink().parent == _values["store_dir"].resolve():
                os.fdatasync(int(link.name))
                os.posix_fadvise(int(link.name), 0, 0, os.POSIX_FADV_DONTNEED)
    return loss


if __name__ == "__main__":
    Trainer._step = _step_and_drop
    status = main()
    counters = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
    (_values["out"] / f"disk_bytes_{os.getpid()}").write_text(counters["read_bytes"])
    sys.exit(status)
