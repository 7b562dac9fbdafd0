"""Commands that start no MPI, in the tests' own process."""

import pyarrow.parquet as pq

from hpcrec.cli.main import main


def _words(parts):
    return [word for part in parts for word in (part.split() if type(part) is str else [str(part)])]


def hpcrec(*parts):
    assert main(_words(parts)) == 0


def refusal(capsys, *parts):
    capsys.readouterr()
    assert main(_words(parts)) == 2
    return capsys.readouterr().err


def predicted(folder, model, *parts):
    hpcrec("predict", model, *parts, "--overwrite --out", folder / "scores.parquet")
    return pq.read_table(folder / "scores.parquet")
