"""Reads datasets in several ways, and saves each way's samples as all ranks saw them."""

import json
import sys
from pathlib import Path

import fsspec
import numpy as np
import petastorm

from hpcrec.comm.job import mpi_job
from hpcrec.data.clicks.dataset import open_dataset
from hpcrec.data.config import DatasetConfig
from hpcrec.errors import InputError
from tests.data.one_rank import SHUFFLED, rest_of_an_epoch

top, ways = Path(sys.argv[1]), json.loads(sys.argv[2])
fsspec.filesystem("memory").put(str(top), "/bucket", recursive=True)
readers, make_batch_reader = [], petastorm.make_batch_reader
petastorm.make_batch_reader = lambda *a, **k: readers.append(a) or make_batch_reader(*a, **k)

with mpi_job() as world:
    for name, (location, settings) in ways.items():
        config = DatasetConfig(location if "://" in location else top / location, **settings)
        readers.clear()
        try:
            dataset = open_dataset(config, SHUFFLED, 0, world)
        except InputError as error:
            (top / f"{name}.txt").write_text(str(error))
            continue
        samples = world.gather(rest_of_an_epoch(dataset, world))
        uses = sum(world.allgather(len(readers)))
        counts, digests = dataset.most_frequent(10**6).counts, json.dumps(dataset.digests())
        if world.is_root:
            samples = samples.take(np.argsort(samples["position"]))
            np.savez(top / name, samples=samples, counts=counts, digests=digests, uses=uses)
