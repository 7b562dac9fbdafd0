"""Times `predict`, or its model's forward pass alone on vectors that are already in memory."""

import json
import re
import sys
import threading
import time
from pathlib import Path

import pyarrow.parquet as pq
import torch

import hpcrec.inference.predict.driver  # noqa: F401
from hpcrec.cli.main import main
from hpcrec.inference.model import open_scorer
from hpcrec.models.inputs import Inputs
from hpcrec.training.setup.machine import keep_freed_memory

_BATCHES, _FORWARD_ROWS = (512, 1024, 2048, 4096), 1 << 16


def _predict(model: str, log: str, device: str) -> dict[str, float]:
    out, peak = Path(log).with_suffix(".parquet"), 0

    def watch() -> None:
        nonlocal peak
        while True:
            status = Path("/proc/self/status").read_text()
            peak = max(peak, int(re.findall(r"RssAnon:\s*(\d+)", status)[0]))
            time.sleep(0.05)

    threading.Thread(target=watch, daemon=True).start()
    started = time.perf_counter()
    if status := main(["predict", model, log, f"--out={out}", "--overwrite", f"--device={device}"]):
        sys.exit(status)
    seconds = time.perf_counter() - started
    return {"rate": pq.read_metadata(out).num_rows / seconds, "mib": peak / 1024}


def _forward(model: str, log: str, device: str) -> dict[str, float]:
    """At the batch size that suits it best, on all of torch's threads."""
    keep_freed_memory()
    scorer = open_scorer(Path(model), torch.device(device), None, print).scorer
    schema, rates = scorer.schema, []
    for batch in _BATCHES:
        shape = batch, len(schema.categorical), scorer.features.dimension
        dense = torch.randn(batch, len(schema.dense), device=device)
        inputs = Inputs(dense=dense, embeddings=torch.randn(shape, device=device))
        scorer.model(inputs).cpu()
        started = time.perf_counter()
        for _ in range(_FORWARD_ROWS // batch):
            scorer.model(inputs).cpu()
        rates.append(_FORWARD_ROWS / (time.perf_counter() - started))
    return {"rate": max(rates)}


if __name__ == "__main__":
    print(json.dumps({"predict": _predict, "forward": _forward}[sys.argv[1]](*sys.argv[2:])))
