"""TorchRec's DLRM under torchrun, with every row and every batch already in memory.

Arguments: WORKLOAD BATCH_SIZE LEARNING_RATE SUMMARY. It writes the keys of hpcrec's summary.json
that the benchmark compares.
"""

import json
import sys
import time
from pathlib import Path

import pyarrow.parquet as pq
import torch
import torch.distributed as dist
import torchrec
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from torchrec.datasets.utils import Batch
from torchrec.distributed import DistributedModelParallel, planner
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.models.dlrm import DLRM, DLRMTrain

from benchmarks.workload import TABLE_SIZES
from hpcrec.models.config import DlrmConfig
from hpcrec.schema import CRITEO_DENSE, LABEL
from hpcrec.training.machine import keep_freed_memory, peak_memory_bytes
from hpcrec.training.progress import UNTIMED_STEPS


def own_batches(workload: Path, size: int) -> list[Batch]:
    table = pq.read_table(workload / "train")
    one_id_each = torch.ones(size * len(TABLE_SIZES), dtype=torch.int32)

    def batch_at(start: int) -> Batch:
        columns = {
            n: torch.tensor(table[n][start : start + size].to_numpy()) for n in table.schema.names
        }
        ids = torch.cat([columns[name] for name in TABLE_SIZES])
        return Batch(
            dense_features=torch.stack([columns[name] for name in CRITEO_DENSE], dim=1),
            sparse_features=torchrec.KeyedJaggedTensor.from_lengths_sync(
                list(TABLE_SIZES), ids, one_id_each
            ),
            labels=columns[LABEL],
        )

    return list(
        map(batch_at, range(dist.get_rank() * size, len(table), dist.get_world_size() * size))
    )


def sharded_dlrm(batch_size: int, learning_rate: float) -> DistributedModelParallel:
    """Whole tables on each rank, updated by FBGEMM's fused SGD."""
    config = DlrmConfig()
    tables = [
        torchrec.EmbeddingBagConfig(rows, config.embedding_dim, name, feature_names=[name])
        for name, rows in TABLE_SIZES.items()
    ]
    model = DLRMTrain(
        DLRM(
            torchrec.EmbeddingBagCollection(tables, device=torch.device("meta")),
            len(CRITEO_DENSE),
            list(config.dense_arch_layer_sizes),
            list(config.over_arch_layer_sizes),
        )
    )
    fused = {"optimizer": EmbOptimType.EXACT_SGD, "learning_rate": learning_rate}
    sharders = [EmbeddingBagCollectionSharder(fused_params=fused)]
    whole = planner.ParameterConstraints(sharding_types=["table_wise"], compute_kernels=["fused"])
    plan = planner.EmbeddingShardingPlanner(
        planner.Topology(dist.get_world_size(), "cpu"),
        batch_size,
        constraints=dict.fromkeys(TABLE_SIZES, whole),
    ).collective_plan(model, sharders)
    return DistributedModelParallel(model, device=torch.device("cpu"), plan=plan, sharders=sharders)


def main(workload: Path, batch_size: int, learning_rate: float, summary: Path) -> None:
    keep_freed_memory()  # hpcrec does, and it speeds TorchRec up too.
    dist.init_process_group("gloo")
    batches, model = own_batches(workload, batch_size), sharded_dlrm(batch_size, learning_rate)
    dense = [weights for name, weights in model.named_parameters() if "sparse_arch" not in name]
    optimizer = torch.optim.SGD(dense, learning_rate)

    def seconds_for(steps: list[Batch]) -> float:
        start = time.perf_counter()
        for batch in steps:
            optimizer.zero_grad()
            model(batch)[0].backward()
            optimizer.step()
        dist.barrier()
        return time.perf_counter() - start

    seconds_for(batches[:UNTIMED_STEPS])
    timed = batches[UNTIMED_STEPS:]
    speed = len(timed) * batch_size * dist.get_world_size() / seconds_for(timed)
    memory = torch.tensor(peak_memory_bytes())
    dist.reduce(memory, 0)
    if dist.get_rank() == 0:
        figures = {"train": {"samples_per_second": speed}, "peak_memory_bytes": memory.item()}
        summary.write_text(json.dumps(figures))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]), Path(sys.argv[4]))
