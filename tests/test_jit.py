import sys

from tests.launch import run

KERNELS = """
from mpi4py import MPI

from hpcrec.jit import kernel

@kernel
def square(x):
    return x * x

@kernel
def sum_of_squares(count):
    return sum([square(x) for x in range(count)])

MPI.COMM_WORLD.Barrier()
assert sum_of_squares(4) == 14
print("compiled" if sum_of_squares.stats.cache_misses else "loaded")
"""


def test_one_rank_compiles_and_the_other_loads(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)
    output = run([sys.executable, tmp_path / "kernels.py"], ranks=2).stdout
    assert (output.count("compiled"), output.count("loaded")) == (1, 1)
