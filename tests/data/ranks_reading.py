"""Reads a dataset in several ways, and saves each step's row numbers as all ranks saw them."""

import json
import sys
from pathlib import Path

import numpy as np

from hpcrec.comm.job import mpi_job
from hpcrec.data.clicks.dataset import open_dataset
from hpcrec.data.config import DatasetConfig, ReaderConfig
from hpcrec.data.loader import order
from hpcrec.data.loader.reader import Reader

folder, out, ways = Path(sys.argv[1]), Path(sys.argv[2]), json.loads(sys.argv[3])
order.WINDOW_ROWS = 25_000  # Several windows in a small dataset.
with mpi_job() as world:
    config = DatasetConfig(folder, num_embeddings=20_000)
    source = open_dataset(config, ReaderConfig(limit_val_batches=0), 0, world).splits["train"]
    for name, (seed, epoch, settings) in ways.items():
        reader = Reader(source, "train", ReaderConfig(**settings), seed, world)
        shares = [batch.samples["dense"][:, 0].astype(int) for batch in reader.batches(epoch)]
        by_rank, decoded = world.allgather(shares), world.allgather(reader.rows_decoded)
        if world.is_root:
            steps = list(zip(*by_rank, strict=True))
            rows = np.concatenate([share for step in steps for share in step])
            sizes = [[len(share) for share in step] for step in steps]
            np.savez(out / name, rows=rows, sizes=sizes, decoded=decoded)
