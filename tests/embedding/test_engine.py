import sys

import pytest

from tests.data.one_rank import WORLD
from tests.embedding.ranks_engine import check
from tests.launch import run


@pytest.mark.parametrize("optimizer", ["adam", "adagrad"])
def test_mixed_widths_train_as_in_plain_pytorch(optimizer, tmp_path):
    check(WORLD, optimizer, tmp_path)


def test_every_sharding_gives_the_same_bits_on_three_ranks(tmp_path):
    run([sys.executable, "-m", "mpi4py", "-m", "tests.embedding.ranks_engine", tmp_path], ranks=3)
