import pytest

from hpcrec.runtime.durations import seconds_in


@pytest.mark.parametrize(
    "text", ["90", "90:00", "1:30:00", "0-1:30", "0-01:30:00", "5400s", "1.5H"]
)
def test_ninety_minutes(text):
    assert seconds_in(text) == 5400


def test_days():
    assert seconds_in("2-3") == seconds_in("2.125d") == 51 * 3600


@pytest.mark.parametrize("text", ["", "-5", "1:2:3:4", "1h30", "soon", "1,5h"])
def test_others_are_refused(text):
    with pytest.raises(ValueError, match=text or None):
        seconds_in(text)
