"""What the flags of the model, the optimizers and the schedule resolve to."""

import json
from pathlib import Path

import pytest
import torch

from hpcrec.errors import InputError
from hpcrec.training.config import RunConfig
from hpcrec.training.logs.overview import idle_warnings, schedule_warnings
from hpcrec.training.optim.schedule import ScheduleConfig
from hpcrec.training.state.config_file import format_recipe
from hpcrec.training.state.fingerprint import refuse_differences
from hpcrec.training.stopping import Position
from tests.cli.test_flags import config

STORED = Path(__file__).parent.parent / "checkpoints/format_1"


def resolved(flags):
    optimizer = config(flags).optimizer
    return optimizer.dense_kind, optimizer.dense_rate, optimizer.kind, optimizer.rate


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--adagrad --learning-rate 0.1", ("adagrad", 0.1, "adagrad", 0.1)),
        ("--optimizer rowwise-adagrad", ("adagrad", 0.005, "rowwise-adagrad", 0.005)),
        ("--dense-optimizer adam", ("adam", 0.001, "adagrad", 0.005)),
        ("--optimizer adamw --sparse-optimizer sgd", ("adamw", 0.001, "sgd", 1.0)),
        ("--learning-rate 0.3 --sparse-learning-rate 0", ("sgd", 0.3, "sgd", 0.0)),
        ("--dense-learning-rate 0", ("adagrad", 0.0, "adagrad", 0.005)),
    ],
)
def test_the_two_optimizers_and_their_config_toml(flags, expected, tmp_path):
    assert resolved(flags) == expected
    recipe = tmp_path / "config.toml"
    recipe.write_text(format_recipe(config(flags).pinned(ranks=1)))
    assert resolved(f"--recipe {recipe}") == expected
    assert resolved(f"--recipe {recipe} --sparse-learning-rate 7") == (*expected[:3], 7)
    both = "--optimizer adamw --learning-rate 7"
    assert resolved(f"--recipe {recipe} {both}") == ("adamw", 7) * 2


def test_advice_names_the_flags_that_set_the_rates():
    assert config("--learning-rate 9").optimizer.rates_by_flag() == "--learning-rate from 9"
    advice = config("--dense-learning-rate 9").optimizer.rates_by_flag()
    assert advice == "--dense-learning-rate from 9 or --sparse-learning-rate from 0.005"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--optimizer adam --weight-decay 0.01", "only to adamw"),
        ("--optimizer sgd --adagrad", "exclude each other"),
        ("--interaction dot --interaction-type dcn", "exclude each other"),
        ("--interaction projection --interaction-branch2-layer-sizes 100", "a multiple of"),
        ("--lr-warmup-steps 9 --lr-decay-start 8 --lr-decay-steps 5", "within the warm-up"),
    ],
)
def test_contradictions_are_refused(flags, words):
    with pytest.raises(InputError, match=words):
        config(flags)


@pytest.mark.parametrize(
    ("setting", "switch"),
    [
        ("--dcn-num-layers 2", "--interaction dcn"),
        ("--interaction-branch2-layer-sizes 64", "--interaction projection"),
        ("--qr-collisions 8", "--qr-threshold 5"),
        ("--mixed-dim-temperature 0", "--mixed-dim-threshold 5"),
        ("--lr-decay-start 9", "--lr-decay-steps 5"),
        ("--lr-end-factor 0.1", "--lr-decay-to-end"),
        ("--multi-hot-distribution-type pareto", "--multi-hot-sizes 2"),
    ],
)
def test_a_setting_of_a_feature_that_is_off_is_named(setting, switch):
    (line,) = idle_warnings(config(f"{setting} --lr-warmup-steps 1"))
    assert f"{setting.split()[0]} has no effect" in line and switch.split()[0] in line
    assert not idle_warnings(config(f"{setting} {switch}"))
    assert not idle_warnings(config("--lr_decay_start 0 --lr_decay_steps 0"))  # As in TorchRec.


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--lr-warmup-steps 11", ["ends at step 10"]),
        ("--lr-warmup-steps 2 --lr-decay-steps 3", ["steps 5 to 10"]),
        ("--lr-decay-steps 3 --lr-end-factor 0.1", []),
        ("--lr-decay-steps 10", []),
        ("--lr-warmup-steps 10 --lr-decay-to-end", []),
    ],
)
def test_a_schedule_that_does_not_fit_the_run_is_named(flags, words):
    lines = schedule_warnings(config(flags).schedule, steps=10)
    assert all(part in line for part, line in zip(words, lines, strict=True))


@pytest.mark.parametrize("power", [0.5, 1, 2])
def test_the_decay_is_torchs_polynomial(power):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    theirs = torch.optim.lr_scheduler.PolynomialLR(optimizer, 7, power)
    ours = ScheduleConfig(lr_warmup_steps=4, lr_decay_steps=7, lr_decay_power=power)
    assert [ours.factor(step, 20) for step in (1, 2, 3)] == [0.25, 0.5, 0.75]
    for step in range(4, 20):
        assert ours.factor(step, 20) == pytest.approx(theirs.get_last_lr()[0])
        optimizer.step()
        theirs.step()


@pytest.mark.parametrize(
    ("aurocs", "ending"),
    [
        ([0.6, 0.5], None),
        ([0.6, 0.5, 0.6], "early_stopping"),
        ([0.6, 0.5, 0.7, 0.6], None),
        ([None, None, None], None),
        ([0.6, 0.5, 0.8], "target_auroc"),
    ],
)
def test_a_tie_is_no_improvement_and_an_undefined_auroc_does_not_count(aurocs, ending):
    position = Position(history=[{"step": i, "auroc": one} for i, one in enumerate(aurocs, 1)])
    run = RunConfig(target_auroc=0.8, early_stopping_patience=2)
    assert position.ending(run, len(aurocs)) == ending


@pytest.mark.parametrize(
    "change",
    [
        {"interaction": "dcn"},
        {"dense_optimizer": "adam"},
        {"dense_learning_rate": 0.1},
        {"eps": 1e-4},
        {"clip_grad_norm": 1.0},
        {"gradient_accumulation_steps": 2},
        {"lr_warmup_steps": 5},
        {"lr_decay_to_end": True},
        {"early_stopping": True},
    ],
)
def test_a_run_from_before_a_setting_had_its_default(change):
    stored = json.loads((STORED / "summary.json").read_text())["identity"]
    with pytest.raises(InputError, match="holds another run"):
        refuse_differences(stored, change, STORED, "")
