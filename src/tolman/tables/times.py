"""Dates and times as seconds since 1970, the same on every machine."""

import re
from collections.abc import Callable

import numpy as np

from tolman.runtime.errors import TolmanError, import_extra
from tolman.tables.arrow import Array, as_text, distinct, floats, is_text, matches, pa, pc
from tolman.tables.options import ReadOptions, advice
from tolman.tables.sources import Database, query_columns

Require = Callable[[np.ndarray, str], None]
"""Stops with the cure at the first row that is not sound."""

_DATE = (
    r"\d{1,4}[-./]\d{1,2}[-./]\d{1,4}|\d{1,2}\.?[- ][A-Za-z]{3,9}\.?[- ]\d{2,4}"
    r"|[A-Za-z]{3,9}\.? \d{1,2},? \d{4}"
)
_CLOCK = r"\d{1,2}:\d\d(:\d\d([.,]\d+)?)?( ?[AaPp][Mm])?"
_OTHER_STAMP = (
    r".*(\d:\d\d.* (19|20)\d\d|(19|20)\d\d.*\d:\d\d).*"
    r"|(19|20)\d{6}[T _-]\d{4,6}Z?|(19|20)\d\d(-\d\d){3}.*"
)
"""These need a `time_format`. If they passed for words, nothing would put their rows in order."""
_ABBREVIATED_ZONE = " ([A-Z]{1,2}[ESD]T|MES?Z)$"
"""Such as CEST, which may mean several zones. The zone that the user gives replaces it."""
_DAY = 86_400
_SAMPLE = 200

_WHICH_FIRST = (
    f"If the day comes first, give {advice('day_first', True)}. If the month does, give "
    f"{advice('day_first', False)}."
)

NAME_THE_FORMAT = f"Or say how they are written, as in {advice('time_format', '%y/%m/%d %H:%M')}."

_CERTAIN = ["%d-%b-%y", "%d-%b-%Y", "%d-%B-%Y", "%b-%d-%Y", "%B-%d-%Y", "%Y-%m-%d"]
_FORMATS = {True: ["%d-%m-%y", "%d-%m-%Y"], False: ["%m-%d-%y", "%m-%d-%Y"]}
"""By whether the day comes first."""

_DAYS = """
SELECT CASE WHEN year(day) >= 1000 THEN epoch(day) END FROM (
    SELECT try_strptime(regexp_replace(date, '[^0-9A-Za-z]+', '-', 'g'), $formats) AS day FROM dates
)
"""
_FORMATTED = "SELECT epoch(try_strptime(text, $format)) FROM texts"
_SECONDS = """
SELECT CASE WHEN regexp_matches(clock, '[0-9 ][AaPp][Mm]$') THEN epoch(try_strptime(
    day || replace(clock, ' ', ''),
    ['%Y-%m-%d %I:%M%p', '%Y-%m-%d %I:%M:%S%p', '%Y-%m-%d %I:%M:%S.%f%p']
)) ELSE epoch(TRY_CAST(day || clock AS TIMESTAMPTZ)) END
FROM (SELECT (DATE '1970-01-01' + (day / 86400)::INTEGER) || ' ' AS day, clock FROM stamps)
"""


def holds_dates(cells: Array) -> bool:
    """Whether its first cells show a date or a time of day."""
    if pa.types.is_temporal(cells.type):
        return True
    if not is_text(cells):
        return False
    first = max(0, pc.index(cells.is_valid(), True).as_py())
    sample = cells.slice(first, _SAMPLE).drop_null()
    are_known = matches(sample, f"({_DATE})([T, _].*)?|{_CLOCK}")
    return bool(are_known.any() or (len(sample) and matches(sample, _OTHER_STAMP).all()))


def fits_format(database: Database, cells: Array, options: ReadOptions) -> bool:
    """Whether there is a `time_format`, and most of the first cells are written in it."""
    if not (form := options.get("time_format")) or pa.types.is_temporal(cells.type):
        return False
    fits = np.isfinite(_formatted(database, cells.drop_null()[:_SAMPLE], form))
    return bool(2 * fits.sum() > len(fits))


def read_times(
    database: Database,
    cells: Array,
    options: ReadOptions,
    series: np.ndarray | None,
    require: Require,
) -> np.ndarray:
    """`series` numbers the rows that are in order among themselves. Without it, none need be."""
    if pa.types.is_duration(cells.type):
        return floats(cells.cast(pa.duration("us"), safe=False).cast(pa.int64())) / 1e6
    if (zone := options.get("timezone")) is not None and is_text(cells):
        cells = pc.replace_substring_regex(cells, _ABBREVIATED_ZONE, "")
    if fits_format(database, cells, options):
        seconds = _formatted(database, cells, form := str(options.get("time_format")))
        require(np.isfinite(seconds), f"Write every time as {form}.")
        is_local = np.full(len(cells), "%z" not in form.lower())
    else:
        seconds, is_local = _as_written(database, cells, options.get("day_first"), series, require)
    if zone is not None and is_local.any():
        return np.where(is_local, _from_local(seconds, is_local, zone, series, require), seconds)
    example = advice("timezone", "Europe/Berlin")
    cure = f"Only some times name their zone. Give that of the others, as in {example}."
    require(is_local == is_local[:1], cure)
    return seconds


