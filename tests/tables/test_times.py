import os
import subprocess
import sys
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

from tolman import TolmanError
from tolman.tables.cells import Cells

MOMENT = datetime(2025, 1, 31, 14, 5, tzinfo=UTC).timestamp()
BERLIN = {"timezone": "Europe/Berlin"}


def frame(*stamps):
    return pd.DataFrame({"x": stamps})


def in_one_series(cells):
    return cells.times(np.zeros(cells.table.count(), int))


def local(start, periods, step):
    """The times on a wall in Berlin, and the true ones."""
    true = pd.date_range(start, periods=periods, freq=step, tz="Europe/Berlin")
    return true.tz_localize(None), np.array([x.timestamp() for x in true])


@pytest.mark.parametrize(
    "stamps",
    [
        ["2025-01-31T14:05:00", "2025-01-31 14:05", "2025-01-31T14:05:00.000000000"],
        ["2025-01-31T16:05:00+02:00", "2025-01-31 14:05:00Z"],
        ["2025-01-31 15:05:00 +0100", "2025-01-31 09:05:00.0000000 -05:00"],
        ["2025/01/31 14:05:00", "31.01.2025 14:05", "31/01/25 14:05:00,000", "31-Jan-25 14:05:00"],
        ["1/31/2025 2:05 PM", "Jan 31, 2025 2:05:00 pm", "31 January 2025 14:05"],
        [pd.Timestamp("2025-01-31 15:05", tz="Europe/Berlin")],
        [datetime(2025, 1, 31, 14, 5)],
    ],
)
def test_a_moment_is_the_same_in_every_spelling(stamps, read_x):
    assert read_x(Cells.times, frame(*stamps)).tolist() == [MOMENT] * len(stamps)


@pytest.mark.parametrize(
    ("stamps", "hours"),
    [
        (["12/01/2025", "13/01/2025"], 24),
        (["01/12/2025", "01/13/2025"], 24),
        (["01.02.2025", "02.02.2025"], 24),
        (["01/02/2025 23:00", "02/02/2025 00:00"], 1),
        (["01/02/2025 23:00", "01/03/2025 00:00"], 1),
        (["01/02/2025 08:00", "01/02/2025 10:00"], 2),
        (["08:00", "10:00:00"], 2),
    ],
)
def test_the_dates_themselves_may_show_whether_the_day_comes_first(stamps, hours, read_x):
    assert np.diff(read_x(Cells.times, frame(*stamps))) == [3600 * hours]


def test_dates_that_do_not_show_it_are_refused_with_both_cures(read_x):
    dates = frame("01/01/2025", "01/02/2025")
    with pytest.raises(TolmanError, match=r"row 2 .*--day-first .*--month-first"):
        read_x(Cells.times, dates)
    assert np.diff(read_x(Cells.times, dates, day_first=True)) == [31 * 86_400]
    assert np.diff(read_x(Cells.times, dates, day_first=False)) == [86_400]


@pytest.mark.parametrize(
    ("second", "options", "message"),
    [
        ("31/02/2025", {}, "Write all times alike"),
        ("2025-03-01 25:00", {}, "Write all times alike"),
        (None, {}, "Give every row its time"),
        ("2025-03-01 10:00:00Z", {}, "--timezone"),
        ("2025-03-30 02:30", BERLIN, "skip that time"),
    ],
)
def test_a_time_that_cannot_be_known_is_named_with_its_row(second, options, message, read_x):
    with pytest.raises(TolmanError, match=f"in row 2 .*{message}"):
        read_x(Cells.times, frame("2025-03-01 08:00", second), **options)


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize(
    ("start", "step"),
    [("2025-10-26 00:00", "15min"), ("2025-10-26 00:00", "1h"), ("2025-03-30 00:00", "15min")],
)
def test_local_times_are_true_across_a_clock_change(start, step, direction, read_x):
    wall, true = local(start, 20, step)
    found = read_x(in_one_series, frame(*wall.astype(str))[::direction], **BERLIN)
    assert found.tolist() == true[::direction].tolist()


