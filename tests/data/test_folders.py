import pytest

from hpcrec.data.folders import list_files
from tests.log import logged


@pytest.mark.parametrize(
    ("mark", "warning"),
    [("_delta_log", "deleted rows"), (".hoodie", "deleted rows"), ("_temporary", "not finished")],
)
def test_files_that_may_not_be_the_tables_rows_get_a_warning(tmp_path, mark, warning):
    (part := tmp_path / "part-0.parquet").touch()
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / mark).mkdir()
    with logged() as said:
        assert list_files(tmp_path) == [part]
        assert not said
        (tmp_path / mark / "0").touch()
        assert list_files(tmp_path) == [part]
    assert warning in said[0]
