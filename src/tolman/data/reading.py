"""Episodes from wherever they are kept."""

import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from gymnasium import Space

from tolman.data.episodes import Episodes
from tolman.data.minari_reading import dataset_folder, open_dataset, read_dataset
from tolman.data.options import TableOptions
from tolman.data.origin import RewardFunction
from tolman.data.table import read_table
from tolman.data.types import DataLike
from tolman.runtime.errors import TolmanError
from tolman.runtime.io.files import expanded
from tolman.tables.options import ReadOptions


def read_episodes(
    data: DataLike,
    *,
    observation: str | Sequence[str] | None = None,
    action: str | Sequence[str] | None = None,
    reward: str | RewardFunction | None = None,
    episode: str | Sequence[str] | None = None,
    terminated: str | None = None,
    truncated: str | None = None,
    time: str | Sequence[str] | None = None,
    split_at_gaps: bool | None = None,
    mask: str | Sequence[str] | None = None,
    costs: str | Sequence[str] | None = None,
    observation_space: Space[Any] | None = None,
    action_space: Space[Any] | None = None,
    categorical: Sequence[str] | Mapping[str, Sequence[str | int]] | None = None,
    encoding: str | None = None,
    decimal_comma: bool | None = None,
    day_first: bool | None = None,
    time_format: str | None = None,
    timezone: str | None = None,
    missing: str | float | Sequence[str | float] | None = None,
    stand_ins: bool | None = None,
    header: int | None = None,
    sheet: str | None = None,
) -> Episodes:
    """Episodes from a Minari dataset, or from a table: CSV, Parquet, JSON Lines or a data frame.

    A row holds what was observed, the action that was then taken, and the reward that it earned.
    The keywords up to `costs` name columns, and `*` in a name matches anything. A column with a
    usual name, such as `action`, `reward`, `episode`, `done` or `timestamp`, need not be named.
    `time` orders each episode's rows. A gap in it, or a missing value, is an error unless you
    `split_at_gaps`. `reward` may also be a function of `step`, whose fields `obs`, `next_obs`,
    `action` and `last_action` hold arrays over all the steps, or that function's `module:name`.

    Without the two spaces, an observation is a dictionary of its columns. An action of text, or of
    a few whole numbers, is a choice, and any other is continuous within its logged range.
    `categorical` names further columns that are choices, or maps each to its values in order.
    A Minari dataset takes only `costs`, as keys of its infos.
    """
    given = {k: x for k, x in locals().items() if x is not None and k != "data"}
    return read_any(data, given)


def read_any(data: DataLike, given: Mapping[str, Any]) -> Episodes:
    """`given` are the keywords of `read_episodes` that the user gave."""
    options = TableOptions(**given)
    # How tables were saved may be meant for a run's scenarios.
    names = {name for name, x in given.items() if x is not False} - set(ReadOptions.__annotations__)
    costs = options.costs.split(",") if isinstance(options.costs, str) else options.costs
    if isinstance(data, Episodes):
        _require_none(names, "these episodes are already read")
        return data
    folder = dataset_folder(expanded(data)) if isinstance(data, (str, os.PathLike)) else None
    if folder is None and not hasattr(data, "iterate_episodes"):
        return read_table(data, options)
    _require_none(names - {"costs"}, "this is a Minari dataset")
    return open_dataset(folder, costs) if folder else read_dataset(data, costs)


def _require_none(names: Collection[str], reason: str) -> None:
    if names:
        raise TolmanError(f"{min(names)} is only for reading a table, and {reason}. Leave it out.")
