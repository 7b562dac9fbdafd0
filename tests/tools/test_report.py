"""Reports on run folders that are edited copies of one from the first release."""

import io
import json
import os
import shutil
import tomllib
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from hpcrec.cli.main import main
from tests.launch import ROOT

FIRST_RELEASE = ROOT / "tests/checkpoints/format_1"
SVG = "{http://www.w3.org/2000/svg}"


def make_run(folder, summary=(), **settings):
    shutil.copytree(FIRST_RELEASE, folder, ignore=shutil.ignore_patterns("checkpoints"))
    settings = tomllib.loads((folder / "config.toml").read_text()) | settings
    lines = [f"{name} = {json.dumps(value)}\n" for name, value in settings.items()]
    (folder / "config.toml").write_text("".join(lines))
    content = json.loads((folder / "summary.json").read_text())
    for key, value in dict(summary).items():
        merges = isinstance(content.get(key), dict) and isinstance(value, dict)
        content[key] = content[key] | value if merges else value
    (folder / "summary.json").write_text(json.dumps(content))
    return folder


@pytest.fixture
def report(capsys):
    def call(*arguments, status=0):
        assert main(["report", *map(str, arguments)]) == status
        return capsys.readouterr()

    return call


@pytest.fixture
def table(report):
    return lambda *runs: pd.read_csv(io.StringIO(report(*runs, "--format", "csv").out))


def test_a_run_of_the_first_release(table):
    (row,) = table(FIRST_RELEASE).to_dict("records")
    assert row == {
        "run": "format_1",
        "dataset": "random",
        "ranks": 1,
        "global batch": 20,
        "learning rate": 0.005,
        "cache": "1%",
        "val AUROC": pytest.approx(0.519181586),
        "test AUROC": pytest.approx(0.372395833),
        "test log loss": pytest.approx(0.704780362),
        "samples/s": pytest.approx(9.31932995),
        "hit rate": 0.8,
        "memory GB": pytest.approx(0.57073664),
    }


def test_seeds_share_a_row_and_other_differences_get_a_column(tmp_path, table, report):
    aurocs = [0.71, 0.74, 0.72]
    for seed, auroc in enumerate(aurocs):
        scratch = {"store_dir": f"/scratch/{seed}"}
        make_run(tmp_path / f"a_{seed}", {"test": {"auroc": auroc}}, seed=seed, **scratch)
    make_run(tmp_path / "b", {"versions": {"torch": "2.5"}}, eviction="dataset", dcn_num_layers=3)
    make_run(tmp_path / "c", {"versions": {"torch": "2.6"}}, eviction="dataset")

    rows = table(tmp_path, tmp_path / "b")
    assert rows["run"].tolist() == ["a_*", "b", "c"]  # A repeated seed is no evidence of spread.
    assert rows["seeds"].tolist() == [3, 1, 1]
    assert rows["eviction"].tolist() == ["lfu", "dataset", "dataset"]
    assert rows["torch"].tolist() == ["?", "2.5", "2.6"]
    assert not {"dcn num layers", "epochs", "seed"} & set(rows)
    assert rows["test AUROC"][0] == pytest.approx(np.mean(aurocs))
    assert rows["test AUROC deviation"][0] == pytest.approx(np.std(aurocs, ddof=1))
    output = report(tmp_path)
    assert "0.7233 ± 0.0153" in output.out
    assert not output.err


@pytest.mark.parametrize(
    ("one", "other", "warns"),
    [
        ({}, {"test": {"samples": 41}}, True),
        ({}, {"identity": {"training_files": "other"}}, True),
        ({"test_fingerprint": "a"}, {"test_fingerprint": "b"}, True),
        ({"test_fingerprint": "a"}, {"test_fingerprint": "a", "dataset_fingerprint": "x"}, False),
        ({"test_fingerprint": "a"}, {}, False),
        ({"days": {"2": {"samples": 9}}}, {"days": {"3": {"samples": 9}}}, True),
    ],
)
def test_different_test_sets_get_a_warning(tmp_path, report, one, other, warns):
    output = report(make_run(tmp_path / "a", one), make_run(tmp_path / "b", other))
    assert ("different test sets" in output.err) is warns


