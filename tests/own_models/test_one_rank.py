"""What users are told about their classes, and how those meet the other commands."""

import json
import re
import shlex
from typing import Literal

import pytest
import torch

import hpcrec
from hpcrec.cli.main import main
from hpcrec.cli.parser import parse, train_config
from hpcrec.comm.world import World
from hpcrec.errors import InputError
from hpcrec.models.arguments import Constructor, as_pairs
from hpcrec.models.config import ModelConfig
from hpcrec.models.factory import ModelFactory
from hpcrec.runtime.device import Device
from hpcrec.runtime.meter import Meter
from hpcrec.training.replica import Replica
from tests.inference.commands import hpcrec as command
from tests.inference.commands import refusal
from tests.launch import ROOT, summary

DEEPFM = f"{ROOT}/examples/deepfm.py:DeepFM"
QUICK = "--dense-backend mpi --embedding-dim 4 --global-batch-size 64 --max-steps 2"
CLASS = """import torch
import hpcrec

class Net(torch.nn.Module):
    def __init__(self, features, hidden: int = 2):
        super().__init__()
        self.layer = torch.nn.Linear(getattr(features, "dense", 4), hidden)

    def forward(self, inputs):
        return {}
"""
FINE = "self.layer(inputs.dense).sum(1)"


def written(folder, result):
    (folder / "net.py").write_text(CLASS.format(result))
    return f"{folder}/net.py:Net"


def config(flags):
    return train_config(parse(["train", *shlex.split(flags)]))


@pytest.mark.parametrize(
    ("result", "words"),
    [
        ("self.layer(inputs.dense)[:, :1]", "shape [5, 1], of torch.float32. Add .squeeze(1)"),
        (f"{FINE}, 1", "returned a tuple"),
        (f"torch.nn.functional.dropout({FINE})", "even in eval mode"),
        (f"{FINE} - inputs.dense.mean()", "mixes the samples"),
        ("self.layer(inputs.dense).sigmoid().add_(1).sum(1)", "inplace operation"),
        ("(", "SyntaxError"),
    ],
)
def test_a_faulty_class_is_named_before_the_first_step(result, words, prepared, tmp_path, capsys):
    flags = "--dataset-dir", prepared, "--model", written(tmp_path, result), "--out", tmp_path / "r"
    assert words in refusal(capsys, "train", QUICK, *flags)
    assert not (tmp_path / "r/metrics.jsonl").exists()


def test_an_error_shows_the_users_frames_and_none_of_ours(prepared, tmp_path, capsys):
    model = written(tmp_path, "self.layer(inputs.embeddings)")
    said = refusal(capsys, "train", QUICK, "--model", model, "--out", tmp_path / "r")
    files = re.findall(r'File ".*/(.*)", line', said)
    assert files == ["net.py", "linear.py"] and said.count("cannot be multiplied") == 1
    assert "return self.layer(inputs.embeddings)" in said


@pytest.mark.parametrize(
    ("result", "words"),
    [
        ("inputs.tokens.sum(1)", "a state for each token"),
        ("inputs.tokens + inputs.tokens.sum(1, keepdim=True)", "see later ones"),
        ("inputs.tokens @ torch.eye(4)", "Net failed"),  # Scoring is in float64.
    ],
)
def test_a_faulty_encoder_is_named_before_the_first_step(result, words, tmp_path):
    features, cpu = hpcrec.SequenceFeatures(width=4, max_length=3, causal=True), torch.device("cpu")
    model = ModelFactory(ModelConfig(model=written(tmp_path, result))).build(features, cpu)
    with pytest.raises(InputError, match=words):
        Replica(model, 0, World.alone(), Device(cpu, Meter()))


def test_random_numbers_follow_the_seed_the_step_and_the_rank():
    def drawn(seed, step, rank):
        world = World.alone()
        world.rank = rank
        Replica(torch.nn.Module(), seed, world, Device(torch.device("cpu"), Meter())).begin_step(
            step
        )
        return torch.rand(()).item()

    cases = [(0, 1, 0), (1, 1, 0), (0, 2, 0), (0, 1, 1), (1, 0, 0)]
    assert len({drawn(*case) for case in cases * 2}) == len(cases)


def test_changed_code_is_refused_until_it_is_allowed(prepared, tmp_path, capsys):
    run = tmp_path / "run"
    flags = "train", QUICK, "--dataset-dir", prepared, "--out", run
    command(*flags, "--model", model := written(tmp_path, FINE))
    written(tmp_path, f"2 * {FINE}")
    said = refusal(capsys, *flags, "--model", model, "--max-steps 3")
    command(*flags, re.search(r"--model \S+", said)[0], "--max-steps 3")
    assert "hidden=2, and now has hidden=3" in refusal(
        capsys, *flags, "--model", model, "--allow-code-change --model-args hidden=3"
    )
    assert "--model was Net, and is now dlrm. Give" in refusal(capsys, *flags)
    command(*flags, "--model", model, "--max-steps 4 --allow-code-change")
    (tmp_path / "net.py").unlink()
    command(*flags, "--model", model, "--max-steps 5")
    assert (summary(run)["train"]["steps"], summary(run)["restarts"]) == (5, 3)

    command("train --max-steps 1 --dataset-dir", prepared, "--init-from", run, "--out", run / "on")
    assert summary(run / "on")["identity"]["model_code"] == summary(run)["identity"]["model_code"]
    assert "no DLRM" in refusal(capsys, "export", run, "--format torchrec --out", run / "a.pt")


