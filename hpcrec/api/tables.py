"""One module's tables, partitioned over the ranks. Everything here is collective."""

import dataclasses
import warnings
import weakref
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

import numpy as np
import torch

from hpcrec.api.job import current_job
from hpcrec.api.optimizers import Rule
from hpcrec.api.rows import Rows
from hpcrec.api.table import Table, first_range
from hpcrec.comm.transport import RowTransport
from hpcrec.embedding import table as engine_table
from hpcrec.embedding.builder import open_engine
from hpcrec.embedding.config import CacheConfig
from hpcrec.embedding.engine import EmbeddingEngine
from hpcrec.embedding.group import Pieces
from hpcrec.embedding.kernels.choice import choose_kernels
from hpcrec.embedding.keys import ID_BITS
from hpcrec.errors import InputError, JobError
from hpcrec.options import flag
from hpcrec.runtime.device import Device

# On each rank. The least is room for a few batches, so that lookahead works.
_LEAST_DEFAULT_SLOTS, _MOST_DEFAULT_SLOTS = 1 << 18, 1 << 24


class Tables:
    """A key's table is its place in `specs`."""

    def __init__(self, specs: Mapping[str, Table], cache: CacheConfig, device: torch.device):
        self.specs = dict(specs)
        self.world = current_job().world
        # Every rank draws, so that their generators stay in step.
        self.seed = self.world.allgather(int(torch.randint(1 << 62, (), device="cpu")))[0]
        self.rule = Rule("sgd", {})
        self.steps = 0  # Under this kind of optimizer.
        self._widths = [table.embedding_dim for table in specs.values()]
        if cache.cache_ratio is None and cache.cache_rows is None:
            share = cache.total_slots(sum(table.num_embeddings for table in specs.values()))
            least, most = (n * self.world.size for n in (_LEAST_DEFAULT_SLOTS, _MOST_DEFAULT_SLOTS))
            cache = dataclasses.replace(cache, cache_rows=min(max(share, least), most))
        self._cache = cache
        self.rows = Rows(*self._open(device, iter(())))

    def follow(self, rule: Rule) -> None:
        """Rows get room for an optimizer's state only now, as nothing told of it before."""
        earlier, self.rule = self.rule, rule
        if rule.optimizer != earlier.optimizer:
            self.steps = 0
            self.refill(self.rows.engine.changed_rows(), with_state=False)
        elif rule != earlier:  # OneCycleLR changes Adam's betas in every step.
            self.rows.engine.retune(rule.layout(max(self._widths)))

    def refill(
        self, pieces: Pieces, with_state: bool = True, device: torch.device | None = None
    ) -> None:
        """Starts again from these rows, each from any one rank. A piece has rows of one width."""
        target = device or self.rows.device.target
        self.rows.replace_engine(*self._open(target, self._whole(pieces, with_state)))

    def _whole(self, pieces: Pieces, with_state: bool) -> Pieces:
        for keys, rows in pieces:
            if len(keys):
                layout = self.rule.layout(self._widths[keys[0] >> ID_BITS])
                kept = rows if with_state else rows[:, : layout.width]
                yield keys, np.pad(kept, ((0, 0), (0, layout.columns - kept.shape[1])))

    @torch.inference_mode(False)
    def _open(self, target: torch.device, pieces: Pieces) -> tuple[EmbeddingEngine, Device]:
        if target.type == "cuda" and target.index != torch.cuda.current_device():
            raise InputError(f"call torch.cuda.set_device('{target}') before using tables on it.")
        world, layout = self.world, self.rule.layout(max(self._widths))
        device = Device(target, world.meter)
        kernels = choose_kernels("auto", layout, target, world, warnings.warn)
        transport = RowTransport(None, world, device, direct=False)
        tables = [_for_engine(table) for table in self.specs.values()]
        opening = open_engine(
            tables, layout, self._cache, self.seed, kernels, transport, world, device
        )
        with _naming_arguments(), ExitStack() as stack:
            engine = stack.enter_context(opening)
            engine.restore(pieces)
            weakref.finalize(engine, stack.pop_all().close)
        return engine, device


@contextmanager
def _naming_arguments() -> Iterator[None]:
    """The engine's advice names the command's flags."""
    try:
        yield
    except JobError as error:
        text = str(error).replace(" within --memory-fraction", "")
        for name in ("cache_ratio", "cache_rows", "store_dir"):
            text = text.replace(flag(name), name)
        error.args = (text,)
        raise


def _for_engine(table: Table) -> engine_table.Table:
    low, high = first_range(table)
    return engine_table.Table(
        table.num_embeddings, table.embedding_dim, scale=(high - low) / 2, centre=(high + low) / 2
    )
