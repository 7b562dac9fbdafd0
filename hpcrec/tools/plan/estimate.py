"""`plan`: what a job will need, from its flags and a sample of its data."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hpcrec.arrays import Array
from hpcrec.comm.world import World
from hpcrec.data.clicks.dataset import open_dataset
from hpcrec.data.clicks.manifest import VOCABULARY, read_manifest
from hpcrec.data.config import DEFAULT_UNSEEN_RATE
from hpcrec.data.location import folder_at
from hpcrec.data.sessions.days import open_days
from hpcrec.embedding.cache.eviction import KNOWN_KEYS_PER_SLOT
from hpcrec.embedding.config import Optimizer, RowLayout
from hpcrec.embedding.placement import Placement
from hpcrec.errors import InputError
from hpcrec.tasks.click.demand import click_demand
from hpcrec.tasks.click.feature_tables import FeatureTables
from hpcrec.tasks.next_item.demand import session_demand
from hpcrec.tasks.next_item.task import engine_tables, shape_of
from hpcrec.tasks.registry import TASKS, task_of
from hpcrec.tools.plan.config import PlanConfig
from hpcrec.tools.plan.keys_in_use import KeysInUse
from hpcrec.training.config import TrainConfig
from hpcrec.training.memory.footprint import CUDA_ON_DEVICE, Footprint, footprint
from hpcrec.training.memory.sizing import Room, Sizing, size_for, usable_on_device

_MEMORY_MARGIN = 1.25
_PER_COUNTED_KEY = 150  # Bytes on rank 0 alone, before the first step.
_MOST_RANKS_SHOWN = 32


class Estimate(NamedTuple):
    lines: list[str]
    run_disk: float  # Bytes, for the checkpoints and the copy of the vocabularies in --out.
    sbatch: dict[str, object]


def plan(config: TrainConfig, job: PlanConfig) -> list[str]:
    return make_plan(config, job).lines


def make_plan(config: TrainConfig, job: PlanConfig) -> Estimate:
    made: Estimate = TASKS[config.task].load("plan")(config, job)
    return made


def plan_clicks(config: TrainConfig, job: PlanConfig) -> Estimate:
    config, ranks = config.pinned(job.ranks), job.ranks
    dataset = open_dataset(config.dataset, config.reader, config.run.seed, World.alone())
    source, schema, batch = dataset.splits["train"], dataset.schema, config.step_batch(ranks)
    features = FeatureTables(schema, config.model.row_width, config.tables)
    demand, on_gpu = click_demand(config, dataset, features, ranks), config.device.device != "cpu"
    sizing = size_for(config, demand, on_gpu, _room(config, job, on_gpu))
    notes = _sizing_lines(config, sizing, job)
    config, placement = sizing.config, demand.placement
    rows = int(source.group_rows.sum())
    samples, seen = _samples(config, rows, batch)
    keys = KeysInUse(source, samples, schema, features)
    given = config.dataset
    resized = given.num_embeddings or given.num_embeddings_per_feature
    # A prepared dataset's tables hold just the values of its training rows.
    uses_all = given.location and not resized and seen == rows
    sizes = np.array([table.rows for table in features.tables])
    used = sizes - _never_trained(config, sizes) if uses_all else keys.in_each_table(seen)

    cached = [not table.replicated for table in placement.tables]
    slots = min(config.cache.total_slots(features.rows), int(sizes[cached].sum()))
    need = footprint(config, click_demand(config, dataset, features, ranks, samples), on_gpu, used)
    # `train` asks for room for the whole cache, however little of it will be used.
    allocated = footprint(config, demand, on_gpu).fixed_on_host
    at_start = (need.host - need.store - need.fixed_on_host + allocated).max()
    hit_rate = 1 if slots >= used[cached].sum() else keys.hit_rate(slots, batch, seen)
    smallest = keys.smallest_cache(min(batch, samples), placement)
    counting = _PER_COUNTED_KEY * min(KNOWN_KEYS_PER_SLOT * need.counted_slots, sizing.most_counted)
    lines = [
        f"Tables: {features.rows:,} rows, of which training uses about {used.sum():,.0f}",
        f"Cache: {slots:,} rows, expected hit rate {hit_rate:.0%}",
        *notes,
        "Smallest useful cache: "
        + (f"--cache-rows {smallest}" if smallest < features.rows else "--no-cache"),
        f"Load with --sharding {config.tables.sharding}:",
        *load_lines(placement, keys.in_each_table(min(batch, samples)), config.optimizer.kind),
    ]
    return _estimate(lines, config, need, _requests(need, at_start, counting, job), job)


def plan_sessions(config: TrainConfig, job: PlanConfig) -> Estimate:
    """An upper bound: every session counts as long, and every row as used."""
    config, folder = config.pinned(job.ranks), config.dataset.location
    if not isinstance(folder, Path) or task_of(folder) != config.task:
        raise InputError(f"--dataset-dir holds no sessions. {TASKS[config.task].wanted_folder}")
    span, on_gpu = config.sessions.max_session_length, config.device.device != "cpu"
    days = open_days(folder, config.dataset, config.days, span, World.alone())
    shape = shape_of(days, config.model.embedding_dim)
    demand = session_demand(config, shape, engine_tables(shape, config.sessions), job.ranks)
    sizing = size_for(config, demand, on_gpu, _room(config, job, on_gpu))
    need = footprint(sizing.config, demand, on_gpu)
    samples = [stage.splits["train"].rows for stage in days.stages]
    steps = sum(-(-count // config.step_batch(job.ranks)) for count in samples)
    lines = [
        f"Training: {sum(samples):,} sequences of up to {span} events, {steps:,} steps an epoch",
        f"Tables: {demand.rows:,} rows, for {shape.table_sizes[0] - shape.first_item:,} items",
        f"Cache: {min(sizing.config.cache.total_slots(demand.rows), demand.rows):,} rows",
        *_sizing_lines(config, sizing, job),
    ]
    return _estimate(lines, config, need, _requests(need, 0, 0, job), job)


def _sizing_lines(config: TrainConfig, sizing: Sizing, job: PlanConfig) -> list[str]:
    unsized = config.device.device != "cpu" and config.cache.is_auto and job.gpu_memory is None
    advice = "A GPU may hold more. Give --gpu-memory to see what auto would take."
    return [*sizing.lines, *[advice] * unsized]


def _estimate(
    opening: list[str],
    config: TrainConfig,
    need: Footprint,
    sbatch: dict[str, object],
    job: PlanConfig,
) -> Estimate:
    kept = config.checkpoints.kept_while_running + 1 + config.run.keeps_best
    vocabularies = _vocabulary_bytes(config)
    run_disk = kept * float(need.checkpoint.sum()) + vocabularies
    lines = [
        *opening,
        f"The most on one of {job.ranks} ranks, " + ("with a GPU:" if need.on_gpu else "on CPUs:"),
        f"  Device memory: {_shown(need.device.max())}",
        f"  Host memory: {_shown(need.host.max())}",
        f"  Local disk for --store-dir: {_shown(need.disk.max())}",
        f"  Checkpoint: {_shown(need.checkpoint.max())}",
        f"Disk for --out: {_shown(run_disk)} for {kept} checkpoints"
        + " and the vocabularies" * bool(vocabularies),
        "",
        *(f"#SBATCH --{name}={value}" for name, value in sbatch.items()),
    ]
    return Estimate(lines, run_disk, sbatch)


def _never_trained(config: TrainConfig, sizes: Array) -> Array:
    """In each table: the values with one training row, which trains the row for unseen values."""
    given, hidden = config.dataset, np.zeros(len(sizes), np.int64)
    manifest = given.location and read_manifest(folder_at(given.location, given.reader))
    if not manifest or manifest.freq_threshold > 1 or config.init.init_from:
        return hidden
    rate = DEFAULT_UNSEEN_RATE if given.unseen_rate is None else given.unseen_rate
    for table, figures in enumerate(manifest.statistics.get("tables", ())):
        if sizes[table] == manifest.categorical[table].size:  # Or else its values share rows.
            without_id = figures.get("without_id", 0)  # The rarest, which --max-size cut off.
            hidden[table] = rate * max(0, figures.get("seen_once", 0) - without_id)
    return hidden


def _vocabulary_bytes(config: TrainConfig) -> int:
    """A run keeps a copy of them for `export`."""
    if (location := config.dataset.location) is None:
        return 0
    files = (folder_at(location, config.dataset.reader) / VOCABULARY).glob("*.parquet")
    return sum(path.stat().st_size for path in files)


def _room(config: TrainConfig, job: PlanConfig, on_gpu: bool) -> Room:
    """The plan says how much host memory to ask for, so that sets no limit."""
    device = None
    if on_gpu and (total := job.gpu_memory):
        usable = usable_on_device(config, total - CUDA_ON_DEVICE, total, 0, job.ranks)
        device = np.full(job.ranks, usable)
    return Room(device, np.full(job.ranks, math.inf), np.arange(job.ranks) // job.per_node)


def _samples(config: TrainConfig, rows: int, batch: int) -> tuple[int, int]:
    """In an epoch, and the distinct ones in the whole run."""
    reader, run = config.reader, config.run
    batches = math.inf if reader.limit_train_batches is None else reader.limit_train_batches
    most = min(rows, (run.max_steps or math.inf) * batch)
    samples = int(min(most, batches * batch))
    if not samples:
        raise InputError("there are no training rows. Check the dataset and --limit-train-batches.")
    # Shuffled epochs that are cut short each take other samples.
    return samples, int(min(most, samples * run.epoch_limit)) if reader.shuffle_batches else samples


def _requests(
    need: Footprint, at_start: float, counting: float, job: PlanConfig
) -> dict[str, object]:
    memory = _MEMORY_MARGIN * max(need.host.max(), at_start + counting / job.per_node)
    return job.requests(need.on_gpu) | {"mem": f"{math.ceil(job.per_node * memory / 2**30)}G"}


def _shown(size: float) -> str:
    return f"{size / 1e9:,.3f} GB" if size else "none"


def load_lines(placement: Placement, keys_per_step: Array, optimizer: Optimizer) -> list[str]:
    """Takes the distinct keys that a step has of each table."""
    rows, size, keys, served = np.zeros((4, placement.ranks))
    for width in placement.widths:
        layout = RowLayout(placement.held_width(width), optimizer)
        held, asked = placement.held_rows(width), placement.held_rows(width, keys_per_step)
        rows += held
        size += 4.0 * layout.columns * held
        keys += asked
        served += 4.0 * layout.width * asked
    replicated, lines = np.array([table.replicated for table in placement.tables], np.bool_), []
    if copied := sum(table.rows for table in placement.tables if table.replicated):
        lines.append(f"  Every rank: {copied:,} rows in {replicated.sum()} replicated tables")
    for rank in np.sort(np.argsort(-served, kind="stable")[:_MOST_RANKS_SHOWN]):
        lines.append(
            f"  Rank {rank}: {rows[rank]:,.0f} rows ({size[rank] / 1e9:,.3f} GB), "
            f"{keys[rank]:,.0f} keys a step ({served[rank] / 1e6:,.2f} MB)"
        )
        if placement.table_owners is not None:
            own = np.flatnonzero((placement.table_owners == rank) & ~replicated)
            lines[-1] += f", tables {','.join(map(str, own))}" if len(own) else ", no table"
    if placement.ranks > _MOST_RANKS_SHOWN:
        lines.append(f"  and {placement.ranks - _MOST_RANKS_SHOWN:,} ranks that are no busier")
    if served.any():
        lines.append(
            f"  Highest against the mean: {size.max() / size.mean():.2f} x in bytes, "
            f"{served.max() / served.mean():.2f} x in lookups"
        )
    return lines
