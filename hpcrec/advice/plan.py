"""`plan`: what a job will need, from its flags and a sample of its data."""

import math

from hpcrec.advice.config import PlanConfig
from hpcrec.advice.keys_in_use import KeysInUse
from hpcrec.comm.world import World
from hpcrec.data.dataset import open_dataset
from hpcrec.errors import InputError
from hpcrec.training.config import TrainConfig
from hpcrec.training.footprint import Footprint, footprint

_MEMORY_MARGIN = 1.25
_CPUS_PER_GPU = 4


def plan(config: TrainConfig, job: PlanConfig) -> list[str]:
    config, ranks = config.pinned(job.ranks), job.ranks
    dataset = open_dataset(config.dataset, config.reader, config.run.seed, World.alone())
    source, sizes = dataset.splits["train"], dataset.schema.table_sizes
    batch, limit = config.reader.global_batch(ranks), config.reader.limit_train_batches
    rows = int(source.group_rows.sum())
    samples = rows if limit is None else min(rows, limit * batch)
    if not samples:
        raise InputError("there are no training rows. Check the dataset and --limit-train-batches.")
    keys = KeysInUse(source, samples, sizes)
    # Shuffled epochs that are cut short each take other samples.
    most = samples * config.run.epoch_limit
    seen = min(rows, most) if config.reader.shuffle_batches else samples
    resized = config.dataset.num_embeddings or config.dataset.num_embeddings_per_feature
    # A prepared dataset's tables hold just the values of its training rows.
    uses_all = config.dataset.dataset_dir and not resized and seen == rows
    in_use = sum(sizes) if uses_all else keys.among(seen)

    on_gpu, slots = config.device.device != "cpu", config.cache.total_slots(sum(sizes))
    need = footprint(config, dataset.schema, ranks, on_gpu, in_use, samples)
    # `train` asks for room for the whole cache, however little of it will be used.
    allocated = footprint(config, dataset.schema, ranks, on_gpu, sum(sizes), math.inf).fixed_on_host
    at_start = need.host - need.store - need.fixed_on_host + allocated
    hit_rate = 1 if slots >= in_use else keys.hit_rate(slots, batch, seen)
    smallest = keys.smallest_cache(min(batch, samples), ranks)
    kept = config.checkpoints.kept_while_running + 1
    return [
        f"Tables: {sum(sizes):,} rows, of which training uses about {in_use:,.0f}",
        f"Cache: {slots:,} rows, expected hit rate {hit_rate:.0%}",
        "Smallest useful cache: "
        + (f"--cache-rows {smallest}" if smallest < sum(sizes) else "--no-cache"),
        f"On each of {ranks} ranks, " + ("with a GPU:" if on_gpu else "on CPUs:"),
        f"  Device memory: {_shown(need.device)}",
        f"  Host memory: {_shown(need.host)}",
        f"  Local disk for --store-dir: {_shown(need.disk)}",
        f"  Checkpoint: {_shown(need.checkpoint)}",
        f"Disk for --out: {_shown(kept * ranks * need.checkpoint)} for {kept} checkpoints",
        "",
        *_sbatch_lines(need, at_start, job),
    ]


def _sbatch_lines(need: Footprint, at_start: float, job: PlanConfig) -> list[str]:
    nodes = math.ceil(job.ranks / job.ranks_per_node)
    per_node = math.ceil(job.ranks / nodes)

    def gibibytes(size: float) -> str:
        return f"{math.ceil(per_node * size / 2**30)}G"

    requests = {
        "nodes": nodes,
        "ntasks": job.ranks,
        "ntasks-per-node": per_node,
        "cpus-per-task": _CPUS_PER_GPU if need.on_gpu else 1,
        "gres": need.on_gpu and f"gpu:{per_node}",
        "mem": gibibytes(_MEMORY_MARGIN * max(need.host, at_start + need.counting / per_node)),
    }
    return [f"#SBATCH --{name}={value}" for name, value in requests.items() if value]


def _shown(size: float) -> str:
    return f"{size / 1e9:,.3f} GB" if size else "none"