def test_unfinished_runs(tmp_path, table):
    for name in ("live", "killed"):
        run = make_run(tmp_path / name)
        (run / "summary.json").unlink()
        (run / ".lock").touch()
        launches = [{"seconds": 60, "ranks": 2}, {"seconds": 30, "ranks": 4}]
        (run / "launches.json").write_text(json.dumps({"launches": launches}))
        with (run / "metrics.jsonl").open("a") as log:
            log.write('{"step": 9, "loss": 0.6, "hit_rate": 0.5, "val": {"auroc": 0.7}}\n{"ste')
    os.utime(tmp_path / "killed/.lock", (0, 0))
    (make_run(tmp_path / "new") / "summary.json").unlink()
    (tmp_path / "new/metrics.jsonl").write_text("")

    rows = table(tmp_path, "--html", tmp_path / "page.html").set_index("run")
    assert rows["status"].to_dict() == {
        "killed": "stopped at step 9",
        "live": "running at step 9",
        "new": "stopped at step 0",
    }
    wanted = {"ranks": 4, "val AUROC": 0.7, "hit rate": 0.5, "seconds": 90, "restarts": 1}
    assert rows.loc["live", list(wanted)].to_dict() == wanted


def test_session_runs_give_their_mean_over_days(tmp_path, table):
    days = {"179": (0.2, 0.1), "180": (0.4, 0.3)}
    days = {day: {"samples": 5, "recall@20": r, "ndcg@20": n} for day, (r, n) in days.items()}
    recalls = [0.1, 0.2, 0.35, 0.4]
    history = [{"step": step, "recall@20": recall} for step, recall in enumerate(recalls, 1)]
    run = make_run(tmp_path / "run", {"days": days, "test": None, "val_by_step": history})
    rows = table(run, "--svg-dir", tmp_path)
    assert rows[["recall@20", "NDCG@20"]].iloc[0].tolist() == pytest.approx([0.3, 0.2])
    assert read_off(tmp_path / "recall.svg", "run") == pytest.approx(recalls, rel=5e-3)
    assert read_off(tmp_path / "recall_by_day.svg", "run") == pytest.approx([0.2, 0.4], rel=5e-3)


def test_results_come_first_and_unused_settings_are_blank(tmp_path, table, report):
    make_run(tmp_path / "a", interaction="dcn", dcn_num_layers=2, dcn_low_rank_dim=8)
    make_run(tmp_path / "b", interaction="dcn", dcn_num_layers=4, dcn_low_rank_dim=8)
    make_run(tmp_path / "c", dcn_num_layers=5)
    make_run(tmp_path / "d", max_session_length=20, layers=1)
    make_run(tmp_path / "e", max_session_length=20, layers=3)
    rows = table(tmp_path).astype(object).fillna("")
    assert list(rows)[:3] == ["run", "val AUROC", "test AUROC"]
    assert rows["interaction"].tolist() == ["dcn", "dcn", "dot", "", ""]
    assert rows["dcn num layers"].tolist() == [2, 4, "", "", ""]
    assert rows["layers"].tolist() == ["", "", "", 1, 3]
    assert "dcn low rank dim" not in rows
    lines = report(tmp_path, "--format", "markdown").out.splitlines()
    assert len({(len(line), line.count("|"), line[-1]) for line in lines}) == 1


def read_off(chart, label):
    """A line's heights, by the labels of the grid, as a reader would find them."""
    root = ElementTree.parse(chart).getroot()
    ticks = [text for text in root.iter(f"{SVG}text") if text.get("text-anchor") == "end"]
    places = [-(float(tick.get("y")) - 4) for tick in ticks]
    values = [float(tick.text.rstrip("%").replace(",", "")) for tick in ticks]
    (line,) = (one for one in root.iter(f"{SVG}g") if one.findtext(f"{SVG}title") == label)
    heights = [-float(dot.get("cy")) for dot in line.iter(f"{SVG}circle")]
    return np.interp(heights, places, values)


