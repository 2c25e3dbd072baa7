"""How a table was saved. Episodes, a bandit's logs and scenarios all take these options."""

from collections.abc import Mapping, Sequence
from typing import TypedDict, cast


class ReadOptions(TypedDict, total=False):
    """How a table was saved. An option that is `None` has its default."""

    encoding: str | None
    """The encoding of text files, such as `cp1252` or `utf-16`. By default, UTF-8."""
    decimal_comma: bool | None
    """Whether 1,250 is one and a quarter. By default, the table's other numbers decide."""
    day_first: bool | None
    """Whether 01/02/2025 is the first of February. By default, the other dates decide."""
    timezone: str | None
    """The zone of times that name none, such as `Europe/Berlin`."""
    missing: str | float | Sequence[str | float] | None
    """Words or numbers that stand for a missing value, such as `Bad`."""
    stand_ins: bool | None
    """Whether a number such as -9999, far from the rest of its column, may be a missing value."""
    header: int | None
    """The line that holds the columns' names, counted from 1. By default, it is searched for."""
    sheet: str | None
    """The sheet of a workbook that holds the table."""


def read_options_in(given: Mapping[str, object]) -> ReadOptions:
    """Those of the `given` options that say how a table was saved."""
    chosen = {name: given.get(name) for name in ReadOptions.__annotations__}
    return cast(ReadOptions, {name: x for name, x in chosen.items() if x is not None})
