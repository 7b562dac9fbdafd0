"""Each built-in model and the library on a GPU: training, resuming and scoring."""

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

from hpcrec import CachedEmbeddings, Table
from hpcrec.models.registry import MODELS
from tests.checkpoints.scripted import play
from tests.histories import made_up_histories, write_lines
from tests.inference.commands import hpcrec, predicted
from tests.launch import losses, summary
from tests.models import test_every_model as clicks

SESSIONS = """--embedding-dim 8 --model-width 8 --max-session-length 5 --negatives 40 --epochs 2
--global-batch-size 16 --log-every 1 --replicate-below 0 --exclude-seen --save-predictions"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    clicks.write_log(folder / "log.parquet")
    columns = "--label clicked,bought --dense price --categorical user,item --history past=item"
    split = f"--split {clicks.TRAINED},{clicks.HELD_OUT},{clicks.HELD_OUT}"
    hpcrec("prepare table", folder / "log.parquet", "--out", folder / "click", columns, split)
    lines = write_lines(folder / "lines.txt", made_up_histories())
    hpcrec("prepare sequences", lines, "--out", folder / "next-item")
    return folder


@pytest.mark.parametrize("model", MODELS)
def test_a_model_agrees_with_the_cpu_and_repeats_its_bits(folder, device, model, tmp_path):
    task = MODELS[model].task
    flags = clicks.flags_of(model) if task == "click" else f"--model {model} {SESSIONS}"

    def train(name, more, **options):
        place = f"--dataset-dir {folder / task} --out {tmp_path / name}"
        status, output = play(f"train {place} {flags} {more}".split(), options)
        assert status == (75 if options else 0), output
        return tmp_path / name

    on_gpu = f"--device {device.type} --host-threads 4"
    plain, whole = train("cpu", "--device cpu"), train("whole", f"{on_gpu} --no-cache")
    train("resumed", f"{on_gpu} --cache-rows 30", signal=["_step", 0, "SIGUSR1", 3])
    resumed = train("resumed", f"{on_gpu} --cache-rows 45")
    assert summary(resumed)["restarts"] == 1 and summary(resumed)["cache"]["evictions"]
    assert losses(resumed).tolist() == losses(whole).tolist()
    np.testing.assert_equal(clicks.tensors(resumed), clicks.tensors(whole))
    np.testing.assert_allclose(losses(whole), losses(plain), rtol=1e-3)

    hpcrec("export", resumed, "--out", tmp_path / "model")
    rows = folder / ("log.parquet" if task == "click" else "lines.txt")
    ours, expected = (
        predicted(tmp_path, tmp_path / "model", rows, f"--device {where}")
        for where in (device.type, "cpu")
    )
    column = "probability" if task == "click" else "scores"
    np.testing.assert_allclose(ours[column].to_pylist(), expected[column].to_pylist(), atol=1e-4)
    if task == "click":
        saved = pq.read_table(resumed / "test_predictions.parquet")[column]
        np.testing.assert_allclose(ours[column][-clicks.HELD_OUT :], saved, atol=1e-5)


def test_the_library_equals_torchs_embedding(device):
    tables = CachedEmbeddings({"item": Table(500, 16)}, cache_rows=100, device=device)
    plain = torch.nn.Embedding.from_pretrained(
        tables({"item": torch.arange(500)})["item"].detach().clone(), freeze=False
    )
    optimizer = torch.optim.SGD([*tables.parameters(), *plain.parameters()], lr=0.1)
    for ids in torch.randint(500, (20, 40), generator=torch.Generator().manual_seed(0)):
        optimizer.zero_grad()
        ours, expected = tables({"item": ids})["item"], plain(ids.to(device))
        (ours.exp().sum() + expected.exp().sum()).backward()
        optimizer.step()
        torch.testing.assert_close(ours, expected)
