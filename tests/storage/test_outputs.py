"""No command's output destroys anything but, when asked, its own earlier output."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.launch import ROOT
from tests.storage.project import PREPARE, PREPARE_DAYS, TRAIN, files, hpcrec, refusal, write

TO_FILES = {
    "synth criteo --rows 5": "new.tsv",
    "predict model log.csv --out": "new.csv",
    "export run --format torchrec --out": "new.pt",
    "evaluate run --dense-backend mpi --out": "new.json",
    "vectors model --table item --out": "new.parquet",
    "report run --html": "new.html",
}
TO_FOLDERS = [
    f"{PREPARE} --out",
    f"{TRAIN} --dataset-dir data --out",
    "export run --out",
    "report run --svg-dir",
    "sweep --vary seed 1 --dataset-dir data --out",
]


@pytest.mark.parametrize("command", TO_FILES)
def test_a_file_is_replaced_only_with_overwrite_however_it_is_spelled(project, capsys, command):
    write(project, name := TO_FILES[command])
    (link := Path(f"link-{name}")).symlink_to(name)
    before = files(project)
    for spelling in (name, f"absent/../{name}", link):
        assert "--overwrite" in refusal(capsys, f"{command} {spelling}")
    assert files(project) == before
    assert not Path("absent").exists()
    hpcrec(f"{command} {link} --overwrite")
    assert link.is_symlink()
    assert {name for name, now in files(project).items() if before.get(name) != now} == {
        name,
        str(link),
    }


@pytest.mark.parametrize("command", [*TO_FILES, *TO_FOLDERS])
def test_a_path_that_cannot_be_written_is_refused_with_its_cause(project, capsys, command):
    name = TO_FILES.get(command, "new")
    Path(name).symlink_to("purged/scratch")
    os.mkfifo(f"pipe-{name}")
    before = files(project)
    assert "link to purged/scratch" in refusal(capsys, f"{command} {name}")
    assert "link to purged/scratch" in refusal(capsys, f"{command} {name}/{name}")
    assert "log.csv is a file" in refusal(capsys, f"{command} log.csv/{name}")
    assert " Name a f" in refusal(capsys, f"{command} pipe-{name}")
    assert files(project) == before


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("predict model log.csv --out new/../log.csv", "one of the inputs"),
        ("predict model log.csv --out hard.csv", "one of the inputs"),
        ("evaluate run --out data/manifest.json", "one of the inputs"),
        ("evaluate run --out run/summary.json", "one of the inputs"),
        ("evaluate run --out run/val_predictions.parquet", "one of the inputs"),
        ("export run --format torchrec --out run/checkpoints/0001_step_4/rows_0.bin", "inputs"),
        ("export run --out new/../data", "not from `export`"),
        ("export run --out run", "not from `export`"),
        ("export model/dense.safetensors --out model", "lies where a model would go"),
        (f"{PREPARE} --out new/../model", "not from `prepare`"),
        (f"{PREPARE} --out days", "not from `prepare`"),
    ],
)
def test_not_even_overwrite_replaces_an_input_or_another_kind(project, capsys, line, words):
    Path("hard.csv").hardlink_to("log.csv")
    before = files(project)
    assert words in refusal(capsys, f"{line} --overwrite")
    assert files(project) == before
    assert not Path("new").exists()


@pytest.mark.parametrize("command", ["predict model log.csv", "vectors model --table item"])
def test_an_output_may_lie_in_the_model_but_replaces_no_file_of_it(project, capsys, command):
    write(project, "model/own.parquet", stored := "model/vocabulary/item-features.parquet")
    hpcrec(f"{command} --out model/own.parquet --overwrite")
    assert "one of the inputs" in refusal(capsys, f"{command} --out {stored} --overwrite")


def test_evaluate_and_report_replace_their_own_output_freely(project):
    for _ in range(2):
        hpcrec("evaluate run --dense-backend mpi")
        hpcrec("evaluate run --dense-backend mpi --out figures/new.json")
        hpcrec("report run --html page.html --svg-dir plots")
    assert Path("figures/new.json").read_text() == Path("run/evaluation.json").read_text()


def test_a_plot_of_another_tool_stays(project, capsys):
    hpcrec("report run --svg-dir plots")
    write(project, theirs := sorted(Path("plots").iterdir())[-1])
    assert f"{theirs} is there already" in refusal(capsys, "report run --svg-dir plots")


@pytest.mark.parametrize(
    "names",
    [
        ["metrics.jsonl", "config.toml"],
        ["config.toml"],
        ["evaluation.json"],
        ["test_predictions.parquet"],
        ["summary.json"],
        ["for_export/manifest.json"],
        ["checkpoints/1_step_100/weights.pt"],
    ],
)
def test_train_leaves_the_folder_of_another_tool(project, capsys, names):
    write(project / "theirs", *names)
    before = files(project)
    for flag in ("", "--overwrite"):
        said = refusal(capsys, f"{TRAIN} --dataset-dir data --out theirs {flag}")
        assert "is not from a run" in said
    assert files(project) == before


def test_a_sweep_leaves_a_job_script_of_the_users(project, capsys):
    write(project, "sweep/jobs/seed=1.sbatch")
    assert "not from a sweep" in refusal(capsys, f"{TO_FOLDERS[-1]} sweep --slurm")


REPLACING = {
    "days": (f"{PREPARE_DAYS} short.dat", "sessions.json", ["2024/a.txt", "2024/train.parquet"]),
    "data": (f"{PREPARE} --split 1", "manifest.json", ["test/part_7.parquet"]),
    "model": ("export run", "model.json", ["code/mine.py", "vocabulary/mine.json"]),
}


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize("folder", REPLACING)
def test_overwrite_removes_what_the_manifest_lists_and_no_more(project, folder, released):
    command, manifest, theirs = REPLACING[folder]
    Path("short.dat").write_text("".join(Path("clicks.dat").read_text().splitlines(True)[:300]))
    if released and folder == "model":
        shutil.rmtree(folder)
        shutil.copytree(ROOT / "tests/inference/format_1/sessions", folder)
    elif released:
        content = json.loads((path := Path(folder, manifest)).read_text())
        del content["files"]
        path.write_text(json.dumps(content))
    for out in ("fresh", folder):
        if out == "fresh":
            hpcrec(f"{command} --out fresh")
        write(project / out, *theirs, "vocabulary/notes.txt", "README")
    hpcrec(f"{command} --out {folder} --overwrite")
    assert files(project / folder) == files(project / "fresh")
    assert {p.name for p in Path(folder).iterdir()} == {p.name for p in Path("fresh").iterdir()}


@pytest.mark.parametrize("kept", [0, 60])
@pytest.mark.parametrize("folder", ["days", "data", "model"])
def test_overwrite_also_replaces_an_output_whose_manifest_is_damaged(project, folder, kept):
    command = {"days": f"{PREPARE_DAYS} clicks.dat", "data": PREPARE}
    before = files(project)
    os.truncate(Path(folder, REPLACING[folder][1]), kept)
    hpcrec(f"{command.get(folder, 'export run')} --out {folder} --overwrite")
    assert files(project) == before


def test_a_file_of_the_users_under_a_new_name_stops_the_move_and_loses_nothing(project, capsys):
    hpcrec(f"{PREPARE} --split 1 --out small")
    write(project, "small/test/part_0.parquet")
    before = files(project / "small")
    command = f"{PREPARE} --out small --overwrite"
    assert "small/test/part_0.parquet is not from `prepare`" in refusal(capsys, command)
    assert before.items() <= files(project / "small").items()
    Path("small/test/part_0.parquet").unlink()
    hpcrec(command)
    assert files(project / "small") == files(project / "data")


def test_a_manifest_cannot_reach_outside_its_folder(project):
    content = json.loads((path := Path("model/model.json")).read_text())
    content["files"] += ["../log.csv", str(project / "clicks.dat")]
    path.write_text(json.dumps(content))
    hpcrec("export run --out model --overwrite")
    assert Path("log.csv").exists()
    assert Path("clicks.dat").exists()
