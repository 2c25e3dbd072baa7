"""The features of a log's actions, from a table or a mapping of their own."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from tolman.bandit.checks import Items
from tolman.bandit.contexts import as_fields, read_column
from tolman.bandit.logs.columns import NamedColumns
from tolman.bandit.logs.log import ItemTable, Log
from tolman.bandit.logs.options import LogOptions
from tolman.runtime.errors import TolmanError
from tolman.tables import cells
from tolman.tables.columns import Categories, Column, column_key, take
from tolman.tables.nested import flatten
from tolman.tables.opening import Tables, open_table
from tolman.tables.table import Field


def read_items(
    layout: LogOptions, categorical: Sequence[str]
) -> tuple[list[str], dict[str, Column]] | None:
    """The items' names, and their features. A table names them in the log's action column."""
    if (items := layout.get("items")) is None:
        return None
    if isinstance(items, Mapping):
        names, columns = _from_mapping(items, categorical)
    else:
        names, columns = _from_table(items, categorical, layout)
    if not names or not columns:
        raise TolmanError(
            "The items have no features. Give a row for each action, with at least one feature "
            "column."
        )
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise TolmanError(f"The items list {name!r:.60} {count} times. Give each one row.")
    return names, columns


def with_items(log: Log, names: list[str], columns: dict[str, Column]) -> Log:
    """The log with these features for its actions, and with the items that it never offered."""
    codes, actions = log.recode(names)
    rows = np.full(len(actions), -1)
    rows[codes] = np.arange(len(names))
    unlisted = [actions[code] for code in np.flatnonzero(rows < 0)]
    if len(unlisted) == len(log.names):
        raise TolmanError(
            f"No action of the log, such as {unlisted[0]!r:.60}, is among the items, such as "
            f"{names[0]!r:.60}. Use the same spelling in both: for example, 007 and 7 are "
            "different names."
        )
    aligned = {name: take(_with_missing_row(column), rows) for name, column in columns.items()}
    warnings = [
        f"Actions that have no features, because the items do not list them: {len(unlisted):,}, "
        f"such as {name!r:.60}."
        for name in unlisted[:1]
    ]
    table = ItemTable(aligned, rows >= 0)
    return log._replace(names=actions, items=table, warnings=(*log.warnings, *warnings))


def _from_mapping(items: Items, categorical: Sequence[str]) -> tuple[list[str], dict[str, Column]]:
    rows = [
        dict(flatten(as_fields(each, f"items[{name!r}]").items())) for name, each in items.items()
    ]
    declared = set(map(column_key, categorical))
    columns = {
        key: read_column(
            key,
            [row.get(key) for row in rows],
            False if column_key(key) in declared else None,
            "items",
        )
        for key in dict.fromkeys(key for row in rows for key in row)
    }
    return [str(name).strip() for name in items], columns


def _from_table(
    items: Tables, categorical: Sequence[str], layout: LogOptions
) -> tuple[list[str], dict[str, Column]]:
    action = layout.get("action", "action")
    with open_table(items, layout.get("encoding", "utf-8"), [action]) as table:
        if table.columns and not table.has(action):
            raise TolmanError(
                f"{table.sources[0].name} has no column {action!r}. Give the column that names "
                "the items the same name as the log's action column."
            )
        roles, comma = {"action": action}, layout.get("decimal_comma", False)
        named = NamedColumns(table, table.columns, roles, comma)
        named.request(named.usable)
        table.load({"action": Field(action), **named.fields})
        codes, names = table.categories("action")
        if not (sound := codes >= 0).all():
            cells.refuse(table, "action", action, sound, "Name the item, or remove the row.")
        columns = named.features(named.usable, filter(named.offers, categorical))
    return [names[code] for code in codes], columns


def _with_missing_row(column: Column) -> Column:
    if isinstance(column, Categories):
        return Categories(np.append(column.codes, -1), column.names)
    return np.append(column, np.nan)
