"""The host's share of each step on one rank, with no device and no model."""

import json
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np

from hpcrec.cli.parser import parse, train_config
from hpcrec.comm.job import mpi_job
from hpcrec.comm.world import World
from hpcrec.data.clicks.dataset import open_dataset
from hpcrec.data.loader.reader import Reader
from hpcrec.embedding.cache.eviction import KNOWN_KEYS_PER_SLOT, LfuPolicy
from hpcrec.embedding.cache.planner import SlotPlanner
from hpcrec.embedding.config import RowLayout
from hpcrec.embedding.keys import deduplicate, pack_keys, renumber, route
from hpcrec.embedding.stores.host import HostStore
from hpcrec.training.config import TrainConfig
from hpcrec.training.setup.machine import keep_freed_memory

_ROUTED_RANKS = 4


def main(config: TrainConfig, out: Path, world: World) -> None:
    keep_freed_memory()
    dataset = open_dataset(config.dataset, config.reader, 0, world)
    sizes, layout = dataset.schema.table_sizes, RowLayout(config.model.embedding_dim, "sgd")
    slots, tables = config.cache.total_slots(sum(sizes)), np.arange(len(sizes))
    planner = SlotPlanner(slots, LfuPolicy(slots))
    frequent = dataset.most_frequent(KNOWN_KEYS_PER_SLOT * slots)
    planner.warm_up(pack_keys(frequent.tables, frequent.ids), frequent.counts, slots)
    store = HostStore(layout)
    reader = Reader(dataset.splits["train"], "train", config.reader, 0, world)
    staged = np.ones((reader.global_batch * len(sizes), layout.columns), np.float32)
    seconds: Counter[str] = Counter()
    counts: Counter[str] = Counter()
    clock = time.process_time()

    def lap(stage: str) -> None:
        nonlocal clock
        before, clock = clock, time.process_time()
        seconds[stage] += clock - before

    for step, batch in enumerate(reader.batches(), 1):
        lap("reading")
        distinct, inverse = deduplicate(pack_keys(tables, batch.samples["ids"]).reshape(-1))
        outgoing, places, _ = route(distinct, _ROUTED_RANKS)
        renumber(inverse, places, 0)
        lap("routing")
        keys, _ = deduplicate(outgoing)
        lap("merging")
        plan = planner.plan(keys, may_borrow=True)
        planner.release(plan.slots, changed=True)
        lap("planning")
        store.write(plan.write_keys, staged[: len(plan.write_keys)])
        store.read_written(plan.load_keys, staged[: len(plan.load_keys)])
        lap("storing")
        counts.update(samples=len(batch.samples), keys=len(keys), misses=len(plan.load_keys))
        if step == reader.steps // 2:  # By now the cache is full.
            seconds.clear()
            counts.clear()
    (out / "summary.json").write_text(json.dumps({"seconds": seconds, **counts}))


if __name__ == "__main__":
    values = parse(sys.argv[1:])
    with mpi_job() as job:
        main(train_config(values), values["out"], job)
