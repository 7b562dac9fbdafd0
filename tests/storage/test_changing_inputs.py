"""An input that changes during a job, or has rotted, is an error that names it."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hpcrec as package
from hpcrec.data.clicks.parquet import reading
from hpcrec.inference import checksums, vectors
from hpcrec.inference.export import writer
from hpcrec.inference.predict import inputs
from hpcrec.prepare import driver, parsing
from hpcrec.prepare.clicks.parts import open_writer
from hpcrec.storage.arrow_files import ParquetReader
from hpcrec.training.state.run_folder import RunFolder
from tests.histories import made_up_histories, write_lines
from tests.storage.project import PREPARE, TRAIN, TRAIN_DAYS, files, hpcrec, refusal, write, zero


def after_first_call(monkeypatch, owner, name, action):
    original = getattr(owner, name)

    def once(*arguments, **keywords):
        monkeypatch.setattr(owner, name, original)
        result = original(*arguments, **keywords)
        action()
        return result

    monkeypatch.setattr(owner, name, once)


def empty(path):
    os.truncate(path, 0)


def replace_by_other_rows(path):
    """Of the same number."""
    other = path.with_name("other")
    if path.suffix == ".npy":
        with other.open("wb") as file:
            np.save(file, np.load(path)[::-1])
    else:
        table = pq.read_table(path)
        pq.write_table(table.take(np.arange(len(table))[::-1]), other)
    other.replace(path)


def write_npy(folder):
    folder.mkdir()
    random = np.random.default_rng(0)
    for split in ("train", "val"):
        np.save(folder / f"{split}_dense.npy", random.random((60, 2), np.float32))
        np.save(folder / f"{split}_sparse.npy", random.integers(9, size=(60, 2)))
        np.save(folder / f"{split}_labels.npy", random.integers(2, size=60))


CLICKS, NPY = f"{TRAIN} --epochs 2 --dataset-dir data", f"{TRAIN} --epochs 2 --dataset-dir npy"
RUNS = ("new", "undisturbed")
DAYS = f"{TRAIN_DAYS} --epochs 2 --dataset-dir days --log-every 1 --save-predictions"


@pytest.mark.parametrize(
    ("command", "name", "change"),
    [
        (CLICKS, "data/train/part_0.parquet", empty),
        (CLICKS, "data/train/part_0.parquet", replace_by_other_rows),
        (CLICKS, "data/validation/part_0.parquet", empty),
        (CLICKS, "data/test/part_0.parquet", Path.unlink),
        (NPY, "npy/train_sparse.npy", replace_by_other_rows),
        (f"{NPY} --mmap-mode", "npy/val_dense.npy", empty),
        (DAYS, "days/1/train.parquet", replace_by_other_rows),
        (DAYS, "days/2/valid.parquet", empty),
        (DAYS, "days/vocabulary/item_id.parquet", replace_by_other_rows),
    ],
)
def test_training_stops_and_goes_on_once_the_file_is_back(
    project, capsys, monkeypatch, command, name, change
):
    write_npy(project / "npy")
    command, content = f"{command} --checkpoint-every 1", (path := Path(name)).read_bytes()
    hpcrec(f"{command} --out undisturbed")
    after_first_call(monkeypatch, RunFolder, "log", lambda: change(path))
    assert f"{name} was " in refusal(capsys, f"{command} --out new")
    assert not Path("new/summary.json").exists()
    path.write_bytes(content)
    hpcrec(f"{command} --out new")
    assert "Resuming after step" in capsys.readouterr().out
    new, undisturbed = (json.loads(Path(run, "summary.json").read_text()) for run in RUNS)
    assert (new["val"], new["test"]) == (undisturbed["val"], undisturbed["test"])


@pytest.mark.parametrize(
    ("command", "owner", "moment"),
    [
        (f"{PREPARE} --out new", driver, "find_layouts"),
        (f"{PREPARE} --out new", parsing, "read_piece"),
        ("predict model log.csv --out new.csv", inputs, "find_layouts"),
        ("predict model log.csv --out new.csv", inputs, "read_piece"),
    ],
)
def test_a_shorter_log_is_moved_over_the_input(
    project, capsys, monkeypatch, command, owner, moment
):
    Path("short").write_text("".join(Path("log.csv").read_text().splitlines(True)[:100]))

    def move():
        Path("log.csv").rename("first")
        Path("short").rename("log.csv")

    after_first_call(monkeypatch, owner, moment, move)
    assert "log.csv was changed while this job was reading it" in refusal(capsys, command)
    assert not Path("new.csv").exists()
    assert not Path("new/manifest.json").exists()
    Path("first").rename("log.csv")  # With its old time, under which nothing wrong may be stored.
    hpcrec(f"{PREPARE} --out new")
    assert files(project / "new") == files(project / "data")


def test_predict_outlasts_a_move_of_its_model_but_not_a_write_to_it(project, capsys, monkeypatch):
    hpcrec("predict model log.csv --out first.csv")
    after_first_call(monkeypatch, inputs, "find_layouts", lambda: Path("model").rename("old"))
    hpcrec("predict model log.csv --out second.csv")
    assert Path("first.csv").read_text() == Path("second.csv").read_text()
    tables = Path("old/tables.safetensors")
    after_first_call(monkeypatch, inputs, "find_layouts", lambda: zero(tables, 300, 64))
    assert f"{tables} was changed" in refusal(capsys, "predict old log.csv --out third.csv")


def test_vectors_notices_a_write_to_its_model(project, capsys, monkeypatch):
    tables = Path("model/tables.safetensors")
    after_first_call(monkeypatch, vectors, "open_scorer", lambda: zero(tables, 300, 64))
    assert f"{tables} was changed" in refusal(
        capsys, "vectors model --table item --out new.parquet"
    )
    assert not Path("new.parquet").exists()


def test_encoded_histories_must_have_the_models_ids(project, capsys):
    """They have no numeric features, whose scaling would tell."""
    for seed, name in enumerate(("own", "other")):
        write_lines(project / "log.txt", made_up_histories(seed=seed))
        hpcrec(f"prepare sequences log.txt --out {name}")
    hpcrec("train --dense-backend mpi --embedding-dim 8 --max-steps 1 --dataset-dir own --out r")
    hpcrec("export r --out m")
    hpcrec("predict m own/test.parquet --encoded --out a.csv")
    assert "Add --encoded" in refusal(capsys, "predict m own/test.parquet --out b.csv")
    said = refusal(capsys, "predict m other/test.parquet --encoded --out b.csv")
    assert "not encoded like the model's" in said


def test_export_notices_a_vocabulary_that_is_replaced(project, capsys, monkeypatch):
    path = Path("run/for_export/vocabulary/cat_0.parquet")
    after_first_call(monkeypatch, writer, "write_tensors", lambda: replace_by_other_rows(path))
    assert f"{path} was changed" in refusal(capsys, "export run --out new")
    assert not Path("new").exists()


def test_no_stretch_of_zeros_in_a_part_gives_other_rows(tmp_path):
    """Pages, their headers and the footer are each hit."""
    random = np.random.default_rng(0)
    columns = {"int_0": random.random(6000, np.float32), "cat_0": random.integers(999, size=6000)}
    with open_writer(whole := tmp_path / "whole", (table := pa.table(columns)).schema) as part:
        part.write_table(table, 2000)
    refused = 0
    for start in (starts := range(0, whole.stat().st_size - 8, 61)):
        zero(path := shutil.copy(whole, tmp_path / "part"), start, random.choice([8, 4096]))
        try:
            with reading(path), ParquetReader(path) as file:
                found = pa.Table.from_batches(file.iter_batches())
            assert found.columns == table.columns
        except package.InputError:
            refused += 1
    assert refused > 0.95 * len(starts)


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("data/train/part_0.parquet", f"{TRAIN} --dataset-dir data --out new"),
        ("data/test/part_0.parquet", "evaluate run --dense-backend mpi"),
        ("data/vocabulary/cat_0.parquet", f"{PREPARE} --extend data --out new"),
        ("days/1/train.parquet", f"{TRAIN_DAYS} --dataset-dir days --out new"),
        ("run/checkpoints/0001_step_4/rows_0.bin", "export run --out new"),
        ("run/for_export/vocabulary/cat_0.parquet", "export run --out new"),
        ("model/tables.safetensors", "predict model log.csv --out new.csv"),
    ],
)
def test_rot_is_found_by_its_reader_and_by_verify(project, capsys, name, command):
    folder, path = name.partition("/")[0], Path(name)
    hpcrec(f"verify {folder}")
    assert f"{folder} is sound" in capsys.readouterr().out
    end = path.stat().st_size
    if path.suffix == ".parquet":
        chunk = pq.read_metadata(path).row_group(0).column(0 if "vocabulary" in name else 1)
        end = (chunk.dictionary_page_offset or chunk.data_page_offset) + chunk.total_compressed_size
    content = bytearray(path.read_bytes())
    content[end - 5] ^= 1
    path.write_bytes(content)
    for line in (command, f"verify {folder}"):
        assert path.name in refusal(capsys, line)


def test_the_middle_of_a_large_table_is_checked(project, capsys, monkeypatch):
    hpcrec(f"{TRAIN} --dataset-dir data --num-embeddings 200000 --max-steps 1 --out wide")
    hpcrec("export wide --out large")
    tables = Path("large/tables.safetensors")
    assert tables.stat().st_size > 4 << 20
    zero(tables, 80_000, 4096)  # Between the first two of the sampled pieces.
    with pytest.raises(package.InputError, match=r"tables\.safetensors is damaged"):
        package.load("large")
    monkeypatch.setattr(checksums, "_MOST_BYTES_READ_WHOLE", 1 << 20)
    package.load("large")
    assert f"{tables} is missing, damaged" in refusal(capsys, "verify large")


def test_a_folder_of_the_users_is_no_day_of_a_prepared_dataset(project):
    hpcrec(f"{DAYS} --out undisturbed")
    write(project, "days/2024/train.parquet")
    hpcrec(f"{DAYS} --out new")
    assert len({Path(run, "test_predictions.parquet").read_bytes() for run in RUNS}) == 1


def test_verify_says_that_a_released_model_has_no_whole_checksums(capsys):
    hpcrec(f"verify {Path(__file__).parents[1]}/inference/format_1/clicks")
    assert "wrote no checksums" in capsys.readouterr().out