def is_local_date(text: str) -> bool:
    """Whether it is surely a date, but not one written as 2025-01-31. 1.2.10 may be a version."""
    found = re.fullmatch(f"({_DATE})([T, _]+{_CLOCK})?", text)
    other = r"\d{4}-.*|(?!\d\d\.\d\d\.\d\d$)\d\d?[-.]\d\d?[-.]\d{1,3}"
    return found is not None and not re.fullmatch(other, found[1])


def iso_dates(
    database: Database, texts: Array, options: ReadOptions, require: Require
) -> list[str]:
    """Each text, with its date written as 2025-01-31."""
    if fits_format(database, texts, options):
        seconds = read_times(database, texts, options | {"timezone": None}, None, require)
        stamps = np.datetime_as_string(seconds.astype(np.int64).astype("datetime64[s]"))
        return [x.replace("T", " ").removesuffix(" 00:00:00") for x in stamps.tolist()]
    dates, clocks = _split(texts)
    days, other = _days(database, dates, options.get("day_first"), require)
    require(~np.isnan(days), "Write all dates alike, as in 2025-01-31 or 31.01.2025.")
    require(days == other, _WHICH_FIRST)
    written = np.datetime_as_string(days.astype(np.int64).astype("datetime64[s]"), "D")
    return [f"{x} {clock}".strip() for x, clock in zip(written, clocks.to_pylist(), strict=True)]


def _formatted(database: Database, cells: Array, form: str) -> np.ndarray:
    """Each time, or NaN if it is not written in that form."""
    database.register("texts", pa.table({"text": as_text(cells)}))
    try:
        return floats(query_columns(database, _FORMATTED, {"format": form})[0])
    except import_extra("duckdb", "bandit").InvalidInputException:
        raise TolmanError(
            f"time_format is {form!r:.60}. Use the codes of strptime, as in '%Y%m%d %H%M'."
        ) from None


def _as_written(
    database: Database,
    cells: Array,
    day_first: bool | None,
    series: np.ndarray | None,
    require: Require,
) -> tuple[np.ndarray, np.ndarray]:
    """Each time, and whether it names no zone, in which case it is taken to be in UTC."""
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        zone = getattr(cells.type, "tz", None)
        ticks = cells.cast(pa.timestamp("us", zone), safe=False).cast(pa.int64())
        return floats(ticks) / 1e6, np.full(len(cells), zone is None)
    dates, clocks = _split(as_text(cells))
    clocks = pc.replace_substring(_starts(clocks), ",", ".")
    clocks = pc.replace_substring_regex(clocks, r" ([-+]\d\d:?\d\d)$", r"\1")
    is_local = matches(clocks, f"({_CLOCK})?")
    if matches(dates, "").all():
        seconds = _seconds(database, np.zeros(len(cells)), clocks, require).copy()
        if series is None:
            cure = "It has no date, and the row before has a later time. Give each row its date."
            require(np.diff(seconds, prepend=-np.inf) >= 0, cure)
        else:  # The rows' own order shows where midnight passed.
            order = np.argsort(series, kind="stable")
            seconds[order] = np.unwrap(seconds[order], period=_DAY)
        return seconds, np.zeros(len(cells), bool)
    return _dated(database, dates, clocks, day_first, require), is_local


def _split(texts: Array) -> tuple[Array, Array]:
    """The date of each, and what follows it."""
    parts = pc.extract_regex(texts, f"(?s)^(?P<date>(?:{_DATE})?)[T, _]*(?P<clock>.*)$")
    return pc.struct_field(parts, 0), pc.struct_field(parts, 1)


def _starts(clocks: Array) -> Array:
    """Of spans such as 14:00-14:15, the starts. An offset from UTC does not move with the time."""
    span = r"^(?P<start>\d\d?:\d\d) ?[-–] ?(?P<end>\d\d?:\d\d)$"
    if not matches(clocks[:_SAMPLE], span).all():
        return clocks
    starts, ends = pc.extract_regex(clocks, span).flatten()
    return starts if len(starts.unique()) == len(ends.unique()) > 2 else clocks


