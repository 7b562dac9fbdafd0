import shutil

import pytest

from tests.inference.commands import hpcrec, refusal
from tests.inference.test_export import files


def moved(runs, name, data, tmp_path):
    """A copy of the run, whose dataset is now at a place where there is nothing yet."""
    run = shutil.copytree(runs / name, tmp_path / name)
    config = (run / "config.toml").read_text()
    assert f'{runs / data}"' in config
    (run / "config.toml").write_text(config.replace(f'{runs / data}"', f'{tmp_path / "data"}"'))
    return run


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("own", "own_data"),
        ("encoded", "encoded_data"),
        ("sampled", "days"),
        ("bare", "bare_days"),
        ("served_sasrec", "ratings_data"),
    ],
)
def test_the_run_alone_gives_the_same_model(name, data, runs, model_of, tmp_path):
    hpcrec("export", moved(runs, name, data, tmp_path), "--out", tmp_path / "model")
    assert files(tmp_path / "model") == files(model_of(name))


@pytest.mark.parametrize("purged", ["vocabulary/*", "t*/*", "*.json"])
def test_a_dataset_that_is_partly_purged_is_no_obstacle(purged, runs, tmp_path):
    run = moved(runs, "own", "own_data", tmp_path)
    for path in [*shutil.copytree(runs / "own_data", tmp_path / "data").glob(purged)]:
        path.unlink()
    for source, out in ((run, "found"), (runs / "own", "expected")):
        hpcrec("export", source, "--quantize int8 --out", tmp_path / out)
    assert files(tmp_path / "found") == files(tmp_path / "expected")


def test_a_run_that_kept_nothing_still_needs_its_dataset(runs, model_of, tmp_path, capsys):
    shutil.rmtree((run := moved(runs, "own", "own_data", tmp_path)) / "for_export")
    assert "in --dataset-dir" in refusal(capsys, "export", run, "--out", tmp_path / "model")
    hpcrec("export", run, "--dataset-dir", runs / "own_data", "--out", tmp_path / "model")
    assert files(tmp_path / "model") == files(model_of("own"))
