"""What two launches must share to be one run."""

from pathlib import Path
from typing import Any

from hpcrec.data.dataset import Dataset
from hpcrec.errors import InputError
from hpcrec.options import flag
from hpcrec.training.config import TrainConfig

Identity = dict[str, Any]

# What scoring needs to be the same. Training needs all of it.
FOR_SCORING = (
    "embedding_dim", "dense_arch_layer_sizes", "over_arch_layer_sizes", "optimizer", "seed",
    "table_sizes", "encoding",
)  # fmt: skip
_DATA = {
    "table_sizes": "the table sizes",
    "encoding": "the dataset's vocabularies or numeric scaling",
    "training_rows": "the number of training rows",
    "training_files": "the content of the training files",
}
_DIGESTS = ("encoding", "training_files")


def identity_of(config: TrainConfig, dataset: Dataset, ranks: int) -> Identity:
    """Collective. In JSON's types, so that it compares equal to a stored one."""
    return {
        "embedding_dim": config.model.embedding_dim,
        "dense_arch_layer_sizes": list(config.model.dense_arch_layer_sizes),
        "over_arch_layer_sizes": list(config.model.over_arch_layer_sizes),
        "optimizer": config.optimizer.kind,
        "learning_rate": config.optimizer.rate,
        "seed": config.run.seed,
        "global_batch_size": config.reader.global_batch(ranks),
        "shuffle_batches": config.reader.shuffle_batches,
        "limit_train_batches": config.reader.limit_train_batches,
        "table_sizes": list(dataset.schema.table_sizes),
        "training_rows": int(dataset.splits["train"].group_rows.sum()),
        **dataset.digests(),
    }


def refuse_differences(stored: Identity, own: Identity, run: Path, advice: str) -> None:
    differences = [
        _describe(name, stored[name], value)
        for name, value in own.items()
        if name in stored and stored[name] != value
    ]
    if differences:
        raise InputError(f"{run} holds another run. {'. '.join(differences)}. {advice}")


def _describe(name: str, stored: Any, own: Any) -> str:
    if name in _DIGESTS:
        return f"It differs in {_DATA[name]}"
    if name == "table_sizes" and len(stored) == len(own):
        table = next(i for i, size in enumerate(stored) if size != own[i])
        return f"Table {table} had {stored[table]:,} rows, and now has {own[table]:,}"
    before, now = (",".join(map(str, v)) if isinstance(v, list) else v for v in (stored, own))
    subject = _DATA[name].capitalize() if name in _DATA else flag(name)
    return f"{subject} was {before}, and is now {now}"
