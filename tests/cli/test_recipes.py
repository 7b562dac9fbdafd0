import re
import tomllib

import numpy as np
import pytest

from hpcrec.cli.main import main
from hpcrec.cli.parser import parse
from hpcrec.cli.settings import train_config
from hpcrec.errors import InputError
from hpcrec.recipes import description, shipped_recipes
from tests.launch import ROOT, losses, summary, train_many

FILES = {name: tomllib.loads(path.read_text()) for name, path in shipped_recipes().items()}
FOR_CLICKS = [name for name, settings in FILES.items() if "objective" not in settings]


def config(*flags):
    return train_config(parse(["train", *map(str, flags)])).pinned(ranks=1)


@pytest.fixture(scope="module")
def runs(prepared, tmp_path_factory):
    short = "--limit-train-batches 4 --limit-val-batches 1 --limit-test-batches 1 --log-every 1"
    short += " --keep-checkpoints 0 --dense-backend mpi"
    flags = {
        name: f"--recipe {name} --global-batch-size 64 --max-steps 4 {short}" for name in FOR_CLICKS
    }
    flags["cached_embedding"] = (
        "--pin_memory --shuffle_batches --learning_rate 1. --batch_size 64 --use_sparse_embed_grad "
        f"--use_cache --use_freq --buffer_size 0 --use_overlap --cache_sets 900 {short}"
    )
    return train_many(None, prepared, tmp_path_factory.mktemp("recipes"), flags)


@pytest.mark.parametrize("name", FILES)
def test_a_recipe_does_what_its_description_says(name):
    text, used = description(shipped_recipes()[name]), config("--recipe", name)
    facts = {
        r"dimension (\d+)": lambda: used.model.embedding_dim,
        r"\b(SGD|Adagrad)\b": lambda: used.optimizer.kind,
        r"SGD at ([\d.]+)": lambda: used.optimizer.rate,
        r"global batch ([\d,]+\d)": lambda: used.reader.global_batch(ranks=4),
        r"([\d,]+) steps": lambda: used.run.max_steps,
        r"AUROC ([\d.]+)": lambda: used.run.target_auroc,
        r"rank (\d+)": lambda: used.model.dcn_low_rank_dim,
        r"(\w+)-wise": lambda: used.tables.sharding,
        r"width (\d+)": lambda: used.sessions.model_width,
        r"(\w+) softmax": lambda: used.sessions.softmax,
        r"(causal|masked)": lambda: used.sessions.objective,
    }
    claims = [(found[1], fact()) for c, fact in facts.items() if (found := re.search(c, text))]
    assert len(claims) >= 2
    for claimed, fact in claims:
        assert claimed.lower().replace(",", "") == str(fact)


@pytest.mark.parametrize("name", FOR_CLICKS)
def test_each_recipe_trains_with_its_settings(name, runs):
    used = tomllib.loads((runs[name] / "config.toml").read_text())
    shortened = {"global_batch_size", "max_steps", "limit_val_batches", "log_every"}
    assert {key for key, value in FILES[name].items() if used[key] != value} <= shortened
    assert np.isfinite(losses(runs[name])).sum() == summary(runs[name])["train"]["steps"] == 4
    assert summary(runs[name])["test"]["samples"] == 64


def test_cachedembeddings_command_line_trains_the_kaggle_recipe(runs):
    assert losses(runs["cached_embedding"]).tolist() == losses(runs["criteo-kaggle"]).tolist()
    assert summary(runs["cached_embedding"])["cache"]["rows"] == 900


def test_the_help_lists_every_recipe(capsys):
    with pytest.raises(SystemExit):
        main(["train", "--help"])
    listed = capsys.readouterr().out.partition("\nRecipes:\n")[2].splitlines()
    assert [line.split()[0] for line in listed] == list(shipped_recipes())
    assert all(len(line.split()) > 3 and "=" not in line for line in listed)


def test_a_name_is_a_shipped_recipe_unless_a_file_has_it(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "avazu").mkdir()
    (tmp_path / "dcnv2").write_text("seed = 7")
    assert config("--recipe", "avazu").optimizer.rate == 0.05
    assert config("--recipe", "dcnv2") == config("--seed", 7)
    assert main(["train", "--recipe", "criteo_kagle"]) == 2
    assert "Did you mean criteo-kaggle?" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("validation_auroc = 0.5\ntarget-auroc = 0.6", "are the same setting"),
        ("use_cache = true", "Give --use-cache on the command line"),
        ("out = 'run'", "Give --out on the command line"),
    ],
)
def test_keys_that_would_mislead_are_refused(text, words, tmp_path):
    (tmp_path / "r.toml").write_text(text)
    with pytest.raises(InputError, match=words):
        config("--recipe", tmp_path / "r.toml")


def test_copies_of_the_first_templates_keep_their_settings():
    recipe = ("--recipe", ROOT / "slurm/criteo.toml")
    assert config(*recipe) == config("--recipe", "criteo_terabyte")
    assert config(*recipe).reader.shuffle_batches
    assert config(*recipe, "--optimizer", "adagrad").optimizer.rate == 0.005
