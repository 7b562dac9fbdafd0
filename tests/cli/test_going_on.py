"""The settings that --init-from hands down."""

import pytest

from hpcrec.cli.parser import parse
from hpcrec.cli.settings import train_config

LONG = "lr_warmup_steps = 100\nlr_decay_start = 5000\nlr_decay_steps = 2000\n"
FALLING = [1 - step / 11 for step in range(1, 11)]


def going_on(folder, old, flags="", own=None):
    for name, text in (("old", old), ("new", own)):
        if text is not None:
            (folder / name).mkdir(exist_ok=True)
            (folder / name / "config.toml").write_text(text)
    runs = ["--init-from", str(folder / "old"), "--out", str(folder / "new")]
    return train_config(parse(["train", *runs, *flags.split()]))


@pytest.mark.parametrize(
    ("old", "flags", "own", "factors"),
    [
        (LONG, "", None, FALLING),
        ("lr_plateau_factor = 0.1", "", None, FALLING),
        ("", "", None, [1] * 10),
        (LONG, "--lr-warmup-steps 0", None, [1] * 10),
        (LONG, "", LONG, [step / 100 for step in range(1, 11)]),  # A run that resumes.
        (LONG, "--overwrite", LONG, FALLING),
    ],
)
def test_rates_that_fell_fall_over_the_new_runs_ten_steps(old, flags, own, factors, tmp_path):
    schedule = going_on(tmp_path, old, flags, own).schedule
    assert [schedule.factor(step, 10) for step in range(1, 11)] == pytest.approx(factors)


def test_the_new_run_has_the_old_ones_loss_and_is_judged_by_its_figure(tmp_path):
    old = 'label_weights = [1.0, 3.0]\nwatch = "gauc:bought"'
    run = going_on(tmp_path, old).run
    assert (run.label_weights, run.watch) == ((1, 3), "gauc:bought")
    assert going_on(tmp_path, old, "--watch auroc").run.watch == "auroc"
