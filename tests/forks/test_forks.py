"""A fork behaves as a new Python does, wherever one is used."""

import signal
import sys

import pytest

from tests.launch import run

IS_FORK = "import sys; print('torch' in sys.modules)"


def python(script, *arguments, **options):
    return run([sys.executable, "-c", script, *arguments], check=False, **options)


def test_arguments_folder_variables_streams_and_status(tmp_path):
    script = "import os, sys; print(sys.argv, os.getcwd(), os.environ['OWN']); sys.exit('failed')"
    fork, new = (python(script, "a b", cwd=tmp_path, OWN="1", cold=cold) for cold in (False, True))
    assert (fork.returncode, fork.stdout, fork.stderr) == (new.returncode, new.stdout, new.stderr)
    assert (fork.returncode, fork.stderr) == (1, "failed\n")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_signal_that_ends_the_fork_ends_its_client(number):
    assert python(f"import signal; signal.raise_signal({number:d})").returncode == -number


def test_a_variable_that_acts_on_imports_gives_a_new_python():
    assert python(IS_FORK).stdout == "True\n"
    assert python(IS_FORK, OMP_NUM_THREADS="2").stdout == "False\n"


def test_ranks_are_forks_with_hashes_of_their_own():
    script = "import os, sys; assert 'torch' in sys.modules; os.write(1, b'%d ' % hash('text'))"
    assert len(set(python(script, ranks=3).stdout.split())) == 3
