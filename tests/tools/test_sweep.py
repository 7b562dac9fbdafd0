import json
import shutil
import signal
import subprocess
import sys
import time

import pytest

from hpcrec.cli.grids import make_trials, read_axes
from hpcrec.cli.main import main
from hpcrec.cli.parser import parse
from hpcrec.cli.settings import train_config
from tests.day_folders import write_days
from tests.launch import HPCREC, ROOT, SMALL_MODEL, TIMEOUT_SECONDS, environment, run, summary

# Stands for mpirun: it notes when it ran, and stops like `train` when it is warned.
LAUNCHER = """
import os, signal, sys, time
signal.signal(signal.SIGUSR1, lambda *_: sys.exit(75))
start = time.time()
print("started", flush=True)
time.sleep(float(sys.argv[1]))
print(start, time.time())
"""


def trials(*varied, grids=(), one_at_a_time=False, **fixed):
    axes = read_axes(list(grids), [words.split() for words in varied])
    return make_trials({"recipe": None, "ranks": 1, **fixed}, axes, one_at_a_time)


def test_a_grid_has_every_combination_once():
    grid = trials("seed=1,2", "learning_rate 1e-2 0.01,0.1", "over-arch-layer-sizes 8,1 1")
    assert len(grid) == len({trial.name for trial in grid}) == 8
    assert grid[0].name == "learning-rate=0.01,over-arch-layer-sizes=8-1,seed=1"
    assert grid[0].config.model.over_arch_layer_sizes == (8, 1)


def test_the_shipped_grids_one_at_a_time():
    names = ["ranks", "batch", "cache", "eviction", "learning-rate"]
    grid = trials("seed 0 1", grids=names, one_at_a_time=True, global_batch_size=2048)
    # One rank, a batch of 2,048 and LFU are all the same run.
    assert len(grid) == 2 * (3 + 6 + 6 + 2 + 7 - 2)
    assert {trial.ranks for trial in grid} == {1, 2, 4}
    assert {t.config.reader.global_batch_size for t in grid} == {1024 << n for n in range(6)}
    assert all(t.config.reader.global_batch_size == 2048 for t in grid if t.ranks > 1)


def test_train_reads_a_trials_flags_as_the_sweep_did(tmp_path):
    (tmp_path / "grid.toml").write_text(
        'dataset_dir = ["/a/x, $y", "/b/x, $y"]\nshuffle-batches = [true, false]\n'
        'recipe = ["avazu", "criteo-kaggle"]\ndense_arch_layer_sizes = [[4, 128]]'
    )
    fixed = {"use_lfu": True, "cache_sets": 5, "store_dir": tmp_path, "host_memory": 1 << 30}
    grid = trials(grids=[str(tmp_path / "grid.toml")], **fixed)
    assert len({trial.name for trial in grid}) == 8
    for trial in grid:
        assert not set(trial.name) & set("/ $")
        assert train_config(parse(["train", *trial.arguments])) == trial.config


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "nothing to vary"),
        ("--vary lerning-rate 1", "Did you mean learning_rate"),
        ("--vary seed", "has no values"),
        ("--vary seed 1 x", "'x' is not a whole number"),
        ("--vary ranks 0", "--ranks takes a number from 1 up"),
        ("--grid cash", "Did you mean cache"),
        ("--grid cache --cache-rows 5", "exclude each other"),
        ("--grid seeds --sbatch time=5", "without --slurm"),
        ("--grid seeds --slurm --dry-run --sbatch comment=mine", "by their comment"),
        ("--grid seeds --slurm --dry-run --max-jobs 2 --sbatch job-name=x", "jobs' job-name"),
        ("--grid ranks --launcher absent", "need absent, which is not on PATH"),
        ("--grid ranks batch cache learning-rate seeds --vary epochs 1,2,3", "has 11,340 runs"),
    ],
)
def test_bad_sweeps_start_nothing(flags, message, tmp_path, capsys):
    assert main(["sweep", "--out", str(tmp_path / "sweep"), *flags.split()]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.rglob("*.log"))


