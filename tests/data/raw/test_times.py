from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from hpcrec.data.raw.text.cells import Cells
from hpcrec.data.raw.text.times import NO_TIME, parse_times, stored_times
from hpcrec.errors import InputError


def parsed(texts, time_format=None, unit=None):
    return parse_times(Cells.of(pa.array(texts)), time_format, unit).tolist()


def test_iso_spellings_equal_pandas():
    random = np.random.default_rng(0)
    moments = random.integers(-9 * 10**18, 9 * 10**18, 3000).astype("M8[ns]").astype(str)
    zones = ["", "Z", "+02:00", "-0330", "+05", " +01:00", " UTC"]
    texts = ["2000-02-29", "2100-03-01", "2024/1/2 3:04"]
    for moment in moments.tolist():
        length = random.choice([10, 16, 19, 21, 23, 26, 29])
        text = moment[:length].replace("T", random.choice(["T", " "]))
        texts.append(text + str(random.choice(zones)) * int(length > 10))
    # After " UTC", pandas drops the nanoseconds.
    assert parsed(texts) == [pd.Timestamp(text.replace(" UTC", "Z")).value for text in texts]


def test_epoch_numbers_are_told_apart_by_size():
    texts = ["1396867869.277", "1396867869277", "1396867869277000.0", "1396867869277000000"]
    assert set(parsed([*texts, "1.396867869277e+12", "1396867869,277"])) == {1396867869277 * 10**6}
    assert parsed(["2014040112"], unit="s") == parsed(["2014040112000"]) == [2014040112 * 10**9]
    assert parsed(["5", "-1.5", "20240102"], unit="ms") == [
        5 * 10**6,
        -15 * 10**5,
        20240102 * 10**6,
    ]


@pytest.mark.parametrize(
    "text",
    [
        "", "01/02/2024", "2023-02-29", "1900-02-29", "2024-13-01", "2024-01-00", "2024-01",
        "2024-01-02T24:00", "2024-01-02T10:60", "2024-01-02 13:00 PM", "2024-01-02 10:00 CET",
        "2024-01-02T", "2024-01-021", "0001-01-01", "0", "20240102", "202401021530",
        "20240102153000", "2014040112", "2404011230", "1999123123", "2014040112305999",
        "1.39687E+12", "1396867869x", "99999999999999999999",
    ],
)  # fmt: skip
def test_nothing_is_guessed(text):
    assert parsed([text]) == [NO_TIME]


def test_a_format_says_what_a_spelling_means():
    times = parsed(["01/02/2024 10:00", "30/02/2024 10:00"], "%d/%m/%Y %H:%M")
    assert times == [pd.Timestamp("2024-02-01 10:00").value, NO_TIME]


@pytest.mark.parametrize(
    ("text", "time_format", "words"),
    [
        ("01/02/2024", "%d/%M/%Y", "no month"),
        ("01/02/2024", "dd/MM/yyyy", "no month"),
        ("01/02/2024 03:00 PM", "%d/%m/%Y %H:%M %p", "morning from afternoon"),
        ("01/02/2024 12:00", "%d/%m/%Y %I:%M", "morning from afternoon"),
    ],
)
def test_a_format_that_would_misplace_clicks_is_refused(text, time_format, words):
    with pytest.raises(InputError, match=words):
        parsed([text], time_format)


def test_stored_dates_and_timestamps():
    wanted = [pd.Timestamp("2024-02-01").value, NO_TIME, NO_TIME]
    dates = pa.array([date(2024, 2, 1), None, date(9999, 1, 1)])
    assert stored_times(dates).tolist() == wanted
    assert stored_times(dates.cast(pa.timestamp("s"))).tolist() == wanted
