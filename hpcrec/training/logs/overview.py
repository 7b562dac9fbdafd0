"""What a run says about itself at its start and its end."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args

from hpcrec.comm.world import World
from hpcrec.embedding.engine import EmbeddingEngine
from hpcrec.embedding.table import Table, replicating
from hpcrec.options import flag, values_of
from hpcrec.runtime.device import Device
from hpcrec.runtime.meter import Load, MeterReading, Phase, Traffic
from hpcrec.training.config import SECTIONS, RunConfig, TrainConfig, all_defaults
from hpcrec.training.optim.schedule import ScheduleConfig
from hpcrec.training.setup.machine import peak_memory_bytes
from hpcrec.training.stopping import Ending, Position


def held(config: TrainConfig, tables: Sequence[Table]) -> str:
    cache, table_rows = config.cache, sum(table.rows for table in tables)
    if tables and all(one.replicated for one in replicating(tables, config.tables.replicate_below)):
        return "all replicated"
    if cache.no_cache:
        return "all on the device"
    others = f", the others in {cache.store_dir}" if cache.store_dir else ""
    return f"{cache.total_slots(table_rows):,} cached, {cache.eviction} eviction{others}"


def update_lines(config: TrainConfig, scheduled_steps: int, ranks: int) -> list[str]:
    pieces = config.optimizer.gradient_accumulation_steps
    return [
        f"Optimizer: {_describe_optimizers(config, scheduled_steps)}",
        f"Global batch: {config.reader.global_batch(ranks):,}"
        + (f", {pieces} of them in each step" if pieces > 1 else ""),
    ]


def idle_warnings(config: TrainConfig) -> list[str]:
    """Settings that were changed, for a feature that is off."""
    defaults, pinned = all_defaults(config.model.name), config.pinned(ranks=1)
    values = defaults | {k: v for s in SECTIONS for k, v in values_of(getattr(pinned, s)).items()}
    return [
        f"{flag(name)} has no effect without {switch}."
        for name, switch in idle_settings(values).items()
        if (values[name] or None) != (defaults[name] or None)
    ]


def schedule_warnings(schedule: ScheduleConfig, steps: int) -> list[str]:
    """Such as a full log's schedule on a small one."""
    if 0 < steps < schedule.lr_warmup_steps:
        return [f"the run ends at step {steps:,}, within --lr-warmup-steps."]
    if schedule.decays and not schedule.lr_end_factor and schedule.decay_end(steps) < steps:
        return [
            f"steps {schedule.decay_end(steps):,} to {steps:,} have a learning rate of "
            "zero. Give --lr-end-factor, or --lr-decay-to-end in place of --lr-decay-steps."
        ]
    return []


def _describe_optimizers(config: TrainConfig, steps: int) -> str:
    optimizer, schedule = config.optimizer.pinned(), config.schedule
    parts = [f"{optimizer.kind}, learning rate {optimizer.rate:g}"]
    if optimizer.dense_optimizer or optimizer.dense_learning_rate is not None:
        parts[0] += " for the rows"
        parts.append(f"{optimizer.dense_kind}, {optimizer.dense_rate:g} for the dense layers")
    if schedule.lr_warmup_steps:
        parts.append(f"warm-up until step {schedule.lr_warmup_steps:,}")
    if schedule.decays:
        parts.append(f"decay from step {schedule.decay_start:,} to {schedule.decay_end(steps):,}")
    if schedule.follows_plateaus:
        parts.append(f"times {schedule.lr_plateau_factor:g} at each plateau")
    if optimizer.embedding_l2:
        parts.append(f"L2 penalty of {optimizer.embedding_l2:g} on the rows")
    if optimizer.clip_grad_norm:
        parts.append(f"gradients clipped to norm {optimizer.clip_grad_norm:g}")
    return "; ".join(parts)


