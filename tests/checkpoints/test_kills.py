import json
import sys

import numpy as np
import pytest

from tests.launch import SMALL_MODEL, losses, probabilities, run, summary, train_many

FLAGS = (
    f"{SMALL_MODEL} --global-batch-size 100 --epochs 4 --shuffle-batches --cache-rows 2000 "
    "--log-every 3 --save-predictions --dense-backend mpi"
)
# Each moment's latest call, and the ranks that reach it.
MOMENTS = {
    "update": (7, 2),
    "first rows": (3, 2),
    "later rows": (3, 2),
    "tensors": (3, 1),
    "manifest": (3, 1),
    "publishing": (4, 1),
    "removing": (2, 1),
}


@pytest.mark.parametrize("ranks", [None, 2], ids=["13 kills of one rank", "7 kills of two"])
def test_kills_change_nothing(prepared, tmp_path, ranks):
    """One run takes them all, so a fault after any restart reaches its end."""
    random = np.random.default_rng(0)
    kills = []
    for moment in random.permutation([*MOMENTS] * (1 if ranks else 2))[:10].tolist():
        latest, reached_by = MOMENTS[moment]
        rank = random.integers(reached_by) if ranks else 0
        kills.append([moment, int(random.integers(latest)) + 1, int(rank)])
    last = [["restoring", 1, 0], ["scoring", 2, 0], ["summary", 1, 0]]
    killed, flags = tmp_path / "killed", f"{FLAGS} --checkpoint-every 2"
    command = ["train", "--dataset-dir", prepared, "--out", killed, *flags.split()]
    for launch in [[kill] for kill in kills] if ranks else [kills + last]:
        program = [sys.executable, "-m", "tests.checkpoints.ranks_killed", json.dumps(launch)]
        result = run([*program, *command], ranks, check=False)
        assert result.returncode == (128 + 9 if ranks else -9), result.stdout + result.stderr
        assert "damaged" not in result.stdout

    whole = train_many(ranks, prepared, tmp_path, {"whole": FLAGS, "killed": flags})["whole"]
    assert probabilities(killed).tobytes() == probabilities(whole).tobytes()
    assert np.array_equal(losses(killed), losses(whole))
    assert summary(killed)["val_by_epoch"] == summary(whole)["val_by_epoch"]
    assert summary(killed)["restarts"] > 2
    assert len(list((killed / "checkpoints").iterdir())) == 2
