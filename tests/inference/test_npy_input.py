import numpy as np
import pandas as pd
import pytest

from hpcrec.inference.predict import npy
from tests.inference.commands import predicted, refusal
from tests.launch import probabilities, summary


@pytest.fixture
def days(runs, tmp_path):
    """The test rows in two days. Ids wrap around their tables, and the last day has no labels."""
    rows, folder = pd.read_parquet(runs / "encoded_data/test"), tmp_path / "days"
    sizes = np.array(summary(runs / "encoded")["identity"]["table_sizes"])
    ids = rows.filter(like="cat_").to_numpy() + sizes * (np.arange(len(rows)) % 3 - 1)[:, None]
    arrays = {
        "dense": rows.filter(like="int_").to_numpy(),
        "sparse": ids,
        "labels": rows[["label"]],
    }
    folder.mkdir()
    for kind, values in arrays.items():
        for day, part in zip((9, 10), np.split(np.array(values), [30]), strict=True):
            np.save(folder / f"day_{day}_{kind}.npy", part)
    (folder / "day_10_labels.npy").unlink()
    (folder / "notes.txt").write_text("not a log")
    return folder


def test_they_score_as_in_training(days, runs, model_of, tmp_path, monkeypatch):
    monkeypatch.setattr(npy, "TABLE_ROWS", 16)
    model, saved = model_of("encoded"), probabilities(runs / "encoded")
    for given, expected in [
        ([days], saved),
        ([days / "day_10_sparse.npy"], saved[30:]),
        (sorted(days.glob("*.npy")), np.roll(saved, -30)),
    ]:
        np.testing.assert_allclose(
            predicted(tmp_path, model, *given)["probability"], expected, atol=1e-6
        )
    kept = predicted(tmp_path, model, days / "day_9_dense.npy", "--keep label")["label"]
    assert kept.to_pylist() == np.load(days / "day_9_labels.npy")[:, 0].tolist()


def test_refusals(days, runs, model_of, tmp_path, capsys):
    def said(name, *given):
        return refusal(capsys, "predict", model_of(name), *given, "--out", tmp_path / "out.csv")

    assert "takes other rows" in said("own", days)
    assert "takes other rows" in said("sampled", days)
    assert "columns, and the model takes (1, 3)" in said("own", days, "--encoded")
    assert "notes.txt is not named like" in said("encoded", *days.iterdir())
    assert "day_10_dense.npy has no columns named label" in said("encoded", days, "--keep label")
    dense = np.load(days / "day_10_dense.npy").astype(float)
    dense[4, 1] = np.nan
    np.save(days / "day_10_dense.npy", dense)
    assert "day_10_dense.npy, row 5: int_1 is 'nan'" in said("encoded", days)
    np.save(days / "day_10_dense.npy", dense[1:])
    assert "made together" in said("encoded", days)
    (days / "day_10_sparse.npy").unlink()
    assert "day_10_sparse.npy is missing" in said("encoded", days)
