import sys

import numpy as np

from tests.launch import SMALL_MODEL, losses, probabilities, run, summary, train_many

FLAGS = (
    f"{SMALL_MODEL} --global-batch-size 100 --epochs 2 --shuffle-batches --cache-rows 2000 "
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


def test_kills_change_nothing(prepared, tmp_path):
    """One run takes them all, so a fault after any restart reaches its end."""
    random = np.random.default_rng(0)
    kills = []
    for moment in random.permutation([*MOMENTS]).tolist():
        latest, reached_by = MOMENTS[moment]
        rank = random.integers(reached_by)
        kills.append([moment, random.integers(latest) + 1, rank])
    kills += [["restoring", 1, 0], ["scoring", 2, 1], ["summary", 1, 0]]
    killed, flags = tmp_path / "killed", f"{FLAGS} --checkpoint-every 2"
    command = ["train", "--dataset-dir", prepared, "--out", killed, *flags.split()]
    for kill in kills:
        program = [sys.executable, "-m", "tests.checkpoints.ranks_killed", *kill]
        result = run([*program, *command], ranks=2, check=False)
        assert result.returncode == 128 + 9, result.stdout + result.stderr
        assert "damaged" not in result.stdout

    whole = train_many(2, prepared, tmp_path, {"whole": FLAGS, "killed": flags})["whole"]
    assert probabilities(killed).tobytes() == probabilities(whole).tobytes()
    assert np.array_equal(losses(killed), losses(whole))
    assert summary(killed)["val_by_epoch"] == summary(whole)["val_by_epoch"]
    assert summary(killed)["restarts"] > 2
    assert len(list((killed / "checkpoints").iterdir())) == 2
