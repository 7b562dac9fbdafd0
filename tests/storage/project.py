"""A tiny log of each kind, with its dataset, run and model."""

import shlex
from contextlib import chdir

import numpy as np

from hpcrec.cli.main import main

COLUMNS = "--label click --dense price --categorical user,item --split 0.6,0.2,0.2"
PREPARE = f"prepare table log.csv {COLUMNS}"
PREPARE_DAYS = "prepare yoochoose"
TRAIN = (
    "train --dense-backend mpi --embedding-dim 4 --dense-arch-layer-sizes 4 "
    "--over-arch-layer-sizes 4,1 --global-batch-size 30 --log-every 1"
)
TRAIN_DAYS = "train --dense-backend mpi --embedding-dim 8 --epochs 1 --days 1"


def status_of(line):
    return main(shlex.split(line))


def hpcrec(line):
    assert status_of(line) == 0, line


def refusal(capture, line, status=2):
    capture.readouterr()
    assert status_of(line) == status, line
    said = capture.readouterr().err
    assert "Traceback" not in said
    return said


def click_log(rows, seed=0):
    random = np.random.default_rng(seed)
    cells = random.integers([2, 100, 40, 20], size=(rows, 4))
    return "click,price,user,item\n" + "".join(f"{c},{p},u{u},i{i}\n" for c, p, u, i in cells)


def build(folder):
    with chdir(folder):
        (folder / "log.csv").write_text(click_log(200))
        hpcrec(f"{PREPARE} --out data")
        hpcrec(f"{TRAIN} --dataset-dir data --out run")
        hpcrec("export run --out model")
        hpcrec("synth yoochoose clicks.dat --rows 600")
        hpcrec(f"{PREPARE_DAYS} clicks.dat --out days")
    return folder


def files(folder):
    paths = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def write(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f'{{"theirs": "{name}"}}\n')


def zero(path, start, count):
    with path.open("r+b") as file:
        file.seek(start)
        file.write(bytes(min(count, path.stat().st_size - start)))
