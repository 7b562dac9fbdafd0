"""The manual's links lead somewhere, and its quick start works as it is written."""

import csv
import json
import os
import re
import sys

import pytest

from tests.forks.servers import forking_python
from tests.launch import ROOT, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)


def prose(page):
    return CODE_BLOCK.sub("", page.read_text())


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", prose(page))
    return [target for target in targets if "://" not in target]


def resolves(link, page):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchors(target).count(anchor) == 1)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_resolve(page):
    assert links(page)
    assert [link for link in links(page) if not resolves(link, page)] == []


def test_the_readme_leads_to_every_page():
    assert {f"docs/{page.name}" for page in PAGES[1:]} <= set(links(PAGES[0]))


def test_pages_that_code_and_scripts_name_exist():
    folders = ("benchmarks", "envs", "examples", "hpcrec", "slurm", "wrappers")
    files = [path for folder in folders for path in (ROOT / folder).rglob("*") if path.is_file()]
    named = {
        link.decode()
        for path in files
        if "__pycache__" not in path.parts
        for link in re.findall(rb"docs/\w+\.md(?:#[\w-]+)?", path.read_bytes())
    }
    assert named
    assert [link for link in named if not resolves(link, PAGES[0])] == []


def test_the_quick_start_leads_from_a_csv_to_scores(tmp_path):
    # Stands for the installed command, so that this checkout is what runs.
    command = tmp_path / "bin/hpcrec"
    command.parent.mkdir()
    command.write_text(f'#!/bin/sh\nexec "{forking_python()}" -m hpcrec "$@"\n')
    command.chmod(0o755)
    path = os.pathsep.join([str(command.parent), str(ROOT / "wrappers"), os.environ["PATH"]])
    interpreters = {"sh": ["bash", "-e"], "python": [sys.executable]}

    for language, code in CODE_BLOCK.findall((ROOT / "docs/quickstart.md").read_text()):
        # MPIEXEC_TIMEOUT ends a stuck mpirun, which a signal to its shell would not reach.
        script = [*interpreters[language], "-c", code]
        result = run(script, cwd=tmp_path, PATH=path, MPIEXEC_TIMEOUT="400")
        assert "warning" not in (result.stdout + result.stderr).lower()

    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert summary["ranks"] == 2 and summary["test"]["auroc"] > 0.6
    assert "<svg" in (tmp_path / "report.html").read_text()
    rows, scores = (
        list(csv.DictReader((tmp_path / name).read_text().splitlines()))
        for name in ("new.csv", "scores.csv")
    )
    assert [score["id"] for score in scores] == [row["id"] for row in rows]
    assert all(0 < float(score["probability"]) < 1 for score in scores)
