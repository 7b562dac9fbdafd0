"""What two launches must share to be one run."""

from pathlib import Path
from typing import Any

from hpcrec.embedding.config import ADAMS, TableConfig
from hpcrec.errors import InputError
from hpcrec.models.code import FOLDER
from hpcrec.models.registry import ARGUMENTS, CODE, NAME, default_model
from hpcrec.models.sessions.config import SessionConfig
from hpcrec.options import defaults_of, flag
from hpcrec.tasks.registry import DEFAULT_TASK
from hpcrec.training.config import TrainConfig
from hpcrec.training.optim.config import OptimizerConfig
from hpcrec.training.optim.schedule import ScheduleConfig

RunFingerprint = dict[str, Any]  # In JSON's types, so that it compares equal to a stored one.

# What scoring needs to be the same, beside the model. Training needs all of it.
_FOR_SCORING = ("task", "optimizer", "dense_optimizer", "seed", "table_sizes", "encoding")
_DATA = {
    "table_sizes": "the table sizes",
    "encoding": "the dataset's vocabularies or numeric scaling, or --multi-hot-sizes",
    "task": "the task",
    "labels": "the list of labels",
    "histories": "the length and table of each history",
    CODE: "the model's code",
    "logit_offset": "the logarithm of --undersampling-rate",
    "first_item": "the lowest id of an item",
    "training_rows": "the number of training rows",
    "training_files": "the content of the training files, or --undersampling-rate",
}
_DIGESTS = ("encoding", "training_files", CODE)
_ONLY_IF_UNUSUAL = {
    **dict.fromkeys(("labels", "histories", "label_weights", "watch")),
    "unseen_rate": 0.0,
}


def of_training(config: TrainConfig, ranks: int) -> RunFingerprint:
    run, reader = config.run, config.reader
    validation = {"eval_every": run.eval_every, "limit_val_batches": reader.limit_val_batches}
    # These move all rows of a replicated table in each step, and else only those in use.
    moves_all = config.optimizer.kind in ADAMS or config.optimizer.embedding_l2
    length = {"epochs": config.pinned(ranks).run.epochs, "max_steps": run.max_steps}
    return {
        **config.optimizer.identity(),
        **config.schedule.identity(),
        **(length if config.schedule.lr_decay_to_end else {}),
        "early_stopping": run.keeps_best,
        **(validation if config.is_steered else {}),  # They decide the best step and plateaus.
        **({"replicate_below": config.tables.replicate_below} if moves_all else {}),
        "seed": run.seed,
        "global_batch_size": reader.global_batch(ranks),
        "shuffle_batches": reader.shuffle_batches,
        "limit_train_batches": reader.limit_train_batches,
    }


def for_scoring(identity: RunFingerprint) -> RunFingerprint:
    return {name: identity[name] for name in _FOR_SCORING}


def _implied(stored: RunFingerprint) -> RunFingerprint:
    """What a run had that is older than these settings."""
    return {
        "task": DEFAULT_TASK,
        "interaction": "dot",
        **_ONLY_IF_UNUSUAL,
        "dropout": 0.0,
        "batch_norm": False,
        **TableConfig().identity(),
        **OptimizerConfig(stored["optimizer"], stored["learning_rate"]).identity(),
        **ScheduleConfig().identity(),
        "early_stopping": False,
        "exclude_seen": False,
        **defaults_of(SessionConfig),
        "replicate_below": 0,
    }


def refuse_differences(stored: RunFingerprint, own: RunFingerprint, run: Path, advice: str) -> None:
    stored = _implied(stored) | stored
    own = _ONLY_IF_UNUSUAL | own if "training_rows" in own else own  # Or it is only a part.
    stored, own = ({NAME: default_model(stored["task"])} | one for one in (stored, own))
    names = [name for name, value in own.items() if name in stored and stored[name] != value]
    # Another task or model differs in much else, too.
    names = next(([name] for name in ("task", NAME) if name in names), names)
    if names == [CODE]:
        copy = next((run / FOLDER / stored[CODE]).glob("*.py"), None)
        earlier = f"--model {copy}:{stored[NAME]}" if copy else "the earlier module"
        raise InputError(
            f"the code of {own[NAME]} has changed since {run} began. Give --allow-code-change to "
            f"go on with the new code, {earlier} for the old, or --overwrite to start again."
        )
    if differences := [_describe(name, stored[name], own[name]) for name in names]:
        raise InputError(f"{run} holds another run. {'. '.join(differences)}. {advice}")


def _describe(name: str, stored: Any, own: Any) -> str:
    if name in _DIGESTS:
        return f"It differs in {_DATA[name]}"
    if name == ARGUMENTS:
        changed = [key for key in stored | own if stored.get(key, ...) != own.get(key, ...)]
        before, now = (" ".join(f"{k}={v[k]}" for k in changed if k in v) for v in (stored, own))
        return f"--model-args had {before or 'less'}, and now has {now or 'less'}"
    if name == "early_stopping":
        return f"It began {'with' if stored else 'without'} --early-stopping-patience"
    if name == "table_sizes" and len(stored) == len(own):
        table = next(i for i, size in enumerate(stored) if size != own[i])
        return f"Table {table} had {stored[table]:,} rows, and now has {own[table]:,}"
    before, now = (",".join(map(str, v)) if isinstance(v, list) else v for v in (stored, own))
    before, now = ("the default" if shown is None else shown for shown in (before, now))
    subject = _DATA[name].capitalize() if name in _DATA else flag(name)
    return f"{subject} was {before}, and is now {now}"
