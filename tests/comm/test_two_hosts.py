import os
from pathlib import Path

import pytest

from tests.launch import HPCREC, SMALL_MODEL, probabilities, run, summary, train_many


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_a_job_over_tcp_equals_one_on_a_single_host(prepared, tmp_path):
    flags, across = f"{SMALL_MODEL} --save-predictions", tmp_path / "across"
    namespaces = ["unshare", "--net", "--uts", "--pid", "--mount-proc", "--fork", "--kill-child"]
    train = [*HPCREC, "train", "--dataset-dir", prepared, "--out", across, *flags.split()]
    train += ["--row-transport", "nccl"]  # Neither host's name resolves.
    output = run(
        [
            "timeout",
            "--signal=KILL",
            200,
            *namespaces,
            Path(__file__).parent / "two_hosts.sh",
            *train,
        ]
    ).stdout
    assert int(output.split()[-1]) > summary(across)["bytes_moved"]["rows"] > 0
    assert (summary(across)["ranks"], summary(across)["dense_backend"]) == (2, "horovod")
    assert summary(across)["row_transport"] == "gloo"
    local = train_many(2, prepared, tmp_path, {"local": flags})["local"]
    assert probabilities(across).tobytes() == probabilities(local).tobytes()
