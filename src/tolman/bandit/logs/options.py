"""The options that say how to read a log."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

from tolman.bandit.checks import Items
from tolman.tables.opening import Tables, open_table
from tolman.tables.options import ReadOptions, read_options_in
from tolman.tables.table import Table


class LogOptions(ReadOptions, total=False):
    """How to read a log. Column names match regardless of case and outer spaces."""

    action: str
    """The column of the action taken. By default, `action`."""
    reward: str
    """The column of its reward. By default, `reward`."""
    propensity: str | None
    """The column of the probability with which it was taken. By default, `propensity`."""
    candidates: str | None
    """The column that lists the actions on offer. By default `candidates`, if there is one."""
    context: str | Sequence[str] | None
    """The columns that were known before the choice. `*` in a name matches anything."""
    categorical: str | Sequence[str]
    """Context or item columns whose numbers are names, such as postcodes."""
    items: Tables | Items | None
    """The actions' features: a table with a row for each action, or `{action: features}`."""
    wait: float | None
    """For a `DecisionLog`, the seconds within which a reward counts. By default, all count."""
    default_reward: float | None
    """For a `DecisionLog`, the reward when none came instead of the one that it states."""
    repeats: str | None
    """For a `DecisionLog`, whether a decision gets the `"sum"` of its rewards or the `"first"`."""


def open_as(
    layout: LogOptions, data: Tables, expected: Sequence[str], unpacked: str | None = None
) -> AbstractContextManager[Table]:
    """A table that was saved as the log was."""
    return open_table(data, expected, read_options_in(layout), unpacked)
