import re
import sys
import tomllib
from pathlib import Path

import pytest

from hpcrec.cli.commands import COMMANDS
from hpcrec.cli.flags import Parser, as_text, convert
from hpcrec.cli.main import main
from hpcrec.cli.parser import parse, train_config
from hpcrec.errors import InputError
from hpcrec.options import flag
from hpcrec.training.state.config_file import format_recipe
from tests.launch import run


def config(flags):
    return train_config(parse(["train", *flags.split()]))


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_imports_nothing_heavy(command):
    result = run([sys.executable, "-X", "importtime", "-m", "hpcrec", *command.split(), "--help"])
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "hpcrec.cli.parser" in imported
    assert not imported & {"torch", "mpi4py", "horovod", "numba", "numpy", "pyarrow"}
    assert result.stdout.startswith(f"usage: hpcrec {command}")


def shown_help(which, capsys):
    """The text of each flag."""
    with pytest.raises(SystemExit):
        main(["train", which])
    entries = re.findall(r"^  (--[\w-]+)(.*(?:\n {3,}.*)*)", capsys.readouterr().out, re.M)
    return {name: " ".join(text.split()) for name, text in entries}


def test_help_is_short_and_help_all_is_complete(capsys):
    short, full = shown_help("--help", capsys), shown_help("--help-all", capsys)
    COMMANDS["train"].add_arguments(parser := Parser(add_help=False))
    assert full.keys() == parser.flags
    assert short.items() < full.items() and len(short) < 30
    assert {"--dataset-dir", "--help-all"} <= short.keys()
    assert not {"--path", "--use-cache", "--adagrad"} & short.keys()


def test_help_states_the_defaults_that_a_run_takes(capsys, tmp_path):
    (tmp_path / "1").mkdir()
    (tmp_path / "1/train.parquet").touch()
    texts, compared = shown_help("--help-all", capsys), 0
    clicks, sessions = (tomllib.loads(format_recipe(config(f))) for f in ("", f"--path {tmp_path}"))
    for name, value in sessions.items():
        stated = re.search(r"(?:default|for sessions): ([^ ;]+)\)$", texts.get(flag(name), ""))
        if stated:
            assert stated[1] == as_text(value), name
            compared += 1
        elif name != "dataset_dir":
            assert value == clicks.get(name, False), name
    assert compared > 40 and "(default: 64; for sessions: 128)" in texts["--embedding-dim"]


def test_no_import_starts_mpi():
    """It would start before the job has set its variables."""
    script = "import sys, hpcrec.training.run; sys.exit('mpi4py.MPI' in sys.modules)"
    assert run([sys.executable, "-c", script]).returncode == 0


def test_torchrecs_command_line():
    parsed = config(
        "--epochs 2 --batch_size 32 --limit_train_batches 7 --limit_val_batches 8 "
        "--limit_test_batches 9 --dataset_name criteo_1t --num_workers 2 "
        "--num_embeddings 3005_0000 "
        "--num_embeddings_per_feature 4,5 --dense_arch_layer_sizes 512,128 --embedding_dim 128 "
        "--over_arch_layer_sizes=9,1 --seed 3 --pin_memory --learning_rate 1. --dataset_dir=a_b"
    )
    assert parsed.reader.global_batch(ranks=3) == 96
    assert [parsed.reader.batch_limit(s) for s in ("train", "validation", "test")] == [7, 8, 9]
    assert parsed.dataset.num_embeddings == 30_050_000
    assert parsed.dataset.dataset_dir.name == "a_b"
    assert parsed.model.over_arch_layer_sizes == (9, 1)
    assert parsed.device.pin_memory


@pytest.mark.parametrize(
    ("flags", "shuffles"),
    [
        ("", False),
        ("--shuffle_batches", True),
        ("--shuffle_batches --seed 1", True),
        ("--shuffle_batches True", True),
        ("--shuffle-batches False", False),
    ],
)
def test_shuffle_batches_bare_or_with_a_value(flags, shuffles):
    assert config(flags).reader.shuffle_batches is shuffles


