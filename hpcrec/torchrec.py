"""A drop-in for TorchRec's `EmbeddingBagCollection`, whose tables need not fit on the device."""

import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from hpcrec.api.lookahead import Batch
from hpcrec.api.module import CachedModule, Folder
from hpcrec.api.pooling import JaggedBags, collect_bags, pool
from hpcrec.api.table import Table, check_ids, integers_of
from hpcrec.api.weights import check_room, write_weights
from hpcrec.arrays import Array
from hpcrec.errors import InputError

try:
    from torchrec.modules.embedding_configs import DataType, EmbeddingBagConfig, PoolingType
    from torchrec.modules.embedding_modules import (
        EmbeddingBagCollectionInterface,
        get_embedding_names_by_table,
    )
    from torchrec.sparse.jagged_tensor import KeyedJaggedTensor, KeyedTensor
except Exception as error:  # A build for another torch fails in many ways.
    raise ImportError(
        f"hpcrec.torchrec needs TorchRec, which cannot be imported ({error}). Run `make install` "
        "in hpcrec's folder. Or, for torch 2.13: `pip install --no-deps torchrec==1.8.0 && pip "
        "install fbgemm-gpu-cpu==1.8.0 tensordict tqdm pyre-extensions iopath`, with fbgemm-gpu "
        "in place of fbgemm-gpu-cpu for CUDA."
    ) from error

__all__ = ["CachedEmbeddingBagCollection"]


class _Feature(NamedTuple):
    name: str
    number: int  # Its table's.
    table: Table
    mean: bool


class _Jagged(NamedTuple):
    """A copy, since a loader may refill its tensors while the lookahead reads them."""

    names: list[str]
    samples: int
    ids: Array
    offsets: Array

    def equals(self, other: "_Jagged") -> bool:
        return self[:2] == other[:2] and all(map(np.array_equal, self[2:], other[2:]))


class CachedEmbeddingBagCollection(CachedModule, EmbeddingBagCollectionInterface):  # type: ignore[misc]
    """Takes `EmbeddingBagCollection`'s arguments, and the cache's as `hpcrec.CachedEmbeddings`."""

    _WEIGHT_NAME = "embedding_bags.{}.weight"

    def __init__(
        self,
        tables: Sequence[EmbeddingBagConfig],
        is_weighted: bool = False,
        device: torch.device | str | None = None,
        *,
        cache_ratio: float | None = None,
        cache_rows: int | None = None,
        store_dir: Folder | None = None,
    ) -> None:
        configs, specs = list(tables), {}
        for config in configs:
            if not hasattr(config, "pooling"):
                raise InputError(
                    f"tables takes EmbeddingBagConfigs, not {type(config).__name__}s. For rows "
                    "that are not pooled, use hpcrec.CachedEmbeddings."
                )
            if config.name in specs:
                raise InputError(f"two tables are named {config.name!r}. Rename one.")
            specs[config.name] = _table_of(config, is_weighted)
            config.feature_names = config.feature_names or [config.name]  # As TorchRec does.
        super().__init__(specs, device, cache_ratio, cache_rows, store_dir)
        self._configs, self._is_weighted = configs, is_weighted
        self._names = [name for names in get_embedding_names_by_table(configs) for name in names]
        features = [
            _Feature(name, number, specs[config.name], config.pooling == PoolingType.MEAN)
            for number, config in enumerate(configs)
            for name in config.feature_names
        ]
        self._widths = [feature.table.embedding_dim for feature in features]
        self._features = features
        self._foreseen: deque[tuple[_Jagged, JaggedBags]] = deque(
            maxlen=2
        )  # By the lookahead's thread.
        # Rows come padded to the widest table's.
        self._real_columns = np.flatnonzero(np.arange(max(self._widths)) < np.c_[self._widths])
        self._run_init_functions([config for config in configs if not _uniform_range(config)])

    def __getattr__(self, name: str) -> Any:
        if name == "embedding_bags":
            # A copy of the weights would take writes, and lose them without a word.
            raise AttributeError(
                "cached tables have no embedding_bags, since their rows are not in one tensor. "
                'Read state_dict()["embedding_bags.TABLE.weight"], and write with load_state_dict.'
            )
        return super().__getattr__(name)

    def embedding_bag_configs(self) -> list[EmbeddingBagConfig]:
        return self._configs

    def is_weighted(self) -> bool:
        return self._is_weighted

    @property
    def device(self) -> torch.device:
        return self.rows.device

    # torch.compile would trace numpy as torch.
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, features: KeyedJaggedTensor) -> KeyedTensor:
        """Gives [samples, the features' summed dimensions], in the order of the tables."""
        jagged = _jagged_of(features)
        foreseen = (bags for other, bags in self._foreseen.copy() if jagged.equals(other))
        bags = next(foreseen, None) or self._bags_of(jagged)
        weights = _weights_of(features) if self._is_weighted else None
        embedded, rows = self._look_up(bags.keys), self._tables.rows
        means = [feature.mean for feature in self._features]
        values = pool(embedded, bags, means, weights, rows.engine.kernels, rows.device)
        if len(self._real_columns) < values.shape[1]:
            values = values.index_select(1, rows.device.put_index(self._real_columns))
        return KeyedTensor(keys=self._names, values=values, length_per_key=self._widths)

    def lookahead(
        self,
        batches: Iterable[Batch],
        features_of: Callable[[Batch], KeyedJaggedTensor] | None = None,
    ) -> Iterator[Batch]:
        """Yields the batches, and prepares the next ones' rows while the model computes.

        `features_of(batch)` is what this module will be called with: by default the batch's
        `sparse_features`, or the batch itself. It changes no result.
        """
        find = features_of or _sparse_features
        return self._lookahead.over(batches, find, self._foresee)

    def _foresee(self, features: KeyedJaggedTensor) -> Array:
        jagged = _jagged_of(features)
        self._foreseen.append((jagged, bags := self._bags_of(jagged)))
        return bags.keys

    def _bags_of(self, jagged: _Jagged) -> JaggedBags:
        names, samples, ids, offsets = jagged
        steps = np.diff(offsets, prepend=0, append=len(ids))
        if len(offsets) != len(names) * samples + 1 or steps.min() < 0 or steps[0] or steps[-1]:
            raise InputError("the KeyedJaggedTensor's lengths do not fit its keys and values.")
        first_of = {name: place * samples for place, name in enumerate(names)}
        for name, _, table, _ in self._features:
            if (first := first_of.get(name)) is None:
                raise InputError(f"the feature {name!r} is missing. The batch has {names}.")
            check_ids(ids[offsets[first] : offsets[first + samples]], repr(name), table)
        firsts = np.array([first_of[feature.name] for feature in self._features])
        numbers = np.array([feature.number for feature in self._features])
        return collect_bags(ids, offsets, firsts, numbers, samples)

    @torch.no_grad()
    def _run_init_functions(self, configs: list[EmbeddingBagConfig]) -> None:
        if not configs:
            return
        fix = "Use weight_init_min and weight_init_max, which make rows only when they are used."
        check_room([self._tables.specs[config.name] for config in configs], 2, "init_fn", fix)
        weights = {config.name: torch.empty(0) for config in configs}
        with torch.random.fork_rng(devices=[]):  # Rank 0's generator must stay like the others'.
            torch.default_generator.manual_seed(self._tables.seed)
            for config in configs if self._tables.world.is_root else ():
                shape = config.num_embeddings, config.embedding_dim
                weights[config.name] = torch.zeros(shape, device="cpu")
                config.init_fn(weights[config.name])
        write_weights(self._tables, weights)


