"""The recipe `sequences` on users' histories, from lines to predictions."""

import json
import math
import sys
from collections import Counter
from itertools import pairwise

import numpy as np
import onnxruntime
import pyarrow.parquet as pq
import pytest

import hpcrec
from hpcrec.cli.main import main
from hpcrec.cli.parser import parse, train_config
from hpcrec.storage.tensor_files import TensorFile
from tests.histories import made_up_histories, write_lines
from tests.launch import losses, run, summary

COMMON = (
    "--recipe sequences --embedding-dim 8 --model-width 8 --max-session-length 5 --negatives 40 "
    "--epochs 2 --global-batch-size 32 --per-device-eval-batch-size 10 --cutoffs 1,5,30 "
    "--log-every 1 --dense-backend mpi --replicate-below 0"
)
MODELS = ("sasrec", "hstu")
# The last batch of 61 users leaves two of three ranks without one.
LOG = made_up_histories(59) | {"short": ["i1", "i2"], "new item": ["i3", "i4", "i5", "i6", "new"]}
LOG = {user.replace(" ", "_"): items for user, items in LOG.items()}


def exchanged(log):
    lasts = np.roll([items[-1] for items in log.values()], 1)
    return {user: [*log[user][:-1], last] for user, last in zip(log, lasts, strict=True)}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sequences")
    (folder / "brands.json").write_text(json.dumps({f"i{n}": [n % 4] for n in range(60)}))
    logs = {"data": LOG, "described": LOG, "exchanged": exchanged(LOG)}
    for name, log in logs.items():
        more = [f"--item-features={folder}/brands.json"] * (name != "data")
        lines = str(write_lines(folder / f"{name}.txt", log))
        assert main(["prepare", "sequences", lines, f"--out={folder / name}", *more]) == 0

    def train(out, flags, data="data"):
        places = f"--dataset-dir={folder / data}", f"--out={folder / out}"
        return ["train", *places, *f"{COMMON} {flags}".split()]

    def launch(ranks, commands):
        script, results = ["-m", "tests.training.ranks_sessions"], folder / "results.json"
        run([sys.executable, *script, json.dumps(commands), results], ranks)
        said = json.loads(results.read_text())
        assert all(s == 75 * name.endswith("stop") for name, (s, _) in said.items()), said

    three, one = {}, {}
    for name in MODELS:
        flags = f"--model {name}"
        three[name] = train(f"{name} 3", f"{flags} --no-cache --save-predictions")
        three[f"{name} stop"] = train(f"{name} resumed", f"{flags} --time-limit 1s")
        three[f"{name} resumed"] = train(f"{name} resumed", f"{flags} --cache-rows 9")
        one[name] = train(f"{name} 1", flags)
        one[f"{name} device"] = train(f"{name} device", f"{flags} --device cuda --kernels torch")
    one["patient"] = train("patient", "--epochs 40 --early-stopping-patience 1")
    launch(3, three)
    launch(None, one | {name: train(f"{name} run", "", name) for name in list(logs)[1:]})
    return folder


def exported(run):
    model = run.with_name(f"{run.name} model")
    assert model.exists() or main(["export", str(run), "--out", str(model)]) == 0
    return model


def weights(run):
    paths = (exported(run) / f"{name}.safetensors" for name in ("dense", "tables"))
    return {n: value.tobytes() for path in paths for n, value in TensorFile(path).tensors.items()}


def predicted(run, histories, folder, *flags):
    lines, out = write_lines(folder / "asked.txt", histories), folder / "answers.parquet"
    command = ["predict", exported(run), lines, "--out", out, "--top-k", 30, "--overwrite", *flags]
    assert main(list(map(str, command))) == 0
    found = pq.read_table(out).to_pydict()
    return dict(zip(found["session_id"], found["items"], strict=True))


def plain_metrics(lists):
    figures, catalogue = Counter(), {item for items in LOG.values() for item in items}
    for k in (1, 5, 10, 30):
        for user, items in lists.items():
            place = items.index(LOG[user][-1]) + 1 if LOG[user][-1] in items[:k] else math.inf
            figures[f"recall@{k}"] += (place <= k) / len(LOG)
            figures[f"ndcg@{k}"] += 1 / math.log2(1 + place) / len(LOG)
            figures[f"mrr@{k}"] += 1 / place / len(LOG)
        figures[f"coverage@{k}"] = len({i for own in lists.values() for i in own[:k]}) / len(
            catalogue
        )
    return figures


def assert_same(figures, expected):
    assert {name: figures[name] for name in expected} == pytest.approx(dict(expected))


HISTORIES = {user: items[:-1] for user, items in LOG.items()}


@pytest.mark.parametrize("name", ["sasrec 3", "hstu 1", "described run"])
def test_the_metrics_follow_from_the_output_of_predict(lab, name, tmp_path):
    lists, figures = predicted(lab / name, HISTORIES, tmp_path), summary(lab / name)["test"]
    assert list(lists) == list(LOG) and figures["samples"] == len(LOG)
    assert all(len({*lists[user]} - {*seen}) == 30 for user, seen in HISTORIES.items())
    assert_same(figures, plain_metrics(lists))
    repeats = sum(items[-1] in items[:-1] for items in LOG.values())
    assert figures["repeated_targets"] == repeats > 0 < figures["recall@5"]
    assert (summary(lab / name)["val"]["skipped"], figures["skipped"]) == (1, 0)