def test_plots_show_the_figures(tmp_path, report):
    def run(name, speed, hits, ranks=1, **settings):
        bins = [{"predicted": 0.1, "observed": 0.2}, {"predicted": 0.5, "observed": 0.4}]
        summary = {"train": {"samples_per_second": speed}, "cache": {"hit_rate": hits}}
        make_run(tmp_path / name, summary | {"ranks": ranks, "test_calibration": bins}, **settings)

    run("large", 900, 0.9, cache_ratio=0.5)
    run("small", 400, 0.6)
    run("small again", 600, 0.6, seed=1)
    run("none", 300, 0.1, cache_rows=0)
    run("two ranks", 800, 0.6, ranks=2)
    plots = tmp_path / "new/plots"
    report(tmp_path, "--svg-dir", plots, "--html", tmp_path / "page.html")

    for name, label, expected in [
        ("hit_rate_by_cache", "measured", [10, 60, 90]),
        ("speed_by_cache", "measured", [300, 500, 900]),
        ("scaling", "measured", [500, 800]),
        ("calibration", "two ranks: ranks 2, cache 1%", [0.2, 0.4]),
        ("loss", "two ranks: ranks 2, cache 1%", [0.70722]),
        ("auroc", "two ranks: ranks 2, cache 1%", [0.51918]),
    ]:
        assert read_off(plots / f"{name}.svg", label) == pytest.approx(expected, rel=5e-3)
    assert "dense: 756 ms" in (plots / "phases.svg").read_text()
    assert (tmp_path / "page.html").read_text().count("<svg") == len(list(plots.iterdir())) == 7


def test_names_stay_text(tmp_path, report, table):
    name = '=1+1 <img src=x> a|b "q" & \x1b[0m\n'
    make_run(tmp_path / name, dataset_dir="/data/@<b>")
    make_run(tmp_path / "plain", {"test": {"samples": 1}})
    spelled = name.replace("\x1b", "\\x1b").replace("\n", "\\n")

    assert table(tmp_path).iloc[0][["run", "dataset"]].tolist() == [f"'{spelled}", "'@<b>"]
    assert len(report(tmp_path).out.splitlines()) == 3
    markdown = report(tmp_path, "--format", "markdown", "--html", tmp_path / "page.html").out
    assert "<" not in markdown
    assert len({line.replace("\\|", "").count("|") for line in markdown.splitlines()}) == 1

    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.extend([tag, *dict(attributes)])
    parser.handle_data = texts.append
    parser.feed((tmp_path / "page.html").read_text())
    assert spelled in texts
    assert not {"img", "b", "script", "link", "src", "href"} & set(tags)


def test_bad_input_is_named(tmp_path, report):
    assert "there is no run in" in report(tmp_path, status=2).err
    run = make_run(tmp_path / "run", {"format_version": 9})
    assert "absent does not exist" in report(run, tmp_path / "absent", status=2).err
    assert "Upgrade hpcrec" in report(run, status=2).err
    (run / "summary.json").write_text("{")
    assert "summary.json is damaged" in report(run, status=2).err
    (tmp_path / "empty").mkdir()
    assert "no run in" in report(FIRST_RELEASE, tmp_path / "empty", status=2).err
    (run / "summary.json").unlink()
    (run / "config.toml").write_text("seed =")
    assert "config.toml is damaged" in report(run, status=2).err


def test_the_page_replaces_no_other_kind_of_file(tmp_path, report):
    summary = make_run(tmp_path / "run") / "summary.json"
    before = summary.read_text()
    assert "End it in .html" in report(tmp_path, "--html", summary, status=2).err
    assert "is a file" in report(tmp_path, "--svg-dir", summary, status=2).err
    assert summary.read_text() == before


def test_a_diverged_seed_and_a_rate_for_the_dense_layers(tmp_path, table):
    for seed, (loss, predicted) in enumerate([(0.5, 0.1), (np.inf, np.nan)]):
        bins = [{"predicted": predicted, "observed": 0.2}]
        summary = {"test": {"log_loss": loss}, "test_calibration": bins}
        make_run(tmp_path / str(seed), summary, seed=seed, dense_learning_rate=2)
    (row,) = table(tmp_path, "--html", tmp_path / "page.html").to_dict("records")
    assert (row["test log loss"], row["dense learning rate"]) == (np.inf, 2)
