"""Users' classes on two ranks: killed, resumed, evaluated, exported and used for scoring."""

import json
import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
import pytest

import hpcrec
from hpcrec.checkpoints.manager import CheckpointManager
from hpcrec.comm.world import World
from tests.checkpoints.scripted import run_script
from tests.inference.commands import hpcrec as command
from tests.inference.commands import predicted, refusal
from tests.launch import ROOT, losses, probabilities, run, summary, train_many

GRU = f"{ROOT}/examples/gru4rec.py:Gru4Rec"
SHARED = "--dense-backend mpi --log-every 1 --save-predictions --embedding-dim 4"
# The last of an epoch's 8 steps has one sample, so one rank gets none.
CLICKS = "--global-batch-size 457 --epochs 2 --optimizer adamw --weight-decay 0.5"
CLICKS += " --learning-rate 0.01 --model-args sizes=6,2 temperature=3"
SESSIONS = f"--model {GRU} --model-width 8 --negatives 30 --epochs 2 --global-batch-size 128"


@pytest.fixture(scope="module")
def lab(prepared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    file = shutil.copy(ROOT / "tests/own_models/awkward.py", folder)
    command("synth yoochoose", folder / "log.csv", "--rows 3000")
    command("prepare yoochoose", folder / "log.csv", "--out", folder / "days")

    def train(name, flags, **options):
        own = f"{prepared} --model {file}:Awkward {CLICKS}"
        own = f"{folder / 'days'} {SESSIONS}" if name.startswith("gru") else own
        return f"train --out {folder / name} {SHARED} --dataset-dir {own} {flags}".split(), options

    first = {
        "whole": train("whole", "--no-cache"),
        "gru": train("gru", ""),
        "gru stopped": train("gru_resumed", "", signal=["_step", 0, "SIGUSR1", 2]),
        "killed": train("resumed", "--checkpoint-every 5", environment={"KILL": "1 12"}),
    }
    script = [sys.executable, "-m", "tests.checkpoints.scripted", json.dumps(first), folder / "_"]
    killed = run(script, 2, check=False)
    assert killed.returncode and (folder / "resumed/checkpoints").exists(), killed
    assert not (folder / "resumed/summary.json").exists()

    (folder / "awkward.py").write_text("raise SystemExit('edited while the job was queued')")
    second = {
        "resumed": train("resumed", "--eval-every 3", environment={"SLURM_RESTART_COUNT": "1"}),
        "gru resumed": train("gru_resumed", ""),
        "evaluate": (["evaluate", str(folder / "resumed"), "--dense-backend", "mpi"], {}),
    }
    return SimpleNamespace(folder=folder, said=run_script(2, folder, second))


def tensors(run):
    return CheckpointManager(run, World.alone()).newest_whole(print).tensors()


@pytest.mark.parametrize(("whole", "resumed"), [("whole", "resumed"), ("gru", "gru_resumed")])
def test_it_resumes_bit_for_bit(lab, whole, resumed):
    assert "Resuming after step" in lab.said[resumed.replace("_", " ")][1]
    whole, resumed = lab.folder / whole, lab.folder / resumed
    assert losses(whole).tolist() == losses(resumed).tolist()
    np.testing.assert_equal(tensors(whole), tensors(resumed))
    assert summary(whole)["val"] == summary(resumed)["val"]
    assert summary(whole)["test"] == summary(resumed)["test"]


def test_unused_and_frozen_parameters_stay_and_each_rank_has_its_buffers(lab):
    stored = tensors(lab.folder / "resumed")
    assert (stored["weights.model.unused"] == 1).all()
    assert (stored["weights.model.frozen"] == 0.5).all()
    assert (stored["weights.model.layers.1.weight"] != 1).all()
    assert (stored["buffers.model.mean"] != stored["rank_1.buffers.model.mean"]).any()
    assert "rank_1.buffers.model.mask" not in stored


def test_evaluate_needs_no_flag(lab):
    scored = json.loads((lab.folder / "resumed/evaluation.json").read_text())
    assert scored["test"] == summary(lab.folder / "whole")["test"]


def test_the_export_predicts_the_runs_scores_and_runs_only_the_code_it_is_given(
    lab, raw_log, tmp_path, capsys
):
    moved, model = shutil.copytree(lab.folder / "resumed", tmp_path / "moved"), tmp_path / "model"
    command("export", moved, "--out", model)
    (copy,) = model.glob("code/*/awkward.py")
    source = copy.read_text()
    copy.write_text("raise SystemExit('ran')")
    said = refusal(capsys, "predict", model, raw_log, "--out", tmp_path / "no.csv")
    assert "--model FILE.py:Awkward" in said

    given = f"{ROOT}/tests/own_models/awkward.py:Awkward"
    scores = predicted(tmp_path, model, raw_log, "--model", given)["probability"].to_numpy()
    np.testing.assert_allclose(scores[-401:], probabilities(lab.folder / "whole"), atol=1e-6)
    assert np.ptp(scores[-401:]) > 0.01 and "not the code" not in capsys.readouterr().err

    # The arguments come from the export, and not from the class's defaults.
    (tmp_path / "new.py").write_text(source.replace("float = 1.0", "float = 9.0"))
    again = predicted(tmp_path, model, raw_log, "--model", f"{tmp_path}/new.py:Awkward")
    assert again["probability"].to_pylist() == scores.tolist()
    assert "is not the code that the model was trained with" in capsys.readouterr().err


def test_load_takes_the_class_itself(lab, prepared, tmp_path):
    from tests.own_models.awkward import Awkward

    command("export", lab.folder / "whole", "--quantize int8 --out", tmp_path / "model")
    with pytest.raises(hpcrec.InputError, match="model= in Python"):
        hpcrec.load(tmp_path / "model")
    model = hpcrec.load(tmp_path / "model", model=Awkward)
    scores = model.predict(pq.read_table(prepared / "test"), encoded=True)["probability"]
    np.testing.assert_allclose(scores.to_numpy(), probabilities(lab.folder / "whole"), atol=5e-3)


def test_an_exported_encoder_recommends_what_the_run_did(lab, tmp_path):
    command("export", lab.folder / "gru", "--out", tmp_path / "model")
    sessions = lab.folder / "days" / str(summary(lab.folder / "gru")["val"]["day"])
    table = pq.read_table(sessions / "valid.parquet")
    lists = [name for name in table.column_names if name.endswith("-list")]
    histories = {name: [events[:-1] for events in table[name].to_pylist()] for name in lists}
    found = hpcrec.load(tmp_path / "model", model=GRU).predict(histories, encoded=True)
    saved = pq.read_table(lab.folder / "gru/val_predictions.parquet")
    assert len(saved) and found["items"].to_pylist() == saved["items"].to_pylist()


def test_its_formats_are_newer_than_the_first_release_reads(lab, tmp_path):
    (checkpoint,) = (lab.folder / "whole").glob("checkpoints/*_step_16/checkpoint.json")
    command("export", lab.folder / "whole", "--out", tmp_path / "model")
    assert json.loads(checkpoint.read_text())["version"] > 2
    assert json.loads((tmp_path / "model/model.json").read_text())["version"] > 1


def test_shared_memory_keeps_the_gradients_of_every_backward_pass(prepared, tmp_path):
    own = f"{SHARED} --model {ROOT}/tests/own_models/two_passes.py:TwoPasses --batch-size 64"
    flags = {"shared": own, "mpi": f"{own} --row-transport mpi"}
    shared, mpi = train_many(2, prepared, tmp_path, flags).values()
    assert summary(shared)["row_transport"] == "shared"
    assert losses(shared).tolist() == losses(mpi).tolist()
