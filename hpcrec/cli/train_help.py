"""Which flags of `train` the short help shows, and the defaults that it states."""

import argparse
import re
from collections.abc import Mapping
from dataclasses import Field
from typing import Any

from hpcrec.cli.flags import as_text, help_with_default
from hpcrec.options import flag

COMMON = {
    "dataset_dir", "global_batch_size", "shuffle_batches", "model", "model_args", "embedding_dim",
    "optimizer", "learning_rate", "cache_ratio", "store_dir", "epochs", "max_steps", "eval_every",
    "early_stopping_patience", "seed", "time_limit", "device", "precision", "days", "init_from",
}  # fmt: skip
# On sessions, the first of each is not what counts: their recipe sets the others.
_SET_THROUGH = {
    "optimizer": ("dense_optimizer", "sparse_optimizer"),
    "learning_rate": ("dense_learning_rate", "sparse_learning_rate"),
    "cache_ratio": ("cache_rows",),
    "lr_decay_steps": ("lr_decay_to_end",),
}


def train_help(
    field: Field[Any], session_defaults: Mapping[str, Any], only_sessions: bool, everything: bool
) -> str:
    if not (everything or field.name in COMMON):
        return argparse.SUPPRESS
    on_sessions = session_defaults.get(field.name, field.default)
    if only_sessions:
        return help_with_default(field, on_sessions)
    instead = [
        f"{flag(name)} {as_text(session_defaults[name])}"
        for name in _SET_THROUGH.get(field.name, ())
        if name in session_defaults
    ]
    text = help_with_default(field, field.default)
    if not instead and (on_sessions == field.default or f"(default: {on_sessions})" in text):
        return text
    note = f"for sessions: {' '.join(instead) or as_text(on_sessions)}"
    merged, count = re.subn(r"(\(default: .*)\)$", rf"\1; {note})", text)
    return merged if count else f"{text} (default {note})"
