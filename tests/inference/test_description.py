"""A model gets the oldest version whose readers score it correctly."""

import json

import pytest

from hpcrec.inference.description import DESCRIPTION, Description


@pytest.mark.parametrize(
    ("rule", "boost", "repeats", "version"),
    [("wide", 3, 0, 3), ("near", 3, 0, 2), ("wide", 0, 0, 1), ("near", 0, 4, 3)],
)
def test_only_the_newer_boosts_need_version_3(rule, boost, repeats, version, tmp_path):
    settings = {"successor_rule": rule, "successor_boost": boost, "repeat_boost": repeats}
    Description("next_item", settings, {}, None, {}, {}).write(tmp_path)
    assert json.loads((tmp_path / DESCRIPTION).read_text())["version"] == version
