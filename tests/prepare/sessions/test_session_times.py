"""Session logs without a header, and times that are spelled oddly, tie or stray."""

from datetime import datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hpcrec.cli.main import main
from hpcrec.comm.world import World
from hpcrec.data.config import DatasetConfig
from hpcrec.data.sessions.config import DaysConfig
from hpcrec.data.sessions.days import open_days
from tests.prepare.checking import contents

# Three days, from 30 March to 1 April. The file has each session's clicks backwards.
CLICKS = [
    (session, (3 * session + step) % 11, datetime(2024, 3, 30, 11 + step) + timedelta(session % 3))
    for session in range(45)
    for step in (2, 1, 0)
]


def prepare(out, lines, *flags, header="s,i,t\n", time="t"):
    if isinstance(lines, pa.Table):
        pq.write_table(lines, log := out.with_suffix(".parquet"))
    else:
        (log := out.with_suffix(".csv")).write_text(header + "".join(f"{one}\n" for one in lines))
    roles = "--session", "s", "--item", "i", "--time", time
    return main(["prepare", "sessions", str(log), *roles, *flags, "--out", str(out)])


def items(folder):
    paths = sorted(folder.glob("[0-9]*/*.parquet"))
    return [
        (p.parent.name, pq.read_table(p, columns=["session_id", "item_id-list"])) for p in paths
    ]


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    out = tmp_path_factory.mktemp("clean") / "out"
    assert prepare(out, (f"{s},{i},{t}" for s, i, t in CLICKS)) == 0
    return out


def stored(folder):
    return {path: data for path, data in contents(folder).items() if path.suffix != ".json"}


@pytest.mark.parametrize(
    "spelling",
    [
        "%d %b %Y %H:%M:%S",
        "%d.%m.%Y %H:%M",
        "%d/%m/%Y %H:%M",
        "%m/%d/%Y %I:%M %p",
        '"%a, %d %b %Y %H:%M:%S GMT"',
        '"%B %d, %Y at %I:%M%p"',
        "%d/%b/%Y:%H:%M:%S +0000",
        "%a %b %d %H:%M:%S %Y",
        "%Y%m%dT%H%M%SZ",
    ],
)
def test_dates_that_have_one_reading_need_no_flag(tmp_path, clean, spelling):
    assert prepare(tmp_path / "out", (f"{s},{i},{t:{spelling}}" for s, i, t in CLICKS)) == 0
    assert stored(tmp_path / "out") == stored(clean)


def test_dates_that_have_two_readings_need_a_format(tmp_path, capsys):
    assert prepare(tmp_path / "out", (f"{s},{i},01/04/2024 {t:%H:%M}" for s, i, t in CLICKS)) == 2
    message = capsys.readouterr().err
    assert "the day or the month may come first" in message and "--bad-rows" not in message


def test_a_log_without_a_header(tmp_path, clean):
    lines = (f"{s}::{i:.1E}::4::{t}".replace("E+0", "E") for s, i, t in CLICKS)  # Spark's doubles
    assert prepare(tmp_path / "out", lines, "--columns", "s,i,rating,t", header="") == 0
    assert stored(tmp_path / "out") == stored(clean)


@pytest.mark.parametrize(
    "offset",
    [
        lambda t: 30_000 * t.hour,
        lambda t: t.hour / 8,
        lambda t: f"{t:%H:%M}",
        datetime.time,
        lambda t: timedelta(hours=t.hour),
    ],
)
def test_a_second_column_orders_the_clicks_of_a_date(tmp_path, capsys, clean, offset):
    rows = [{"s": s, "i": i, "t": t.date(), "offset": offset(t)} for s, i, t in CLICKS]
    assert prepare(tmp_path / "tied", pa.Table.from_pylist(rows)) == 0
    assert "100% of the clicks that follow another have the same t" in capsys.readouterr().err
    assert prepare(tmp_path / "out", pa.Table.from_pylist(rows), time="t,offset") == 0
    assert not capsys.readouterr().err
    assert items(tmp_path / "out") == items(clean) != items(tmp_path / "tied")


def test_a_stray_date_is_named_and_not_scored(tmp_path, capsys):
    lines = [*(f"{s},{i},{t}" for s, i, t in CLICKS), "x,1,2030-01-01", "x,2,2030-01-02"]
    out = tmp_path / "out"
    assert prepare(out, lines) == 0
    assert (
        "1 of 46 sessions are dated more than 30 days away from the others, on 2030-01-01"
        in capsys.readouterr().err
    )

    def opened(*earlier):
        return open_days(out, DatasetConfig(), DaysConfig(), 20, World.alone(), (), earlier)

    assert [(stage.day, stage.next_day) for stage in opened().stages] == [(1, 2), (2, 3)]
    assert "no day after 3 has validation sessions" in opened().doubts[0]
    assert len(opened(1, 2, 3).stages) == 3  # A run that has trained on day 3 goes on as it began.
