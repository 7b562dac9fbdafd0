"""Builds a rank's share of the embedding tables from the settings. All of it is collective."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from hpcrec.checkpoints.shelf import Checkpoint
from hpcrec.comm.transport import RowTransport
from hpcrec.comm.world import World
from hpcrec.data.dataset import Dataset
from hpcrec.device import Device
from hpcrec.embedding.cache import DeviceRows
from hpcrec.embedding.config import DEFAULT_HOST_MEMORY, CacheConfig, RowLayout
from hpcrec.embedding.engine import EmbeddingEngine
from hpcrec.embedding.eviction import KNOWN_KEYS_PER_SLOT
from hpcrec.embedding.first_values import FirstValues, default_scales
from hpcrec.embedding.kernel_choice import choose_kernels
from hpcrec.embedding.keys import pack_keys
from hpcrec.embedding.stores.file import FileStore
from hpcrec.embedding.stores.host import HostStore
from hpcrec.embedding.stores.store import Store
from hpcrec.training.config import TrainConfig


@contextmanager
def open_tables(
    config: TrainConfig,
    dataset: Dataset,
    start: Checkpoint | None,
    transport: RowTransport,
    world: World,
    device: Device,
    say: Callable[[str], None],
) -> Iterator[tuple[EmbeddingEngine, dict[str, int | str]]]:
    """Also gives the choices that were made, under their names in the summary."""
    cache, sizes = config.cache, dataset.schema.table_sizes
    layout = RowLayout(config.model.embedding_dim, config.optimizer.kind)
    kernels = choose_kernels(config.device.kernels, layout, device.target, world, say)
    first_values = FirstValues(layout, default_scales(sizes), config.run.seed)
    with closing(_open_store(cache, first_values, sum(sizes) // world.size)) as store:
        slots = (cache.total_slots(sum(sizes)) + world.rank) // world.size
        rows = DeviceRows(slots, cache, layout, store, kernels, device, world.meter)
        engine = EmbeddingEngine(rows, kernels, transport, world, device)
        if start is not None:
            engine.restore(start.rows(world))
        if not cache.no_cache and (cache.warmup_ratio or cache.eviction == "dataset"):
            _warm_up(engine, dataset, cache.total_slots(sum(sizes)))
        yield engine, {"kernels": kernels.name}


def _warm_up(engine: EmbeddingEngine, dataset: Dataset, slots: int) -> None:
    tables, ids, counts = dataset.most_frequent(KNOWN_KEYS_PER_SLOT * slots)
    engine.warm_up(pack_keys(tables, ids), counts)


def _open_store(config: CacheConfig, first_values: FirstValues, share: int) -> Store:
    if config.store_dir is None or config.no_cache:
        return HostStore(first_values)
    memory = config.host_memory or DEFAULT_HOST_MEMORY
    return FileStore(first_values, config.store_dir, memory, share)