def _days(
    database: Database, dates: Array, day_first: bool | None, require: Require
) -> tuple[np.ndarray, np.ndarray]:
    """Each date's midnight by the reading that fits most, and by another if that fits as well."""
    codes, texts = distinct(dates)
    database.register("dates", pa.table({"date": texts}))
    readings = []
    for order in (True, False) if day_first is None else (day_first,):
        (days,) = query_columns(database, _DAYS, {"formats": [*_FORMATS[order], *_CERTAIN]})
        readings.append(floats(days)[codes])
    readings.sort(key=lambda days: np.isnan(days).sum())
    if day_first is None and matches(texts, r"\d\d[-/]\d\d[-/]\d\d").all():
        year_first = floats(query_columns(database, _DAYS, {"formats": ["%y-%m-%d"]})[0])
        cure = f"The year may come first. {_WHICH_FIRST} {NAME_THE_FORMAT}"
        require(np.full(len(codes), not np.ptp(year_first) < np.ptp(readings[0])), cure)
    is_dotted = matches(texts, r"\d+\.\d+\.\d+").all()  # No country puts the month first in these.
    is_settled = is_dotted or np.isnan(readings[-1]).any()
    return readings[0], readings[0 if is_settled else -1]


def _dated(
    database: Database, dates: Array, clocks: Array, day_first: bool | None, require: Require
) -> np.ndarray:
    """Of two readings, the true one is that in which the rows go on through every midnight."""
    days, other = _days(database, dates, day_first, require)
    seconds = _seconds(database, days, clocks, require)
    if np.ptp(other - days) == 0:  # Both give the same intervals.
        return seconds
    unbroken = [x for x in (seconds, seconds - days + other) if np.diff(np.sort(x)).max() < _DAY]
    if len(unbroken) != 1:
        require(days == other, _WHICH_FIRST)
    return unbroken[0]


def _seconds(database: Database, days: np.ndarray, clocks: Array, require: Require) -> np.ndarray:
    clocks = pc.if_else(matches(clocks, ""), "00:00:00", clocks)
    stamps = pa.table({"day": pa.array(days, from_pandas=True), "clock": clocks})
    database.register("stamps", stamps)
    seconds = floats(query_columns(database, _SECONDS, {})[0])
    cure = (
        "Write all times alike, as in 2025-01-31 14:05:00 or 31.01.2025 14:05. If a zone such as "
        f"CEST follows them, give its full name, as in {advice('timezone', 'Europe/Berlin')}. "
        f"{NAME_THE_FORMAT}"
    )
    require(np.isfinite(seconds), cure)
    return seconds


def _from_local(
    local: np.ndarray, is_local: np.ndarray, zone: str, series: np.ndarray | None, require: Require
) -> np.ndarray:
    """When the clocks go back, an hour comes twice, and only the order of the rows says which."""
    stamps = pa.array(np.round(local * 1e6).astype(np.int64), pa.timestamp("us"))
    early, late = (
        pc.assume_timezone(stamps, zone, ambiguous=x, nonexistent=x).cast(pa.int64()).to_numpy()
        for x in ("earliest", "latest")
    )
    is_twice = is_local & (late - early > 1e6)
    cure = f"The clocks of {zone} skip that time. Check the zone: a logger may keep UTC all year."
    require(~is_local | is_twice | (early == late), cure)
    if series is None or not is_twice.any():
        return early / 1e6
    return np.where(_second_passes(local, is_twice, series, require), late, early) / 1e6


def _second_passes(
    local: np.ndarray, is_twice: np.ndarray, series: np.ndarray, require: Require
) -> np.ndarray:
    """Which rows come after the clocks went back."""
    order = np.argsort(series, kind="stable")
    is_step = np.diff(series[order]) == 0
    steps, is_plain = np.diff(local[order])[is_step], ~is_twice[order[1:]][is_step]
    order = order[::-1] if np.sign(steps[is_plain]).sum() < 0 else order
    usual = np.median(abs(steps)) if len(steps) else np.inf
    follows = np.concatenate([[False], np.diff(series[order]) == 0, [False]])
    places = np.flatnonzero(is_twice[order])
    is_new = (np.diff(series[order[places]]) != 0) | (abs(np.diff(local[order[places]])) > _DAY)
    is_second, is_known = np.zeros(len(local), bool), np.ones(len(local), bool)
    for hour in np.split(places, np.flatnonzero(is_new) + 1):
        rows = order[hour]
        moves = np.diff(local[rows])
        turns = np.flatnonzero(moves < 0) + 1
        if not len(turns) and len(rows) * usual > 1.5 * 3600:  # It holds both passes all the same.
            turns = np.flatnonzero(moves < usual / 2) + 1
        if len(turns):
            is_second[rows[turns[0] :]], is_known[rows] = True, len(turns) == 1
        else:
            is_second[rows] = follows[hour[-1] + 1] and not follows[hour[0]]
    cure = (
        "That hour came twice, and the order of the rows does not show which is meant. Export the "
        "rows unsorted, or with their times in UTC or with offsets."
    )
    require(is_known, cure)
    return is_second
