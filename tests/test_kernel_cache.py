"""Compiled kernels on a disk that several nodes share."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import numba
import pytest

SOURCE = """
from hpcrec.jit import kernel

@kernel
def grow(number):
    return number * {factor}
"""


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(numba.config, "CACHE_LOCATOR_CLASSES", "", raising=False)
    (path := tmp_path / "kernels.py").write_text(SOURCE.format(factor=2))
    return path


def on_a_new_node(source):
    return runpy.run_path(str(source), run_name=__name__)["grow"]


def test_nodes_that_compile_at_once_do_not_get_each_others_code(source):
    first = on_a_new_node(source)
    assert first(3) == 6
    folder = Path(first.stats.cache_path)
    # The second node sees nothing of the first yet, and the first one's index arrives last.
    indexes = {path: path.read_bytes() for path in folder.glob("*.nbi")}
    for path in indexes:
        path.unlink()
    assert on_a_new_node(source)(0.25) == 0.5
    for path, content in indexes.items():
        path.write_bytes(content)

    later = on_a_new_node(source)
    assert (later(3), later(0.25)) == (6, 0.5)
    assert [signature[0].name for signature in later.signatures] == ["int64", "float64"]
    assert later.stats.cache_hits.total() == 2


def test_an_edited_kernel_is_compiled_again(source):
    assert on_a_new_node(source)(3) == 6
    source.write_text(SOURCE.format(factor=10))
    assert on_a_new_node(source)(3) == 30


@pytest.mark.parametrize("kept_bytes", [0, 100])
def test_a_truncated_file_is_compiled_again(source, kept_bytes):
    first = on_a_new_node(source)
    assert first(3) == 6
    (path,) = Path(first.stats.cache_path).glob("*.nbc")
    path.write_bytes(path.read_bytes()[:kept_bytes])
    assert on_a_new_node(source)(3) == 6


def test_a_cached_kernel_runs_without_the_compiler_and_a_new_type_still_compiles(source):
    program = (
        "import sys, numpy, kernels; print(kernels.grow(numpy.arange(3)).sum(),"
        "'numba.np.arraymath' in sys.modules, kernels.grow(*eval(sys.argv[1])))"
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": numba.config.CACHE_DIR}
    environment["PYTHONPATH"] = os.pathsep.join([str(source.parent), *sys.path])
    printed = [
        subprocess.check_output([sys.executable, "-c", program, given], env=environment, text=True)
        for given in ("[4]", "[0.25]")
    ]
    assert printed == ["6 True 8\n", "6 False 0.5\n"]
