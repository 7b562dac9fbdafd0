"""TorchRec's DLRM under torchrun, with every row and every batch already on the device.

The first argument is `step`, or `lookup` for the lookup and its update alone.
"""

import json
import os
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
from torchrec.models.dlrm import DLRM

from hpcrec.cli.parser import parse, train_config
from hpcrec.schema import CRITEO_CATEGORICAL, CRITEO_DENSE, LABEL
from hpcrec.training.config import TrainConfig
from hpcrec.training.logs.progress import UNTIMED_STEPS
from hpcrec.training.setup.machine import keep_freed_memory, peak_memory_bytes


class LookupAlone(torch.nn.Module):
    def __init__(self, tables: torchrec.EmbeddingBagCollection) -> None:
        super().__init__()
        self.sparse_arch = tables

    def forward(self, _: torch.Tensor, ids: torchrec.KeyedJaggedTensor) -> torch.Tensor:
        return self.sparse_arch(ids).values()


def own_batches(config: TrainConfig, device: torch.device) -> list[Batch]:
    size, steps = config.reader.batch_size, config.reader.limit_train_batches
    table = pq.read_table(config.dataset.dataset_dir / "train")
    one_id_each = torch.ones(size * len(CRITEO_CATEGORICAL), dtype=torch.int32)

    def batch_at(step: int) -> Batch:
        rows = table.slice((step * dist.get_world_size() + dist.get_rank()) * size, size)
        columns = {name: torch.tensor(rows[name].to_numpy()) for name in rows.column_names}
        ids = torch.cat([columns[name].long() for name in CRITEO_CATEGORICAL])
        return Batch(
            dense_features=torch.stack([columns[name].float() for name in CRITEO_DENSE], dim=1),
            sparse_features=torchrec.KeyedJaggedTensor.from_lengths_sync(
                list(CRITEO_CATEGORICAL), ids, one_id_each
            ),
            labels=columns[LABEL].float(),
        ).to(device)

    return list(map(batch_at, range(steps)))


def sharded(config: TrainConfig, lookup_only: bool, device: torch.device) -> torch.nn.Module:
    """Whole tables on each rank, updated by FBGEMM's fused SGD."""
    shape, sizes = config.model, config.dataset.num_embeddings_per_feature
    tables = torchrec.EmbeddingBagCollection(
        [
            torchrec.EmbeddingBagConfig(rows, shape.embedding_dim, name, feature_names=[name])
            for name, rows in zip(CRITEO_CATEGORICAL, sizes, strict=True)
        ],
        device=torch.device("meta"),
    )
    layers = list(shape.dense_arch_layer_sizes), list(shape.over_arch_layer_sizes)
    model = (
        LookupAlone(tables)
        if lookup_only
        else DLRM(tables, len(CRITEO_DENSE), *layers, dense_device=device)
    )
    fused = {"optimizer": EmbOptimType.EXACT_SGD, "learning_rate": config.optimizer.rate}
    sharders = [EmbeddingBagCollectionSharder(fused_params=fused)]
    whole = planner.ParameterConstraints(sharding_types=["table_wise"], compute_kernels=["fused"])
    on_gpu = device.type == "cuda"
    capacity = torch.cuda.get_device_properties(device).total_memory if on_gpu else None
    plan = planner.EmbeddingShardingPlanner(
        planner.Topology(dist.get_world_size(), device.type, hbm_cap=capacity),
        config.reader.batch_size,
        constraints=dict.fromkeys(CRITEO_CATEGORICAL, whole),
    ).collective_plan(model, sharders)
    return DistributedModelParallel(model, device=device, plan=plan, sharders=sharders)


def main(config: TrainConfig, lookup_only: bool, out: Path) -> None:
    keep_freed_memory()  # hpcrec does, and it speeds TorchRec up too.
    on_gpu = config.device.device == "cuda"
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpu else "cpu")
    runtime = torch.get_device_module(device)
    runtime.set_device(device)
    dist.init_process_group("nccl" if on_gpu else "gloo")
    started = time.perf_counter()
    batches = own_batches(config, device)
    reading_seconds = time.perf_counter() - started
    model, size = sharded(config, lookup_only, device), config.reader.batch_size
    dense = [weights for name, weights in model.named_parameters() if "sparse_arch" not in name]
    optimizer = None if lookup_only else torch.optim.SGD(dense, config.optimizer.rate)
    width = len(CRITEO_CATEGORICAL) * config.model.embedding_dim
    upstream = torch.randn(size, width, device=device) * 1e-4 if lookup_only else None

    def seconds_for(steps: list[Batch]) -> float:
        start = time.perf_counter()
        for batch in steps:
            output = model(batch.dense_features, batch.sparse_features)
            if optimizer is None:
                output.backward(upstream)
                continue
            loss = torch.nn.functional.binary_cross_entropy_with_logits
            loss(output.squeeze(1), batch.labels).backward()
            optimizer.step()
            optimizer.zero_grad()
        runtime.synchronize()
        dist.barrier()
        return time.perf_counter() - start

    seconds_for(batches[:1])
    print(f"step 1/{len(batches)}", flush=True)
    seconds_for(batches[1:UNTIMED_STEPS])
    timed = batches[UNTIMED_STEPS:]
    speed = len(timed) * size * dist.get_world_size() / seconds_for(timed)
    peaks = peak_memory_bytes(), torch.cuda.max_memory_allocated() if on_gpu else 0
    memory = torch.tensor(peaks, device=device)
    dist.all_reduce(memory)
    if dist.get_rank() == 0:
        figures = {
            "train": {"samples_per_second": speed},
            "peak_memory_bytes": memory[0].item(),
            "peak_device_memory_bytes": memory[1].item(),
            "reading_seconds": reading_seconds,
        }
        (out / "summary.json").write_text(json.dumps(figures))
    dist.destroy_process_group()


if __name__ == "__main__":
    values = parse(["train", *sys.argv[2:]])
    main(train_config(values), sys.argv[1] == "lookup", values["out"])