def test_seen_items_come_back_on_request(lab, tmp_path):
    run, out = lab / "sasrec 1", tmp_path / "figures.json"
    lists = predicted(run, HISTORIES, tmp_path, "--exclude-seen", "false")
    assert any({*lists[user]} & {*seen} for user, seen in HISTORIES.items())
    assert main(["evaluate", str(run), "--exclude-seen", "false", "--out", str(out)]) == 0
    assert_same(json.loads(out.read_text())["test"], plain_metrics(lists))
    model, table = hpcrec.load(exported(run)), {"user": ["u3"] * 99, "item": ["i7"] * 99}
    for excludes in (None, False):
        (items,) = model.predict(table, top_k=99, exclude_seen=excludes)["items"].to_pylist()
        assert ("i7" in items) == (excludes is False) and "new" in items


def test_the_recipe_exports_to_onnx(lab, tmp_path):
    command = ["export", str(lab / "sasrec 1"), "--format=onnx", f"--out={tmp_path / 'onnx'}"]
    assert main(command) == 0
    session = onnxruntime.InferenceSession(tmp_path / "onnx/model.onnx")
    (items,) = session.run(["items"], {"item": np.array([HISTORIES["u5"]], object)})[0]
    assert items.tolist() == predicted(lab / "sasrec 1", HISTORIES, tmp_path)["u5"][:20]


def test_the_baselines_count_whole_histories_and_pass_over_seen_items(lab):
    trained = [items[:-2] for items in LOG.values()]
    counts = Counter(item for items in trained for item in items)
    pairs = Counter(pair for items in trained for pair in pairwise(items))
    popular, expected = sorted(counts, key=lambda item: (-counts[item], item)), {}
    for user, seen in HISTORIES.items():
        after = sorted(popular, key=lambda item, last=seen[-1]: -pairs[last, item])
        for name, items in {"popular": popular, "successors": after}.items():
            expected.setdefault(name, {})[user] = [item for item in items if item not in seen]
    found = summary(lab / "hstu 3")["test"]["baselines"]
    assert found.keys() == expected.keys()
    for name, lists in expected.items():
        assert_same(found[name], plain_metrics(lists))


def test_exchanging_the_test_items_changes_no_weight(lab):
    runs = lab / "described run", lab / "exchanged run"
    assert weights(runs[0]) == weights(runs[1])
    assert summary(runs[0])["val"] == summary(runs[1])["val"]
    assert summary(runs[0])["test"]["loss"] != summary(runs[1])["test"]["loss"]


@pytest.mark.parametrize("model", MODELS)
def test_stops_and_the_cache_change_nothing(lab, model):
    resumed, reference = lab / f"{model} resumed", lab / f"{model} 3"
    assert summary(resumed)["restarts"] == 1 and summary(resumed)["cache"]["evictions"]
    assert losses(resumed).tolist() == losses(reference).tolist()
    assert weights(resumed) == weights(reference)


@pytest.mark.parametrize("other", ["3", "device"])
@pytest.mark.parametrize("model", MODELS)
def test_ranks_and_devices_change_only_rounding(lab, model, other):
    found, reference = lab / f"{model} {other}", lab / f"{model} 1"
    np.testing.assert_allclose(losses(found), losses(reference), atol=1e-4, rtol=0)
    assert summary(found)["test"]["loss"] == pytest.approx(summary(reference)["test"]["loss"], 1e-4)
    windows = sum(math.ceil(max(len(items) - 3, 0) / 4) for items in LOG.values())
    assert summary(found)["train"]["samples"] == 2 * windows > 2 * len(LOG)


def test_few_histories_get_the_recipe_with_a_smaller_batch(lab):
    def chosen(*flags):
        return train_config(parse(["train", "--dataset-dir", str(lab / "data"), *flags]))

    assert chosen() == chosen("--recipe=sequences") and chosen().days.exclude_seen
    flags = "--min-epoch-steps=10", "--min-epoch-steps=0", "--global-batch-size=99"
    assert [chosen(flag).reader.global_batch_size for flag in flags] == [6, 128, 99]
    assert chosen(f"--recipe={lab}/sasrec 1/config.toml").reader.global_batch_size == 32


def test_early_stopping_tests_the_best_epoch(lab):
    result = summary(lab / "patient")
    *_, best, last = result["val_by_step"]
    assert (result["ended_by"], result["best_step"]) == ("early_stopping", best["step"])
    assert last["ndcg@10"] <= best["ndcg@10"] and result["test"]["samples"] == len(LOG)


def test_plan_and_report_take_histories(lab, capsys):
    assert main(["plan", "--dataset-dir", str(lab / "data"), "--ranks=2", *COMMON.split()]) == 0
    steps = summary(lab / "sasrec 1")["train"]["steps"] // 2
    assert f"{steps} steps an epoch" in (said := capsys.readouterr().out) and "--mem=" in said
    assert main(["report", str(lab / "sasrec 1"), str(lab / "hstu 1")]) == 0
    said = capsys.readouterr().out
    assert "test NDCG@10" in said and f"{summary(lab / 'hstu 1')['test']['ndcg@10']:.4f}" in said