def test_failures_do_not_stop_the_rest_and_finished_runs_stay(prepared, tmp_path, capsys):
    out = tmp_path / "my sweep"
    command = ["sweep", "--out", str(out), "--dataset-dir", str(prepared), *SMALL_MODEL.split()]
    command += ["--one-at-a-time", "--dense-backend", "mpi", "--vary", "ranks", "2"]
    command += ["--unseen-rate", "0"]  # So that every row is trained, as the estimate assumes.

    assert main([*command, "--dry-run"]) == 0
    listed = capsys.readouterr().out
    assert not out.exists()

    failing = ["--vary", "dataset-dir", "absent", "--vary", "embedding-dim", "9"]
    result = run([*HPCREC, "sweep", *failing, *command[1:]], check=False)
    assert (result.returncode, "2 of 3 runs failed" in result.stderr) == (1, True), result
    assert "absent does not exist" in result.stdout
    assert "embedding-dim=9 cannot run: the last dense layer" in result.stdout
    assert summary(out / "ranks=2")["ranks"] == 2
    assert f"{summary(out / 'ranks=2')['test']['auroc']:.4f}" in result.stdout

    (checkpoint,) = (out / "ranks=2/checkpoints").iterdir()
    size = sum(file.stat().st_size for file in checkpoint.iterdir())
    estimate = float(listed.partition("up to ")[2].split()[0]) * 1e9
    assert estimate == pytest.approx(3 * size, rel=0.3, abs=5e5)

    log = (out / "jobs/ranks=2.log").read_text()
    assert main(command) == 0
    assert "1 finished, 0 to do" in capsys.readouterr().out
    assert (out / "jobs/ranks=2.log").read_text() == log
    assert main([*command, "--cache-ratio", "0.5"]) == 2
    assert "was finished with --cache-ratio" in capsys.readouterr().err
    assert main([*command, "--epochs", "2", "--dry-run"]) == 0
    assert "0 finished, 1 to do" in capsys.readouterr().out


def pretended(folder, seconds, *flags):
    (folder / "launcher.py").write_text(LAUNCHER)
    launcher = f"{sys.executable} {folder}/launcher.py {seconds}"
    return [*HPCREC, "sweep", "--out", folder, "--ranks", "2", "--launcher", launcher, *flags]


def test_no_more_than_max_jobs_run_at_once(tmp_path):
    run(pretended(tmp_path, 0.5, "--grid", "seeds", "--max-jobs", "2"))
    spans = [log.read_text().split()[1:] for log in tmp_path.glob("jobs/*.log")]
    spans = [tuple(map(json.loads, span)) for span in spans]
    assert len(spans) == 5
    assert max(sum(start <= time < end for start, end in spans) for time, _ in spans) <= 2


def test_a_signal_reaches_the_run_and_starts_no_other(tmp_path):
    command, log = pretended(tmp_path, TIMEOUT_SECONDS, "--grid", "seeds"), tmp_path / "jobs"
    with subprocess.Popen(command, env=environment(), stdout=subprocess.PIPE, text=True) as sweep:
        while sweep.poll() is None and not any(one.read_text() for one in log.glob("*.log")):
            time.sleep(0.05)
        sweep.send_signal(signal.SIGINT)
        output, _ = sweep.communicate(timeout=TIMEOUT_SECONDS)
    assert (sweep.returncode, len(list(log.iterdir()))) == (75, 1)
    assert "5 of 5 runs are unfinished" in output


def test_a_run_of_the_first_release_counts_as_finished(tmp_path, capsys):
    shutil.copytree(ROOT / "tests/checkpoints/format_1", tmp_path / "seed=0")
    recipe = tmp_path / "seed=0/config.toml"
    assert main(["sweep", "--out", str(tmp_path), "--recipe", str(recipe), "--vary", "seed=0"]) == 0
    assert "1 finished, 0 to do" in capsys.readouterr().out


def test_defaults_that_a_release_spelled_out_do_not_make_another_run(tmp_path, capsys):
    stored = shutil.copytree(ROOT / "tests/checkpoints/format_2", tmp_path / "sweep/seed=0")
    lines = (stored / "config.toml").read_text().splitlines()
    never_given = ("format_version", "num_workers", "row_transport")
    recipe = tmp_path / "recipe.toml"
    recipe.write_text("\n".join(line for line in lines if not line.startswith(never_given)))
    command = ["sweep", "--out", str(stored.parent), "--recipe", str(recipe), "--vary", "seed=0"]
    command += ["--ranks", "2"]
    assert main(command) == 0
    assert "1 finished, 0 to do" in capsys.readouterr().out
    assert main([*command, "--num-workers", "2"]) == 2
    assert "finished with --num-workers 1" in capsys.readouterr().err


def test_session_jobs_are_listed_with_their_size(tmp_path, capsys):
    write_days(tmp_path / "days")
    command = ["sweep", "--out", str(tmp_path / "sweep"), "--path", str(tmp_path / "days")]
    command += ["--vary", "ranks", "6", "--slurm", "--dry-run"]
    assert main([*command, "--sbatch", "mem=9G", "cpus-per-task=8"]) == 0
    wanted = "--nodes=2 --ntasks=6 --ntasks-per-node=3 --cpus-per-task=8 --gres=gpu:3 --mem=9G\n"
    assert f" GB {wanted}" in capsys.readouterr().out


def test_a_failure_is_not_blamed_on_an_earlier_try(tmp_path, capsys):
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs/ranks=2.log").write_text("hpcrec: error: the dataset was missing.\n")
    command = ["sweep", "--out", str(tmp_path), "--vary", "ranks", "2"]
    assert main([*command, "--launcher", "sh -c 'exit 137'"]) == 1
    assert "ranks=2 failed: it was killed" in capsys.readouterr().out
