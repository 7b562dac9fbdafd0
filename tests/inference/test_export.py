import json
import pickle
import shutil
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.torch
import torch
from safetensors.numpy import load_file
from sklearn.metrics import roc_auc_score
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor

import hpcrec as package
from hpcrec.data import vocabulary_index
from hpcrec.data.raw.text.cells import Cells
from hpcrec.inference import checksums, sparse, tables
from hpcrec.models.config import DlrmConfig
from hpcrec.storage import spill
from tests import launch
from tests.inference.commands import hpcrec, predicted, refusal
from tests.models.test_dlrm import torchrec_model

STORED = Path(__file__).parent / "format_1"
SMALL = {"embedding_dim": 8, "dense_arch_layer_sizes": (16, 8), "over_arch_layer_sizes": (16, 1)}


def files(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def torchrec_probabilities(model, dense, bags):
    """`bags` has each feature's list of ids for each row."""
    lengths = torch.tensor([len(bag) for feature in bags.values() for bag in feature])
    ids = torch.tensor(np.concatenate([bag for feature in bags.values() for bag in feature]))
    sparse = KeyedJaggedTensor.from_lengths_sync([*bags], ids.long(), lengths)
    return model(torch.tensor(dense).float(), sparse).sigmoid().detach().squeeze(1).numpy()


@pytest.mark.parametrize("name", ["clicks", "sessions"])
def test_a_stored_model_scores_as_it_did(name, tmp_path):
    """Earlier releases wrote these. Never write them again."""
    found = predicted(tmp_path, STORED / name, STORED / f"{name}.csv").to_pydict()
    for column, expected in json.loads((STORED / f"{name}.json").read_text()).items():
        if column in ("probability", "scores"):
            np.testing.assert_allclose(found[column], expected, atol=1e-5)
        else:
            assert found[column] == expected


def test_small_ranges_write_the_same_model_and_leave_the_run(runs, model_of, tmp_path, monkeypatch):
    expected, run = files(model_of("own")), files(runs / "own")
    monkeypatch.setattr(tables, "_PIECE_FLOATS", 40)
    monkeypatch.setattr(spill, "_WAITING_BYTES", 1)
    hpcrec("export", runs / "own", "--out", tmp_path)
    assert (files(tmp_path), files(runs / "own")) == (expected, run)


def test_sparse_tables_score_as_whole_ones(runs, model_of, tmp_path, monkeypatch):
    whole, rows = model_of("encoded"), pd.read_parquet(runs / "encoded_data/test")
    monkeypatch.setattr(sparse, "_FEWEST_ROWS", 10)
    monkeypatch.setattr(tables, "_PIECE_FLOATS", 800)
    hpcrec("export", runs / "encoded", "--out", tmp_path)
    sizes = [(model / "tables.safetensors").stat().st_size for model in (tmp_path, whole)]
    assert sizes[0] < sizes[1] / 4
    assert package.load(tmp_path).predict(rows).equals(package.load(whole).predict(rows))


def test_a_dataset_of_format_1_gives_its_vocabularies(tmp_path):
    dataset = STORED.parent.parent / "data/format_1"
    manifest = json.loads((dataset / "manifest.json").read_text())
    sizes = {feature["name"]: feature["size"] for feature in manifest["categorical"]}
    bags = [EmbeddingBagConfig(size, 8, name, feature_names=[name]) for name, size in sizes.items()]
    theirs = torchrec_model(EmbeddingBagCollection(bags), 13, DlrmConfig(**SMALL))
    torch.save({"model": theirs.state_dict()}, tmp_path / "state.pt")
    hpcrec("export", tmp_path / "state.pt", "--dataset-dir", dataset, "--out", tmp_path / "model")
    raw = {f"int_{i}": [None] for i in range(13)}
    for name in sizes:
        raw[name] = pq.read_table(dataset / f"vocabulary/{name}.parquet")["value"][-1:]
    ids = {name: [[size - 1 if size > 2 else 0]] for name, size in sizes.items()}
    dense = [[-feature["mean"] / feature["std"] for feature in manifest["dense"]]]
    found = package.load(tmp_path / "model").predict(raw)["probability"]
    np.testing.assert_allclose(found, torchrec_probabilities(theirs, dense, ids), atol=1e-6)


def test_the_index_finds_what_a_dict_does(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    words = ["".join(random.choice([*"aé"], random.integers(1, 20))) for _ in range(3000)]
    known = [None, None, *dict.fromkeys(words[:2000])]
    pq.write_table(pa.table({"value": known}), tmp_path / "values", row_group_size=300)
    monkeypatch.setattr(vocabulary_index, "_SEGMENT_PLACES", 512)
    vocabulary_index.write_index(tmp_path / "values", len(known), tmp_path / "index")
    index, ids = vocabulary_index.VocabularyIndex(tmp_path / "index"), {"": 0}
    ids |= {word: i for i, word in enumerate(known)}
    found = index.ids_of(Cells.of(pa.array(["", *words])))
    assert found.tolist() == [ids.get(word, 1) for word in ["", *words]]
    assert index.take(np.arange(2, len(known))).to_pylist() == known[2:]
    assert len(load_file(tmp_path / "index")["index"]) > 2


def test_int8_is_fbgemms_format(runs, model_of, raw_log, tmp_path, capsys):
    hpcrec("export", runs / "criteo", "--quantize int8 --out", model := tmp_path / "model")
    said, floats = capsys.readouterr().out, load_file(model_of("criteo") / "tables.safetensors")
    unpacked = {}
    for name, rows in safetensors.torch.load_file(model / "tables.safetensors").items():
        packed = torch.ops.fbgemm.FloatToFused8BitRowwiseQuantized(torch.tensor(floats[name]))
        assert torch.equal(rows, packed)
        unpacked[name] = torch.ops.fbgemm.Fused8BitRowwiseQuantizedToFloat(rows)
    reference = shutil.copytree(model_of("criteo"), tmp_path / "reference")
    safetensors.torch.save_file(unpacked, reference / "tables.safetensors")
    description = json.loads((reference / "model.json").read_text())
    del description["checksums"]
    (reference / "model.json").write_text(json.dumps(description))
    found, expected = (predicted(tmp_path, m, raw_log)["probability"] for m in (model, reference))
    np.testing.assert_allclose(found, expected, atol=1e-6)
    labels = pq.read_table(runs / "criteo/test_predictions.parquet")["label"]
    before, after = (
        launch.summary(runs / "criteo")["test"]["auroc"],
        roc_auc_score(labels, found[-401:]),
    )
    assert f"AUROC over 401 test rows: {before:.6f}, and {after:.6f}" in said


@pytest.mark.parametrize(
    ("name", "data", "file", "pooling", "settings"),
    [
        ("own", "own_data", "state.pt", "MEAN", {"interaction": "dcn", "dcn_low_rank_dim": 4}),
        (
            "hashed",
            "hashed_data",
            "state.safetensors",
            "SUM",
            {
                "interaction": "projection",
                "interaction_branch1_layer_sizes": (16,),
                "interaction_branch2_layer_sizes": (8,),
            },
        ),
    ],
)
def test_torchrec_takes_the_weights_and_gives_them_back(
    name, data, file, pooling, settings, runs, tmp_path
):
    hpcrec("export", runs / name, "--format torchrec --out", path := tmp_path / file)
    assert [*tmp_path.iterdir()] == [path]
    state = torch.load(path) if file == "state.pt" else safetensors.torch.load_file(path)
    kind = type(EmbeddingBagConfig(1, 1).pooling)[pooling]
    bags = [
        EmbeddingBagConfig(size, 8, f"t_cat_{i}", feature_names=[f"cat_{i}"], pooling=kind)
        for i, size in enumerate(launch.summary(runs / name)["identity"]["table_sizes"])
    ]
    theirs = torchrec_model(EmbeddingBagCollection(bags), 1, DlrmConfig(**SMALL, **settings))
    theirs.load_state_dict(state)
    rows, saved = pd.read_parquet(runs / data / "test"), launch.probabilities(runs / name)
    ids = {f"cat_{i}": [*map(np.atleast_1d, rows[f"cat_{i}"])] for i in range(3)}
    found = torchrec_probabilities(theirs, rows[["int_0"]].to_numpy(), ids)
    np.testing.assert_allclose(found, saved, atol=1e-6)
    flags = f"--pooling {pooling} --dataset-dir"
    hpcrec("export", path, flags, runs / data, "--out", tmp_path / "model")
    found = predicted(tmp_path, tmp_path / "model", runs / "own.csv")["probability"][-len(saved) :]
    np.testing.assert_allclose(found, saved, atol=1e-6)


class _Trap:
    def __init__(self, path):
        self._path = path

    def __reduce__(self):
        return Path.touch, (self._path,)


def test_refusals_change_nothing(runs, model_of, tmp_path, capsys):
    model = shutil.copytree(model_of("own"), tmp_path / "model")
    (tmp_path / "trap.pt").write_bytes(pickle.dumps(_Trap(tmp_path / "sprung"), 2))
    torch.save({"weight": torch.ones(1)}, tmp_path / "other.pt")
    (tmp_path / "model.json").write_text("another tool's")
    before, new = files(tmp_path), f"--out {tmp_path}/new"
    for line, words in [
        (f"{runs}/own --out {model}", "--overwrite"),
        (f"{runs}/own --out {tmp_path} --overwrite", "holds other files"),
        (f"{runs}/own --out {model} --overwrite --dataset-dir {runs}/grown_data", "trained on"),
        (f"{runs}/own_data {new}", "no config.toml"),
        (f"{runs}/absent.pt {new}", "absent.pt does not exist"),
        (f"{runs}/own {new} --format torchrec", ".safetensors"),
        (f"{runs}/own {new}.pt", "add --format torchrec"),
        (f"{runs}/own {new} --pooling sum", "state dict"),
        (f"{runs}/full {new}.pt --format torchrec", "no DLRM"),
        (f"{tmp_path}/trap.pt {new}", "more than plain tensors"),
        (f"{tmp_path}/other.pt {new}", "no DLRM's state dict"),
        (f"{runs}/criteo.pt {new} --dataset-dir {runs}/own_data", "13 numeric"),
    ]:
        assert words in refusal(capsys, "export", line)
    assert files(tmp_path) == before
    hpcrec("export", runs / "encoded", "--overwrite --out", model)
    assert files(model) == files(model_of("encoded"))


@pytest.mark.parametrize(
    "name",
    ["model.json", "dense.safetensors", "tables.safetensors", "vocabulary/cat_1.safetensors"],
)
def test_a_truncated_model_is_refused(name, runs, model_of, tmp_path, capsys):
    model = shutil.copytree(model_of("own"), tmp_path / "model")
    (model / name).write_bytes((model / name).read_bytes()[:-4])
    message = refusal(capsys, "predict", model, runs / "own.csv", "--out", tmp_path / "out.csv")
    assert f"{name} is truncated" in message


@pytest.mark.parametrize("name", ["dense.safetensors", "tables.safetensors", "vocabulary"])
def test_a_model_made_of_two_exports_is_refused(name, model_of, tmp_path):
    """Only the weights differ between `own` and `twice`, and `grown` knows more values."""
    model = shutil.copytree(model_of("own"), tmp_path / "model")
    if name == "vocabulary":
        shutil.copytree(model_of("grown") / name, model / name, dirs_exist_ok=True)
    else:
        shutil.copy(model_of("twice") / name, model)
    with pytest.raises(package.InputError, match=f"{name}.* is damaged, changed or another"):
        package.load(model)


def test_a_description_may_be_reformatted_but_not_changed(model_of, tmp_path):
    path = shutil.copytree(model_of("criteo"), tmp_path / "model") / "model.json"
    content = json.loads(path.read_text())
    path.write_text(json.dumps(content))
    package.load(path.parent)
    path.write_text(json.dumps(content, sort_keys=True))  # Puts the table cat_10 before cat_2.
    with pytest.raises(package.InputError, match=r"model\.json is damaged, changed"):
        package.load(path.parent)


def test_a_stored_model_with_a_sparse_table_makes_its_untrained_rows_again():
    ids = {"cat_0": [5, 6, 70_000, 1_999_999, 1_234_567], "cat_1": [0, 1, 2, 0, 1]}
    scores = package.load(STORED / "sparse").predict({"int_0": np.linspace(0, 1, 5), **ids})
    of_its_run = [0.46767454, 0.47772201, 0.47507887, 0.48122325, 0.47771696]
    np.testing.assert_allclose(scores["probability"], of_its_run, rtol=0, atol=1e-6)


def test_checksums_stay_as_exported_models_have_them(tmp_path):
    model = shutil.copytree(STORED / "clicks", tmp_path / "model")
    (model / "vocabulary/large").write_bytes(np.arange(700_000, dtype="<i8").tobytes())
    checksums.add_checksums(model)
    sums = json.loads((model / "model.json").read_text())["checksums"]
    assert (sums["model.json"], sums["vocabulary/large"]) == (2321213351, 1583349521)
    assert sums["dense.safetensors"] == zlib.crc32((model / "dense.safetensors").read_bytes())


def test_a_loaded_model_outlasts_another_export_to_its_folder(runs, model_of, tmp_path):
    rows = pd.read_csv(runs / "new.csv")
    model = package.load(folder := shutil.copytree(model_of("own"), tmp_path / "model"))
    before = model.predict(rows)
    shutil.rmtree(folder)
    shutil.copytree(model_of("grown"), folder)
    assert model.predict(rows).equals(before)
    assert not package.load(folder).predict(rows).equals(before)
