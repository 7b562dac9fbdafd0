"""A model gets the oldest version whose readers score it correctly."""

import json

import pytest

from hpcrec.inference.description import DESCRIPTION, Description


@pytest.mark.parametrize(
    ("rule", "boost", "version"), [("wide", 3, 3), ("near", 3, 2), ("wide", 0, 1)]
)
def test_only_wide_successors_need_version_3(rule, boost, version, tmp_path):
    settings = {"successor_rule": rule, "successor_boost": boost}
    Description("next_item", settings, {}, None, {}, {}).write(tmp_path)
    assert json.loads((tmp_path / DESCRIPTION).read_text())["version"] == version
