"""A run of the first release keeps the settings whose defaults or recipes have changed since."""

import json
import shutil
from functools import partial
from types import SimpleNamespace

import pytest

from hpcrec.cli.main import main
from hpcrec.comm.world import World
from hpcrec.training.state.fingerprint import of_training
from hpcrec.training.warm_start.sources import find_origin
from tests.cli.test_flags import config
from tests.launch import ROOT, summary
from tests.log import logged

RELEASED = ROOT / "tests/checkpoints/format_2"


def going_on(folder, flags, **identity):
    """The origin with which these flags would take up the released run, with that identity."""
    stored = summary(RELEASED)
    stored["identity"] |= identity
    (folder / "summary.json").write_text(json.dumps(stored))
    return find_origin(config(flags), folder, False, World.alone())


@pytest.mark.parametrize(
    ("identity", "replicated"),
    [
        ({"optimizer": "adam"}, 0),
        ({"optimizer": "adamw"}, 0),
        ({"optimizer": "adagrad"}, 40_000),  # Replicating changes only its rounding.
        ({"optimizer": "adam", "replicate_below": 40_000}, 40_000),
    ],
)
def test_adam_goes_on_without_the_tables_that_its_recipe_now_replicates(
    identity, replicated, tmp_path
):
    flags = f"--recipe criteo-kaggle --optimizer {identity['optimizer']}"
    for _ in range(2):  # The second launch finds the identity that the first has stored.
        with logged() as said:
            origin = going_on(tmp_path, flags, **identity)
        assert ("had --replicate-below 0, so that stays" in "".join(said)) == (not replicated)
        assert origin.config.tables.replicate_below == replicated
        identity = origin.identity(SimpleNamespace(identity=partial(of_training, origin.config, 1)))


@pytest.mark.parametrize(
    ("flags", "identity", "expected"),
    [
        ("", {}, (0, None)),
        ("--undersampling-rate 0.5", {}, (0, False)),
        ("--undersampling-rate 0.5", {"unseen_rate": 0.2, "logit_offset": -0.69}, (0.2, True)),
        ("--undersampling-rate 0.5 --correct-undersampling --unseen-rate 1", {}, (1, True)),
    ],
)
def test_what_is_not_given_stays_as_the_run_had_it(flags, identity, expected, tmp_path):
    dataset = going_on(tmp_path, flags, **identity).config.dataset
    assert (dataset.unseen_rate, dataset.correct_undersampling) == expected


def test_a_sweep_takes_it_for_finished_though_the_recipe_has_changed(tmp_path, capsys):
    stored = shutil.copytree(RELEASED, tmp_path / "sweep/seed=0")
    lines = (stored / "config.toml").read_text().splitlines()
    lines = [line for line in lines if not line.startswith(("format_version", "cache_r"))]
    recipe = tmp_path / "recipe.toml"
    recipe.write_text("\n".join([*lines, 'cache_ratio = "auto"', "replicate_below = 40_000"]))
    command = ["sweep", "--out", str(stored.parent), "--recipe", str(recipe), "--vary", "seed=0"]
    command += ["--ranks", "2"]
    assert main(command) == 0
    assert "1 finished, 0 to do" in capsys.readouterr().out

    (stored / "summary.json").write_text(json.dumps(summary(stored) | {"cache_sized_by": "auto"}))
    assert main(command) == 2  # A newer run was given its values.
    assert "was finished with" in capsys.readouterr().err
