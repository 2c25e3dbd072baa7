"""How a table was saved. Episodes, a bandit's logs and scenarios all take these options."""

import re
import zoneinfo
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import TypedDict, cast

from tolman.runtime.errors import TolmanError, suggest

OPPOSITE_FLAGS = {
    "decimal_comma": "--decimal-point",
    "day_first": "--month-first",
    "stand_ins": "--no-stand-ins",
}


class ReadOptions(TypedDict, total=False):
    """How a table was saved. An option that is `None` has its default."""

    encoding: str | None
    """The encoding of text files, such as `cp1252` or `utf-16`. By default, UTF-8."""
    decimal_comma: bool | None
    """Whether 1,250 is one and a quarter. By default, the table's other numbers decide."""
    day_first: bool | None
    """Whether 01/02/2025 is the first of February. By default, the other dates decide."""
    time_format: str | None
    """How dates and times are written, in the codes of `strptime`, such as `%Y%m%d %H%M`."""
    timezone: str | None
    """The zone of times that name none, such as `Europe/Berlin`."""
    missing: str | float | Sequence[str | float] | None
    """Words or numbers that stand for a missing value, such as `Bad`."""
    stand_ins: bool | None
    """Whether a number such as -9999, far from the rest of its column, may be a missing value."""
    header: int | None
    """The line that holds the columns' names, counted from 1. By default, it is searched for."""
    sheet: str | int | None
    """The name of the sheet of a workbook that holds the table."""


def read_options_in(given: Mapping[str, object]) -> ReadOptions:
    """Those of the `given` options that say how a table was saved."""
    chosen = {name: given.get(name) for name in ReadOptions.__annotations__}
    return cast(ReadOptions, {name: x for name, x in chosen.items() if x is not None})


def require_sound(options: ReadOptions) -> None:
    for name in "decimal_comma", "day_first", "stand_ins":
        if options.get(name) not in (None, True, False):
            raise TolmanError(f"{name} is {options.get(name)!r:.60}. Give True or False.")
    if not isinstance(encoding := options.get("encoding"), str | None):
        raise TolmanError(f"encoding is {encoding!r:.60}. Give a name, such as 'cp1252'.")
    if not isinstance(form := options.get("time_format"), str | None):
        raise TolmanError(f"time_format is {form!r:.60}. Give text, such as '%Y%m%d %H%M'.")
    header = options.get("header")
    if header is not None and (type(header) is not int or header < 1):
        raise TolmanError(f"header is {header!r:.60}. Give the number of a line, from 1.")
    if (zone := options.get("timezone")) is not None:
        try:
            zoneinfo.ZoneInfo(zone)
        except (KeyError, ValueError, TypeError, OSError):
            nearest = suggest(str(zone), sorted(zoneinfo.available_timezones()))
            raise TolmanError(f"There is no time zone {zone!r:.60}. {nearest}") from None
    missing_values(options)


def missing_values(options: ReadOptions) -> tuple[set[str], list[float]]:
    """The words of `missing`, in lower case, and its numbers. Commas may separate several."""
    given = options.get("missing")
    values = given if isinstance(given, (list, tuple, set)) else [given]
    words, numbers = set[str](), list[float]()
    for value in () if given is None else values:
        if not isinstance(value, (str, Real)):
            raise TolmanError(f"missing has {value!r:.60}. List words or numbers, as in ['Bad'].")
        is_one = re.fullmatch(r"-?\d+,\d+", text := str(value).strip().lower())
        for part in [text.replace(",", ".")] if is_one else {text, *text.split(",")}:
            try:
                numbers.append(float(part))
            except ValueError:
                words.add(part.strip())
    return words, numbers


def advice(name: str, value: object) -> str:
    """How to give an option, in words that serve on the command line and in Python."""
    flag = f"--{name.replace('_', '-')}"
    if value is False:
        flag = OPPOSITE_FLAGS[name]
    elif isinstance(value, list):
        flag += f" {value[0]!r:.60}" if isinstance(value[0], str) else f"={value[0]}"
    elif value is not True:
        flag += f" {value!r}" if " " in str(value) else f" {value}"
    return f"{flag} (in Python, {name}={value!r:.70})"