def _jagged_of(features: KeyedJaggedTensor) -> _Jagged:
    if not isinstance(features, KeyedJaggedTensor):
        raise TypeError(f"features must be a KeyedJaggedTensor, not {type(features).__name__}.")
    if features.variable_stride_per_key() or features.inverse_indices_or_none() is not None:
        raise InputError(
            "features differ in batch size, or have inverse_indices. Give each a bag for every "
            "sample."
        )
    ids, offsets = integers_of(features.values(), "ids"), integers_of(features.offsets(), "offsets")
    return _Jagged(list(features.keys()), features.stride(), ids.copy(), offsets.copy())


def _weights_of(features: KeyedJaggedTensor) -> torch.Tensor:
    weights: torch.Tensor | None = features.weights_or_none()
    if weights is None:
        raise InputError("is_weighted is set, but the KeyedJaggedTensor has no weights.")
    if weights.shape != (count := features.values().numel(),):
        raise InputError(f"{count} ids have weights of shape {list(weights.shape)}. Give one each.")
    return weights


def _sparse_features(batch: object) -> KeyedJaggedTensor:
    features = getattr(batch, "sparse_features", batch)
    if not isinstance(features, KeyedJaggedTensor):
        raise TypeError("say where a batch has its features: lookahead(batches, lambda b: b[1]).")
    return features


def _table_of(config: EmbeddingBagConfig, is_weighted: bool) -> Table:
    if config.data_type != DataType.FP32:
        raise InputError(f"table {config.name!r} is {config.data_type}. Use DataType.FP32.")
    allowed = [PoolingType.SUM] if is_weighted else [PoolingType.SUM, PoolingType.MEAN]
    if config.pooling not in allowed:
        raise InputError(
            f"table {config.name!r} has {config.pooling}. Use SUM, or MEAN without is_weighted."
        )
    return Table(config.num_embeddings, config.embedding_dim, init_range=_uniform_range(config))


def _uniform_range(config: EmbeddingBagConfig) -> tuple[float, float] | None:
    """TorchRec turns weight_init_min and weight_init_max into an init_fn of this form."""
    init = config.init_fn
    if isinstance(init, functools.partial) and init.func is torch.nn.init.uniform_:
        return init.keywords.get("a", 0.0), init.keywords.get("b", 1.0)
    return None
