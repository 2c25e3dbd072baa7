import numpy as np
import pandas as pd
import pytest

from tests.frames import counted, read, seen, series
from tolman import TolmanError, TolmanWarning

pytestmark = pytest.mark.filterwarnings("error::tolman.TolmanWarning", "ignore:No action_space")

HOURS = pd.date_range("2025-01-13", periods=60, freq="h")


def local_times(start, period, jitter=0):
    """Sixty readings in Berlin, as its clocks showed them."""
    times = pd.date_range(start, periods=60, freq=period, tz="Europe/Berlin")
    times += pd.to_timedelta(np.random.default_rng(0).uniform(0, jitter, 60).round(), "s")
    return times.tz_localize(None)


@pytest.mark.parametrize(
    ("clock", "period"),
    [
        ({"timestamp": HOURS}, 3600),
        ({"Logged at": HOURS.strftime("%d.%m.%Y %H:%M")}, 3600),
        ({"Date": HOURS.strftime("%Y-%m-%d"), "Time": HOURS.strftime("%H:%M:%S")}, 3600),
        ({"time": HOURS.strftime("%H:%M")}, 3600),
        ({"date": HOURS.strftime("%Y-%m-%d")}, None),
        ({"Time (s)": np.arange(60) / 2}, 0.5),
        ({"T": np.arange(60)}, 1),
    ],
)
def test_a_log_with_the_newest_first_is_read_forwards_by_a_clock_that_nobody_named(clock, period):
    episodes = read(series(60, **clock)[::-1])
    assert (seen(episodes), episodes.period) == (counted((60,)), period)


def test_shuffled_rows_and_exports_that_overlap_are_one_series():
    log = series(60, timestamp=HOURS)
    for frame in log.sample(60, random_state=0), pd.concat([log[:40], log[35:], log]):
        assert seen(read(frame)) == seen(read(frame, time="timestamp")) == counted((60,))


@pytest.mark.parametrize("direction", [1, -1])
def test_a_count_that_begins_again_begins_an_episode(direction):
    log = series(12, step=[0, 1, 2, 3, 4, 0, 1, 2, 0, 1, 2, 3])[::direction]
    assert seen(read(log, time="step")) == counted((5,), (5, 8), (8, 12))
    with pytest.warns(TolmanWarning, match="'step' begins again"):
        assert read(log).lengths.tolist() == [4, 2, 3]


def test_an_observed_time_of_day_does_not_split_a_named_episode():
    log = series(96, episode=np.arange(96) // 48, time=np.arange(96) % 24)
    assert seen(read(log, observation="x,time")) == counted((48,), (48, 96))


def test_times_of_day_begin_again_in_each_episode():
    log = series(16, episode=np.arange(16) // 8, time=[*HOURS[8:16].strftime("%H:%M")] * 2)
    assert seen(read(log)) == counted((8,), (8, 16))


def test_weekends_are_no_gaps_in_a_daily_log_and_a_date_of_delivery_is_no_clock():
    days = pd.bdate_range("2025-01-13", periods=60)
    assert seen(read(series(60, date=days)[::-1])) == counted((60,))
    due = days + pd.to_timedelta(3 * (np.arange(60) % 10 == 1), "D")
    assert seen(read(series(60, due_date=due))) == counted((60,))


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize(("period", "jitter"), [("5min", 3), ("15min", 0), ("h", 0)])
def test_the_hour_that_comes_twice_keeps_its_order(period, jitter, direction):
    log = series(60, at=local_times("2025-10-26 00:00", period, jitter))[::direction]
    for zone in None, "Europe/Berlin":
        assert seen(read(log, time="at", timezone=zone)) == counted((60,))


def test_an_export_that_has_sorted_that_hour_is_refused():
    log = series(60, at=local_times("2025-10-26 00:00", "15min", 60)).sort_values("at")
    with pytest.raises(TolmanError, match="same times twice"):
        read(log, time="at")


def test_the_hour_that_is_skipped_is_a_gap_until_the_zone_is_given():
    log = series(60, at=local_times("2025-03-30 00:00", "15min"))
    with pytest.raises(TolmanError, match=r"gap before row 9 .*timezone="):
        read(log, time="at")
    assert seen(read(log, time="at", timezone="Europe/Berlin")) == counted((60,))


def test_a_clock_that_was_set_back_is_not_sorted_into_the_rows_before_it():
    seconds = np.arange(60) * 10.0 - 199.5 * (np.arange(60) >= 40)
    with pytest.raises(TolmanError, match=r"same times twice, as in row 21 .* row 41 "):
        read(series(60, at=seconds), time="at", split_at_gaps=True)


def test_two_units_in_one_log_need_their_column():
    log = series(20, timestamp=HOURS[:10].repeat(2), unit=["a", "b"] * 10)
    with pytest.raises(TolmanError, match=r"row 2 .*episode="):
        read(log)
    assert seen(read(log, episode="unit")) == counted((0, 20, 2), (1, 20, 2))
    assert seen(read(log, time="")) == counted((20,))


def test_events_are_put_in_order_and_have_no_gaps_or_period():
    log = series(60, time=np.random.default_rng(0).exponential(20, 60).cumsum().round())[::-1]
    assert (seen(read(log)), read(log).period) == (counted((60,)), None)
    with pytest.raises(TolmanError, match="no fixed period"):
        read(log.drop_duplicates("time"), time="time", split_at_gaps=True)


def test_a_gap_in_a_clock_that_nobody_named_is_no_step():
    with pytest.warns(TolmanWarning, match="gap before row 21 .*new episode"):
        episodes = read(series(60, timestamp=HOURS).drop(range(20, 25)))
    assert seen(episodes) == counted((20,), (25, 60))


@pytest.mark.parametrize(
    ("name", "values", "is_observed"),
    [
        ("T", 300 + 9 * np.sin(np.arange(60)), True),
        ("T", 300 + 9 * np.sin(np.arange(60)), False),
        ("T", 90 - np.arange(60), True),
        ("T", 90 * 0.9 ** np.arange(60), False),
        ("time", np.random.default_rng(0).uniform(size=60), False),
        ("step", np.arange(60) // 20, True),
        ("time_left", 60 - np.arange(60), False),
    ],
)
def test_a_reading_is_not_taken_for_a_clock(name, values, is_observed):
    observation = ["x", name] if is_observed else ["x"]
    episodes = read(series(60, **{name: values}), observation=observation)
    assert (seen(episodes), episodes.period) == (counted((60,)), None)


def test_an_observed_time_that_counts_down_may_be_either():
    log = series(10, time=np.arange(10)[::-1])
    with pytest.raises(TolmanError, match="counts down"):
        read(log, observation="x,time")
    assert seen(read(log, observation="x,time", time="")) == counted((10,))
    assert seen(read(log, observation="x,time", time="time")) == counted((9, -1, -1))
