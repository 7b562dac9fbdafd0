import tomllib

import numpy as np
import pytest

from hpcrec.cli.main import main
from hpcrec.cli.parser import parse
from hpcrec.cli.settings import train_config
from hpcrec.errors import InputError
from hpcrec.recipes import shipped_recipes
from hpcrec.training.recipe import format_recipe
from tests.launch import ROOT, losses, summary, train_many

LAYERS = {
    "embedding_dim": 128,
    "dense_arch_layer_sizes": [512, 256, 128],
    "over_arch_layer_sizes": [1024, 1024, 512, 256, 1],
}
CRITEO = {"optimizer": "sgd", "learning_rate": 1, "global_batch_size": 16384, "cache_ratio": "auto"}
PUBLISHED = {
    "criteo-terabyte": CRITEO,
    "criteo-kaggle": CRITEO,
    "avazu": CRITEO | {"learning_rate": 0.05},
    "hugectr-criteo": {
        "sharding": "table",
        "optimizer": "sgd",
        "global_batch_size": 2720,
        "max_steps": 10000,
        "eval_every": 3200,
        "limit_val_batches": 100,
        "log_every": 1000,
    },
    "dcnv2": {
        "interaction": "dcn",
        "dcn_num_layers": 3,
        "dcn_low_rank_dim": 512,
        "optimizer": "adagrad",
        "target_auroc": 0.80275,
    },
}


def config(*flags):
    return train_config(parse(["train", *map(str, flags)])).pinned(ranks=1)


@pytest.fixture(scope="module")
def runs(prepared, tmp_path_factory):
    short = "--limit-train-batches 4 --limit-val-batches 1 --limit-test-batches 1 --log-every 1"
    short += " --keep-checkpoints 0 --dense-backend mpi"
    flags = {
        name: f"--recipe {name} --global-batch-size 64 --max-steps 4 {short}" for name in PUBLISHED
    }
    flags["cached_embedding"] = (
        "--pin_memory --shuffle_batches --learning_rate 1. --batch_size 64 --use_sparse_embed_grad "
        f"--use_cache --use_freq --buffer_size 0 --use_overlap --cache_sets 900 {short}"
    )
    return train_many(None, prepared, tmp_path_factory.mktemp("recipes"), flags)


@pytest.mark.parametrize("name", PUBLISHED)
def test_each_recipe_has_the_published_settings_and_trains(name, runs):
    settings = tomllib.loads(format_recipe(config("--recipe", name)))
    assert (LAYERS | PUBLISHED[name]).items() <= settings.items()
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
