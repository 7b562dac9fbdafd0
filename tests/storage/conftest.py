import shutil

import pytest

from tests.storage.project import build


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    return build(tmp_path_factory.mktemp("project"))


@pytest.fixture
def project(built, tmp_path, monkeypatch):
    """A copy of it as the working folder."""
    shutil.copytree(built, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    for config in tmp_path.glob("*/config.toml"):
        config.write_text(config.read_text().replace(str(built), str(tmp_path)))
    return tmp_path
