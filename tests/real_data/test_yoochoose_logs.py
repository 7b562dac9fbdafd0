import os
from pathlib import Path

import pytest

from tests.data.preparing.sessions.reference import check, prepare, read_log


@pytest.mark.parametrize("name", ["clicks_83k.dat", "clicks_raw_500.dat"])
def test_real_clicks_equal_pandas(name, tmp_path):
    log = Path(os.environ["HPCREC_CRITEO_SAMPLES"]).parent / "yoochoose" / name
    check(prepare(tmp_path, "yoochoose", log, "--memory", "32M"), read_log(log))