def test_a_module_and_a_class_without_parameters(prepared, tmp_path, monkeypatch):
    source = CLASS.format("inputs.embeddings.sum((1, 2))").replace("self.layer =", "_ =")
    (tmp_path / "bare_package").mkdir()
    (tmp_path / "bare_package/net.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    flags = "--model bare_package.net:Net --out", tmp_path / "run"
    command("train", QUICK, "--dataset-dir", prepared, *flags)
    command("evaluate", tmp_path / "run", "--dense-backend mpi")
    scored = json.loads((tmp_path / "run/evaluation.json").read_text())
    assert scored["test"] == summary(tmp_path / "run")["test"]


class Typed(torch.nn.Module):
    def __init__(
        self,
        features,
        count: int = 1,
        rate: "float" = 0,
        on: bool = True,
        sizes: tuple[int, ...] = (),
        names: list[str] | None = None,
        kind: Literal["a", "b"] = "a",
        bare=0.5,
        act=torch.relu,
    ): ...


def test_arguments_are_typed_by_the_constructor():
    typed = Constructor(Typed, "Typed")
    words = ["count=1_000,rate=2", "on=False sizes=4,2", "names=x", "kind=b", "bare=1"]
    found = typed.keywords(json.loads(json.dumps(typed.values(as_pairs(words)))))
    wanted = {"count": 1000, "rate": 2.0, "on": False, "sizes": (4, 2), "names": ["x"], "kind": "b"}
    assert repr(found) == repr(wanted | {"bare": 1.0})
    for wrong in ("count=1.5", "on=2", "kind=c", "sizes=a", "act=gelu", "cont=1", "count"):
        with pytest.raises(InputError, match="--model-args"):
            typed.values(as_pairs([wrong]))


def test_a_recipe_gives_all_but_its_model_and_flags_add_to_its_arguments(tmp_path):
    assert config(f"--recipe dcnv2 --model {DEEPFM}").model == ModelConfig(128, model=DEEPFM)
    model = written(tmp_path, FINE)
    (tmp_path / "r.toml").write_text('model = "net.py:Net"\nmodel_args = {a = [1, 2], b = 2}')
    own = config(f"--recipe {tmp_path}/r.toml --model-args b=3 --model-args c=4").model
    assert (own.model, own.model_args) == (model, ("a=1,2", "b=3", "c=4"))
    assert config(f"--recipe {tmp_path}/r.toml --model dlrm") == config("")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--negatives 4", "--negatives is for sessions, and .* has click data. Leave it out.$"),
        ("--model xlnet", "--model xlnet is for sessions"),
        (f"--model {DEEPFM} --dropout 0.3", "given as --model-args dropout=0.3"),
        (f"--model {DEEPFM} --interaction dcn", "--interaction is for --model dlrm"),
        (f"--model {DEEPFM} --model-args hiden=3", "no argument hiden. It takes hidden, dropout"),
        (f"--model {DEEPFM}s", "Its classes are: DeepFM"),
        (f"--model {ROOT}/examples/gru4rec.py:Gru4Rec", "which are for sessions"),
        ("--model deepfm.py", "FILE.py:CLASS"),
        ("--model absent.py:Net", "absent.py cannot be read"),
        ("--model absent.net:Net", "no module absent.net"),
    ],
)
def test_a_flag_for_another_task_or_model_is_named(flags, words, prepared, tmp_path, capsys):
    said = refusal(capsys, "train", QUICK, "--dataset-dir", prepared, "--out", tmp_path, flags)
    assert re.search(words, said.strip()), said


def test_the_last_dense_layer_follows_the_embedding_dimension():
    for flags in ("--embedding-dim 10", "--embedding-dim 10 --recipe criteo-kaggle"):
        assert config(flags).model.dense_arch_layer_sizes == (512, 256, 10)


@pytest.mark.parametrize("size", ["", "--cache-ratio 0.01"])
def test_on_small_data_only_a_chosen_cache_is_called_too_small(size, prepared, tmp_path, capsys):
    command("train", QUICK, "--model", DEEPFM, size, "--dataset-dir", prepared, "--out", tmp_path)
    assert summary(tmp_path)["cache"]["borrowed"]
    assert ("too small" in capsys.readouterr().out) == bool(size)


def test_plan_counts_the_weights_of_a_users_model(prepared, capsys):
    def checkpoint_bytes(hidden):
        command(f"plan --ranks 1 --model {DEEPFM} --model-args hidden={hidden} --path", prepared)
        return float(re.search(r"Checkpoint: (\S+)", capsys.readouterr().out)[1]) * 1e9

    # Weights and Adagrad's sums.
    more = 2 * 4 * 4000 * (13 + 26 * 64 + 2)
    assert checkpoint_bytes(4001) - checkpoint_bytes(1) == pytest.approx(more, abs=2e6)


def test_a_sweep_varies_arguments_and_runs_its_own_copy(prepared, tmp_path, capsys, monkeypatch):
    def run_here(trials, out, *_):
        (tmp_path / "net.py").write_text("edited while the jobs were queued")
        return {trial.name: main(["train", *trial.flags(out)]) for trial in trials}

    monkeypatch.setattr("hpcrec.tools.sweep.driver.run_here", run_here)
    flags = "sweep --out", tmp_path / "s", QUICK, "--path", prepared, "--vary hidden 3 4 --model"
    command(*flags, written(tmp_path, FINE))
    assert "model hidden" in capsys.readouterr().out
    assert summary(tmp_path / "s/hidden=4")["identity"]["model_args"] == {"hidden": 4}
    command(*flags, written(tmp_path, FINE))
    assert "2 finished" in capsys.readouterr().out
    assert "was finished with --model" in refusal(capsys, *flags, written(tmp_path, f"-{FINE}"))
