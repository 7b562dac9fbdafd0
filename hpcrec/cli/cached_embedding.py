"""CachedEmbedding's command lines, in hpcrec's settings.

The flags that both have need no entry: --dataset_dir, --warmup_ratio, --profile_dir and the like.
"""

import argparse
from functools import partial
from typing import Any, NamedTuple

from hpcrec.cli.command import Values
from hpcrec.cli.flags import Parser, as_text, convert
from hpcrec.errors import InputError
from hpcrec.options import flag


class Spelling(NamedTuple):
    kind: Any
    help: str
    setting: str | None = None  # Ours.
    value: Any = None  # What a switch sets it to. Without a setting, its meaning in words.


SPELLINGS = {
    "use_cache": Spelling(bool, "without it, a size or --use-cpu: --no-cache", value="a cache"),
    "use_cpu": Spelling(bool, "as --use-cache", value="a cache"),
    "cache_sets": Spelling(int, "--cache-rows", "cache_rows"),
    "cache_lines": Spelling(int, "multiplies --cache-sets"),
    "use_freq": Spelling(bool, "without it: --warmup-ratio 0", value="--warmup-ratio applies"),
    "use_lfu": Spelling(bool, "--eviction lfu; without it: --eviction dataset", "eviction", "lfu"),
    "use_tablewise": Spelling(bool, "--sharding table", "sharding", "table"),
    "prefetch_num": Spelling(int, "--lookahead", "lookahead"),
    "limit_train_samples": Spelling(int, "--limit-train-batches", "limit_train_batches"),
    "inspect_time": Spelling(bool, "--max-steps 200", "max_steps", 200),
    "use_distributed_dataloader": Spelling(bool, "--batch-size counts for each rank"),
    "use_overlap": Spelling(bool, "always so"),
    "use_sparse_embed_grad": Spelling(bool, "always so"),
    "use_cache_mgr_async_copy": Spelling(bool, "always so"),
    "eval_acc": Spelling(bool, "always so"),
    "fused_op": Spelling(str, "no effect"),
}
# Its scripts rely on these.
_ITS_DEFAULTS = {
    "embedding_dim": 128,
    "dense_arch_layer_sizes": (512, 256, 128),
    "over_arch_layer_sizes": (1024, 1024, 512, 256, 1),
    "eviction": "dataset",
}
_ASK_FOR_A_CACHE = {"use_cache", "use_cpu", "cache_sets", "cache_ratio", "cache_rows"}


class Translation(NamedTuple):
    defaults: Values  # What its flags imply by their absence. A recipe overrides these.
    values: Values
    lines: list[str]


def add_spellings(parser: Parser) -> None:
    group = parser.add_argument_group(
        "CachedEmbedding's flags (with any of them, --batch-size is the global batch)"
    )
    for name, spelling in SPELLINGS.items():
        how: dict[str, Any] = {"action": "store_true"}
        if spelling.kind is not bool:
            how = {
                "type": partial(convert, spelling.kind),
                "metavar": "N" if spelling.kind is int else "TEXT",
            }
        text = spelling.help if parser.shows_all else argparse.SUPPRESS
        group.add_argument(flag(name), help=text, default=argparse.SUPPRESS, **how)


def translate(given: Values, recipe: Values) -> Translation:
    """Changes nothing unless one of its own flags is among those given."""
    if not given.keys() & SPELLINGS.keys():
        return Translation({}, given, [])
    values = {name: value for name, value in given.items() if name not in SPELLINGS}
    pairs: list[tuple[str, str]] = []

    def put(theirs: str, setting: str, value: Any) -> None:
        if values.setdefault(setting, value) != value:
            raise InputError(
                f"{_their_flag(theirs, given[theirs])} means {_our_flag(setting, value)}, but "
                f"{_our_flag(setting, values[setting])} is given too. Give only one."
            )
        pairs.append((_their_flag(theirs, given[theirs]), _our_flag(setting, value)))

    if "use_cache" in given and given.get("no_cache"):
        raise InputError("--use_cache and --no-cache exclude each other. Give only one.")
    if "batch_size" in given:
        ours = "batch_size" if "use_distributed_dataloader" in given else "global_batch_size"
        put("batch_size", ours, values.pop("batch_size"))
    if given.get("buffer_size") == 1:  # There it turns the buffer off.
        del values["buffer_size"]
        put("buffer_size", "buffer_size", 0)
    for name, spelling in SPELLINGS.items():
        if name in given and spelling.setting:
            scale = given.get("cache_lines", 1) if name == "cache_sets" else 1
            value = spelling.value if spelling.kind is bool else given[name] * scale
            put(name, spelling.setting, value)

    defaults: Values = dict(_ITS_DEFAULTS)
    if "use_freq" not in given:
        defaults["warmup_ratio"] = 0
    if not _ASK_FOR_A_CACHE & (given.keys() | recipe.keys()):
        defaults["no_cache"] = True
    defaults = {k: v for k, v in defaults.items() if k not in values and k not in recipe}
    pairs += [
        (_their_flag(name, given[name]), spelling.value or spelling.help)
        for name, spelling in SPELLINGS.items()
        if name in given and not spelling.setting
    ]
    if defaults:
        pairs.append(("its defaults", " ".join(_our_flag(*one) for one in defaults.items())))
    lines = [f"  {theirs} -> {ours}" for theirs, ours in pairs]
    return Translation(defaults, values, ["CachedEmbedding's flags are read as:", *lines])


def _their_flag(name: str, value: Any) -> str:
    return f"--{name}" if value is True else f"--{name} {value}"


def _our_flag(name: str, value: Any) -> str:
    return flag(name) if value is True else f"{flag(name)} {as_text(value)}"