def ending_lines(ending: Ending, run: RunConfig, position: Position) -> list[str]:
    lines, step, best = [], position.validated_step, position.best()
    watch = position.watch
    if run.target_auroc is not None:
        verb = "Reached" if ending == "target_auroc" else "Did not reach"
        lines.append(f"{verb} the target AUROC of {run.target_auroc:g} by step {step}.")
    if ending == "early_stopping":
        lines.append(f"Stopping early after step {step}, as the {watch.title} no longer improves.")
    if run.keeps_best and best is not None:
        figure = f"the {watch.title} was {watch.figure(best):.6f}"
        lines.append(f"The best step was {best['step']}, where {figure}.")
    return lines


def cache_figures(engine: EmbeddingEngine, world: World) -> dict[str, Any]:
    """Collective."""
    usages = world.allgather(engine.usage())
    return {
        "rows": sum(usage.slots for usage in usages),
        "peak_rows": sum(usage.peak_rows for usage in usages),
        "evictions": sum(usage.evictions for usage in usages),
        "stored_rows": sum(usage.stored_rows for usage in usages),
        "borrowed": any(usage.peak_needed > usage.slots for usage in usages),
        "rows_needed": world.size * max(usage.peak_needed for usage in usages),
    }


def resource_figures(reading: MeterReading, device: Device, world: World) -> dict[str, Any]:
    """Collective. Where the timed steps' seconds and bytes went, and each rank's share."""
    ranks: list[dict[str, Any]] = world.allgather(
        {
            **{name: reading.load[name] for name in get_args(Load)},
            "peak_memory_bytes": peak_memory_bytes(),
            "peak_device_memory_bytes": device.peak_memory_bytes(),
            "phase_seconds": {name: reading.seconds[name] for name in get_args(Phase)},
        }
    )
    traffic = world.allgather(reading.traffic)

    def total(name: str) -> Any:
        values: list[Any] = [rank[name] for rank in ranks]
        return None if None in values else sum(values)

    return {
        "peak_memory_bytes": total("peak_memory_bytes"),
        "peak_device_memory_bytes": total("peak_device_memory_bytes"),
        "phase_seconds": {
            name: sum(rank["phase_seconds"][name] for rank in ranks) / world.size
            for name in get_args(Phase)
        },
        "bytes_moved": {name: sum(own[name] for own in traffic) for name in get_args(Traffic)},
        "load_by_rank": ranks,
    }


def borrowing_notice(cache: dict[str, Any], table_rows: int) -> str:
    needed = cache["rows_needed"]
    fix = f"--cache-rows {needed} or more" if needed <= table_rows else "--no-cache"
    return (
        f"A cache of {cache['rows']:,} rows is too small for a step, so slots were borrowed. "
        f"The result is the same. To avoid it, ask for {fix}."
    )


def idle_settings(settings: Mapping[str, Any]) -> dict[str, str]:
    """Takes the settings by name. Returns the idle ones, each with the flag that turns it on."""
    get = settings.__getitem__
    decays = get("lr_decay_steps") or get("lr_decay_to_end")
    crosses = get("interaction") == "dcn" or get("model") == "dcnv2"
    # Whether it is on, what turns it on, and how the names of its settings start.
    features: list[tuple[object, str, str | tuple[str, ...]]] = [
        (crosses, "--interaction dcn", "dcn_"),
        (not get("no_attention"), "attention", "attention_"),
        (get("interaction") == "projection", "--interaction projection", "interaction_branch"),
        (get("qr_threshold"), "--qr-threshold", "qr_"),
        (get("mixed_dim_threshold"), "--mixed-dim-threshold", "mixed_dim_"),
        (decays, "--lr-decay-steps or --lr-decay-to-end", ("lr_decay_", "lr_end_")),
        (get("multi_hot_sizes"), "--multi-hot-sizes", "multi_hot_"),
    ]
    return {
        name: switch
        for is_on, switch, start in features
        for name in settings
        if not is_on and name.startswith(start)
    }
