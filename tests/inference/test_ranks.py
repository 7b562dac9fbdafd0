import gzip
import json
import sys

import numpy as np
import pyarrow.parquet as pq

from hpcrec.inference.predict import inputs
from hpcrec.tasks.next_item import predict_job
from tests import launch
from tests.inference.commands import predicted


def test_three_ranks_give_what_one_does(runs, model_of, raw_log, tmp_path, monkeypatch):
    (packed := tmp_path / "log.gz").write_bytes(gzip.compress(raw_log.read_bytes(), 1))
    clicks = f"{model_of('criteo')} {raw_log} {packed} --keep cat_3"
    sessions = f"{model_of('sampled')} {runs}/clicks.dat --keep timestamp"
    lines = [
        "!blocks 200000",
        f"!hpcrec predict {clicks} --out clicks.parquet",
        "!blocks 20000",
        f"!hpcrec predict {sessions} --out sessions.parquet",
        f"grown --init-from {runs}/own --dataset-dir {runs}/grown_data --global-batch-size 50",
    ]
    script = [sys.executable, "-m", "tests.inference.ranks_commands", json.dumps(lines)]
    said = launch.run(script, 3, cwd=tmp_path).stdout
    assert said.count("from 8,002 rows") == said.count("from 1,500 rows") == 1
    assert not list(tmp_path.glob(".*"))
    one, three = (launch.probabilities(folder / "grown") for folder in (runs, tmp_path))
    np.testing.assert_allclose(three, one, atol=1e-4)

    monkeypatch.setitem(sys.modules, "mpi4py", None)
    monkeypatch.setattr(inputs, "_BLOCK_BYTES", 200_000)
    assert predicted(tmp_path, clicks) == pq.read_table(tmp_path / "clicks.parquet")
    in_memory = predicted(tmp_path, sessions)
    monkeypatch.setattr(predict_job, "_BUCKET_BYTES", 20_000)
    on_disk = predicted(tmp_path, sessions)
    assert on_disk == pq.read_table(tmp_path / "sessions.parquet")
    assert on_disk.drop_columns("scores") == in_memory.drop_columns("scores")
