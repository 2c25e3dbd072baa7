"""A table's column of times: the one that the user named, or else one that counts like a clock."""

import re
from collections.abc import Collection, Sequence

import numpy as np

from tolman.data.ordering import (
    IGNORE_TIME,
    MOST_TIES,
    TimeColumn,
    is_regular,
    sorted_intervals,
    usual_interval,
    written_intervals,
)
from tolman.runtime.errors import TolmanError
from tolman.tables.named import NamedColumns

_CLOCK = re.compile(
    r"(time|sim|env|episode)?step(id|idx|index|no|number)?|(sim|unix|epoch)?time(stamp)?"
    r"(s|ms|ns|sec|seconds|min|h|utc|local)?|datetime(utc|local)?|ts?|tick"
)
"""Names, in small letters alone, that say that a column is the clock."""
_DAY = re.compile("date|datum|day", re.I)
_TIME_OF_DAY = re.compile("time|zeit|uhrzeit", re.I)
_DATED = re.compile(r"time|date|stamp|zeit|datum|utc|(^|[\W_])(at|day|when)$", re.I)
"""Names of columns that may hold dates."""
_DAY_SECONDS = 86_400.0


def clock_candidates(names: Sequence[str]) -> list[str]:
    """The columns that may be a clock, with the likeliest first. Dates often lead a table."""
    plain, days = list(filter(_is_called_clock, names)), filter(_DAY.fullmatch, names)
    steps = [name for name in plain if "step" in name.lower()]
    return list(dict.fromkeys([*steps, *days, *plain, *filter(_DATED.search, names), *names[:1]]))


def named_clock(columns: NamedColumns, names: Sequence[str], groups: np.ndarray) -> TimeColumn:
    """From one column, or from a date and a time of day."""
    first, *others = (columns[name] for name in names)
    times = first.times(series=groups, clock=next(iter(others), None), may_be_missing=True)
    return TimeColumn(names[0], times, first.holds_dates(), is_named=True)


def found_clock(
    columns: NamedColumns, candidates: Sequence[str], observed: Collection[str], groups: np.ndarray
) -> TimeColumn | None:
    """One that tells every row's time is taken before one whose times repeat."""
    dated = [name for name in candidates if columns[name].holds_dates()]
    choices = []
    for name in candidates:
        if name in dated or _is_called_clock(name):
            choices.append([name])
        if name in dated and _DAY.fullmatch(name):
            choices += [[name, other] for other in dated if _TIME_OF_DAY.fullmatch(other)]
    repeating: TimeColumn | None = None
    for names in choices:
        is_evident = names[0] in dated and (len(names) > 1 or _is_called_clock(names[0]))
        try:
            clock = named_clock(columns, names, groups)._replace(is_named=False)
        except TolmanError as error:
            if len(names) == 1 and names[0] in dated and (is_evident or names == choices[0]):
                raise TolmanError(f"{error} {IGNORE_TIME}") from None
            continue
        intervals = written_intervals(groups, clock.times)
        if names[0] in observed and not clock.is_dated:
            if not _is_observed_count(clock.name, groups, intervals):
                continue
        elif not intervals.any() or not (is_evident or _counts(clock, groups, intervals)):
            continue
        if np.mean(intervals == 0) < MOST_TIES:
            return _in_working_days(clock) if clock.is_dated else clock
        repeating = repeating or clock._replace(is_coarse=clock.is_dated and not is_evident)
    return repeating


def _is_called_clock(name: str) -> bool:
    return bool(_CLOCK.fullmatch(re.sub(r"[\W_]", "", name.lower())))


def _counts(clock: TimeColumn, groups: np.ndarray, intervals: np.ndarray) -> bool:
    """Whether it runs one way, or is evenly spaced. `T` is a temperature unless it is both."""
    moves = intervals[intervals != 0]
    moves = moves if np.mean(moves > 0) >= 0.5 else -moves
    is_even = np.mean(np.isclose(moves, usual_interval(moves), rtol=0.01)) >= 0.5
    if clock.name == "T":
        return bool(is_even and (moves > 0).all() and intervals.all())
    if _is_called_clock(clock.name):
        if is_even or np.mean(moves > 0) >= 0.8:
            return True
    elif np.isnan(clock.times).any():
        return False
    elif np.mean(moves > 0) >= 0.98:  # A date of delivery also rises, but less surely.
        return True
    spacing = sorted_intervals(groups, clock.times)
    return is_regular(spacing) and bool(np.mean(spacing == 0) < 0.1)


def _is_observed_count(name: str, groups: np.ndarray, intervals: np.ndarray) -> bool:
    """A number that the controller saw is a reading, unless it counts up in even steps.

    One that begins again within a named episode is a time of day.
    """
    if name == "T" or not len(intervals) or not intervals.all():
        return False
    if is_regular(-intervals) and np.mean(intervals < 0) >= 0.8:
        raise TolmanError(
            f"{name!r} counts down. If the newest rows come first, give time={name!r}. If it is "
            "the time that is left, give time=''."
        )
    return is_regular(intervals) and bool(np.mean(intervals > 0) >= (1 if groups.any() else 0.8))


def _in_working_days(clock: TimeColumn) -> TimeColumn:
    """In a daily log of some weeks, a day of the week that never has a row is no gap."""
    days = (clock.times - clock.times.min()) / _DAY_SECONDS
    if not (days.max() >= 21 and (abs(days - days.round()) < 0.05).all()):
        return clock
    weeks, weekdays = np.divmod(days.round().astype(int), 7)
    counted = np.cumsum(np.isin(range(7), weekdays))
    if counted[-1] < 4:
        return clock
    return clock._replace(times=(weeks * counted[-1] + counted[weekdays]) * _DAY_SECONDS)
