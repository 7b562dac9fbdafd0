"""A world of one rank without MPI, which must not start in a process that later forks."""

from pathlib import Path

import numpy as np

from hpcrec.batch import join_samples
from hpcrec.comm.world import World
from hpcrec.data.clicks.dataset import open_dataset
from hpcrec.data.config import DatasetConfig, ReaderConfig
from hpcrec.data.loader.reader import Reader

WORLD = World.alone()
SHUFFLED = ReaderConfig(global_batch_size=4, shuffle_batches=True)


def open_alone(folder: Path, **settings):
    return open_dataset(DatasetConfig(folder, **settings), ReaderConfig(), 0, WORLD)


def batches(dataset, split="train", **settings):
    return Reader(dataset.splits[split], split, ReaderConfig(**settings), 0, WORLD).batches()


def read_all(dataset, split="train"):
    return np.concatenate([batch.samples for batch in batches(dataset, split)])


def rest_of_an_epoch(dataset, world=WORLD):
    """This rank's training samples, as a run that resumes in its second epoch reads them."""
    reader = Reader(dataset.splits["train"], "train", SHUFFLED, 0, world)
    return join_samples(
        [batch.samples for batch in reader.batches(1, 1)], dataset.splits["train"].dtype
    )