def test_the_zone_that_is_given_explains_an_abbreviation(read_x):
    stamps = frame("2025-10-26 02:30 CEST", "2025-10-26 02:00 CET")
    assert np.diff(read_x(in_one_series, stamps, **BERLIN)) == [1800]


def test_each_series_passes_through_the_hour_twice(read_x):
    wall, true = local("2025-10-26 01:00", 8, "30min")
    found = read_x(lambda x: x.times(np.arange(16) % 2), frame(*wall.repeat(2)), **BERLIN)
    assert found.tolist() == true.repeat(2).tolist()


def test_rows_that_were_sorted_by_their_local_time_are_refused(read_x):
    wall, _ = local("2025-10-26 00:00", 24, "15min")
    jittered = wall + pd.to_timedelta(np.arange(24), "s")
    with pytest.raises(TolmanError, match=r"row 9 .*came twice"):
        read_x(in_one_series, frame(*sorted(jittered)), **BERLIN)


def test_a_day_and_a_time_of_day_make_one_time(read_x):
    def both(cells):
        return cells.times(clock=Cells(cells.table, "c1", "at"))

    assert read_x(both, "x;at\n31.01.2025;14:05").tolist() == [MOMENT]


def test_an_unknown_zone_is_refused_with_the_nearest(read_x):
    with pytest.raises(TolmanError, match="Did you mean 'Europe/Berlin'"):
        read_x(Cells.times, frame("2025-01-31"), timezone="Europe/Berlln")


@pytest.mark.slow
def test_the_machines_own_zone_changes_nothing(saved):
    path = saved("x\n2025/03/09 01:00\n2025/03/09 04:00\n")
    program = (
        "import sys\nfrom tolman.tables import cells as c, opening as o, table as t\n"
        "with o.open_table(sys.argv[1]) as table:\n"
        "    table.load({'x': t.Field('x')})\n"
        "    print(*c.Cells(table, 'x', 'x').times() % 86400 / 3600)"
    )
    variables = {**os.environ, "TZ": "America/New_York"}
    said = subprocess.check_output([sys.executable, "-c", program, path], env=variables, text=True)
    assert said.split() == ["1.0", "4.0"]


@pytest.mark.parametrize(
    ("stamp", "form"),
    [
        (202501311505, "%Y%m%d%H%M"),
        ("25/01/31 15.05", "%y/%m/%d %H.%M"),
        ("31Jan2025:16:05 +0200", "%d%b%Y:%H:%M %z"),
    ],
)
def test_any_other_spelling_is_read_by_its_format(stamp, form, read_x):
    assert read_x(Cells.times, frame(stamp), time_format=form, **BERLIN) == [MOMENT]


def test_a_time_that_cannot_be_read_names_the_option_for_its_format(read_x):
    with pytest.raises(TolmanError, match="--time-format"):
        read_x(Cells.times, frame("20250131 1405"))
    with pytest.raises(TolmanError, match="codes of strptime"):
        read_x(Cells.times, frame("20250131 1405"), time_format="%Q")


@pytest.mark.parametrize("stamp", ["Fri Jan 31 14:05:00 2025", "20250131T140500Z"])
def test_a_time_that_needs_its_format_does_not_pass_for_a_word(stamp, read_x):
    assert read_x(Cells.holds_dates, frame(stamp))
    with pytest.raises(TolmanError, match="--time-format"):
        read_x(Cells.times, frame(stamp))


@pytest.mark.parametrize(
    "clocks", ["14:05-14:20 14:20-14:35 14:35-14:50", "09:05-05:00 09:20-05:00 09:35-05:00"]
)
def test_a_span_is_read_as_its_start_and_an_offset_as_a_zone(clocks, read_x):
    stamps = frame(*(f"31.01.2025 {clock}" for clock in clocks.split()))
    assert read_x(Cells.times, stamps).tolist() == [MOMENT, MOMENT + 900, MOMENT + 1800]
