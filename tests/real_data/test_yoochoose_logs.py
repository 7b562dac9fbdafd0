import numpy as np
import pytest

from tests.launch import losses, train_many
from tests.prepare.sessions.reference import check, prepare, read_log
from tests.real_data.samples import criteo_samples

SAMPLES = criteo_samples().parent


@pytest.mark.parametrize("name", ["clicks_83k.dat", "clicks_raw_500.dat"])
def test_real_clicks_equal_pandas(name, tmp_path):
    log = SAMPLES / "yoochoose" / name
    check(prepare(tmp_path, "yoochoose", log, "--memory", "32M"), read_log(log))


def test_the_default_recipe_does_not_drift_with_the_rank_count(tmp_path):
    flags = "--days 180 --max-steps 20 --log-every 1 --limit-val-batches 1 --no-baselines"
    one, three = (
        losses(train_many(ranks, SAMPLES / "yoochoose_by_day", tmp_path, {name: flags})[name])
        for name, ranks in (("one", None), ("three", 3))
    )
    assert len(one) == 20
    np.testing.assert_allclose(three, one, rtol=0, atol=1e-4)