@pytest.mark.parametrize(
    ("flags", "kind", "rate"),
    [
        ("", "adagrad", 0.005),
        ("--learning-rate 0.2", "sgd", 0.2),
        ("--optimizer sgd", "sgd", 1.0),
        ("--optimizer rowwise_adagrad --learning-rate 0.2", "rowwise-adagrad", 0.2),
    ],
)
def test_a_learning_rate_alone_means_sgd(flags, kind, rate):
    optimizer = config(flags).optimizer
    assert (optimizer.kind, optimizer.rate) == (kind, rate)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --cache-ratio most", "'most' is not a number or auto"),
        ("train --cache-ratio auto --no-cache", "exclude each other"),
        ("train --host-memory auto", "Add --store-dir"),
        ("train --cache-ration 1", "Did you mean --cache-ratio?"),
        ("train --cache-ratio 1.5", "--cache-ratio takes a number from 0 to 1, not 1.5"),
        ("train --learning-rate nan", "--learning-rate takes a number"),
        ("train --batch-size 0", "--batch-size takes a number from 1 to"),
        ("train --batch-size 2k", "'2k' is not a whole number"),
        ("train --dataset-dir=", "'' is not a path"),
        ("train --batch-size 1 --global-batch-size 2", "exclude each other"),
        ("train --cache-rows 0 --no-cache", "exclude each other"),
        ("train --eviction lru", "not one of dataset, lfu"),
        ("train --over-arch-layer-sizes 8,2", "End it in 1"),
        ("train --store-dir d --host-memory 4096", "1M or more, with its unit"),
        ("train --store-dir d --host-memory 4,5G", "not a size such as"),
        ("train --host-memory 4G", "Add --store-dir"),
        ("train --recipe absent.toml", "absent.toml cannot be read"),
        ("prepare criteo log --out x --split 0.8,0.1", "add up to 1"),
        ("prepare criteo absent.tsv --out x", "absent.tsv does not exist"),
        ("prepare criteo log", "required: --out"),
    ],
)
def test_bad_flags_get_one_line(arguments, message, capsys):
    assert main(arguments.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.mark.parametrize(
    ("text", "size"),
    [("2G", 2 << 30), ("2GiB", 2 << 30), ("2gb", 2 * 10**9), ("1.5m", 3 << 19), ("2000000", 2e6)],
)
def test_sizes(text, size):
    assert config(f"--store-dir d --host-memory {text}").cache.host_memory == size


def test_a_recipe_keeps_every_setting_and_flags_override_it(tmp_path):
    arguments = ["train", "--dataset-dir", '/a "b"\\\n é', "--batch-size", "5", "--no-cache"]
    arguments += ["--store-dir", "relative", "--host-memory", "1.5G"]
    original = train_config(parse(arguments)).pinned(ranks=2)
    recipe = tmp_path / "config.toml"
    recipe.write_text(format_recipe(original))
    assert config(f"--recipe {recipe}") == original
    assert original.cache.store_dir.is_absolute()

    changed = config(f"--recipe {recipe} --batch-size 7 --cache-rows 0 --learning-rate 0.5")
    assert changed.reader.global_batch(ranks=3) == 21
    assert (changed.cache.no_cache, changed.cache.cache_rows) == (False, 0)
    assert (changed.optimizer.kind, changed.optimizer.rate) == ("adagrad", 0.5)


def test_one_table_size_overrides_a_recipes_many(tmp_path):
    (tmp_path / "recipe.toml").write_text("num_embeddings_per_feature = [4, 5]")
    dataset = config(f"--recipe {tmp_path}/recipe.toml --num-embeddings 9").dataset
    assert (dataset.num_embeddings, dataset.num_embeddings_per_feature) == (9, None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epoch = 2", r"unknown key epoch\. Did you mean epochs"),
        ("epochs = 1.5", "epochs: '1.5' is not a whole number"),
        ("format_version = 99", "Upgrade hpcrec"),
    ],
)
def test_a_bad_recipe_is_named(tmp_path, text, message):
    (tmp_path / "recipe.toml").write_text(text)
    with pytest.raises(InputError, match=f"recipe.toml.*{message}"):
        config(f"--recipe {tmp_path}/recipe.toml")


def test_names_stay_text():
    assert convert(str, "007") == "007"
    assert convert(tuple[str, ...] | None, "user_id, Item Id") == ("user_id", "Item Id")
    assert convert(tuple[str, ...], ["a,b", "c"]) == ("a,b", "c")


def test_a_url_keeps_its_slashes():
    assert convert(Path | str | None, "s3://bucket/data") == "s3://bucket/data"
    assert convert(Path | str | None, "data/") == Path("data")


def test_transformers4recs_names(tmp_path):
    (tmp_path / "r.toml").write_text('path = "days"\nglobal_batch_size = 512')
    named = config(f"--recipe {tmp_path}/r.toml --per_device_train_batch_size 8")
    assert (
        named == config("--dataset-dir days --batch-size 8") == config("--path days --batch-size 8")
    )
