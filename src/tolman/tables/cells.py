"""A table's text as numbers and categories. A cell that fits neither is named, never skipped."""

import re
from typing import NoReturn

import numpy as np

from tolman.runtime.errors import TolmanError, warn
from tolman.tables.columns import (
    AMOUNT,
    CODE,
    LARGEST,
    MISSING,
    Categories,
    Column,
    as_values,
    is_numeric,
    text_key,
)
from tolman.tables.nested import flatten, parse
from tolman.tables.table import Table

_MISSING = ", ".join(f"'{word}'" for word in sorted(MISSING))

_STAND_IN = re.compile(r"9{3,}(\.9+)?|999\.25|3276[78]|65535")
"""What loggers and spreadsheets write, with either sign, where they have no reading."""
_LEAST_OTHERS = 20

_TRUTHS = {"true": True, "false": False}
MOST_LEAVES = 2000


def numbers(table: Table, column: str, name: str, decimal_comma: bool) -> np.ndarray:
    """`[rows]` finite numbers. True and false count as 1 and 0."""
    number = _number_or_truth(column, decimal_comma) if _is_text(table, column) else column
    values = table.array(f"coalesce({number}, 'NaN'::DOUBLE)")
    if not (sound := abs(values) < LARGEST).all():
        cure = "Give every row a finite number, or remove the row."
        refuse(table, column, name, sound, _decimal_cure(table, column, decimal_comma) or cure)
    return _with_stand_ins_named(table, column, name, values)


def numbers_or_categories(
    table: Table, column: str, name: str, numeric: bool | None, decimal_comma: bool
) -> Column:
    """Numbers with NaN where missing, or categories. Unless `numeric` says, the cells decide."""
    if not _is_text(table, column):
        values = table.array(f"coalesce({column}, 'NaN'::DOUBLE)")
        return _with_stand_ins_named(table, column, name, values)
    missing = f"({column} IS NULL OR lower({column}) IN ({_MISSING}))"
    if numeric is None:
        numeral = f"{_number(column, False)} IS NOT NULL OR {column} SIMILAR TO '{AMOUNT}'"
        counts = table.one(
            f"SELECT count(*), count(*) FILTER ({numeral}), "
            f"count(*) FILTER ({column} SIMILAR TO '{CODE}') FROM rows WHERE NOT {missing}"
        )
        numeric = is_numeric(*counts)
    if not numeric:
        return table.categories(column)
    number = f"coalesce({_number_or_truth(column, decimal_comma)}, 'Infinity'::DOUBLE)"
    values = table.array(f"CASE WHEN {missing} THEN 'NaN'::DOUBLE ELSE {number} END")
    if not (sound := ~(abs(values) >= LARGEST)).all():
        cure = (
            "Write plain numbers, such as 1234.5, and leave the cell empty if a value is missing. "
            f"If the column holds names, give --categorical {name!r} (in Python, categorical=)."
        )
        refuse(table, column, name, sound, _decimal_cure(table, column, decimal_comma) or cure)
    return _with_stand_ins_named(table, column, name, values)


def holds_lists(table: Table, column: str) -> bool:
    """Whether its first cell that is not empty is a list."""
    first = f"SELECT {column}[1] = '[' FROM rows WHERE {column} IS NOT NULL LIMIT 1"
    return _is_text(table, column) and table.one(first) == (True,)


def vectors(table: Table, column: str, decimal_comma: bool) -> np.ndarray:
    """`[rows, width]` numbers from lists, as JSON or NumPy prints them.

    An entry that is no number is NaN, and so is all of a list that is not of the usual length.
    """
    entries = rf"regexp_extract_all({column}, '[^][\s;{'' if decimal_comma else ','}]+')"
    width = max(1, table.one(f"SELECT mode(len({entries})) FROM rows")[0])
    usual = f"list_resize(CASE WHEN len({entries}) = {width} THEN {entries} ELSE [] END, {width})"
    number = f"coalesce({_number_or_truth('entry', decimal_comma)}, 'NaN'::DOUBLE)"
    query = f"SELECT {number} AS x FROM (SELECT unnest({usual}) AS entry FROM rows)"
    return table.database.execute(query).fetchnumpy()["x"].reshape(-1, width)


def values(
    table: Table, column: str, name: str, numeric: bool | None, decimal_comma: bool
) -> list[object]:
    """Each cell as Python would hold it: a number, text, a boolean, a nest or `None`."""
    numeric = False if numeric is None and table.declares_text(name) else numeric
    found = numbers_or_categories(table, column, name, numeric, decimal_comma)
    if isinstance(found, Categories):
        words = {text.lower() for text in found.names} - MISSING
        is_boolean = numeric is None and words <= _TRUTHS.keys()
        cells = [
            _TRUTHS.get(text.lower()) if is_boolean else parse(text_key(text) or text)
            for text in found.names
        ]
        return [None if code < 0 else cells[code] for code in found.codes.tolist()]
    return as_values(found)


def leaves(table: Table, column: str, name: str) -> tuple[np.ndarray, dict[str, list[object]]]:
    """For nested cells, which distinct cell each row holds, and each leaf's values in those.

    An empty cell is the last. A column that is not nested has no leaves.
    """
    if not table.one(f"SELECT bool_or({column}[1] IN ('{{', '[')) FROM rows")[0]:
        return np.zeros(0, int), {}
    codes, texts = table.categories(column)
    cells = [dict(flatten([(name, parse(text))])) for text in texts]
    keys = dict.fromkeys(key for cell in cells for key in cell if cell[key] is not None)
    if list(keys) == [name]:
        return codes, {}
    if len(keys) > MOST_LEAVES:
        raise TolmanError(
            f"{name!r} nests {len(keys):,} values, past the limit of {MOST_LEAVES:,}. Leave it out."
        )
    return codes, {key: [cell.get(key) for cell in [*cells, {}]] for key in keys}


def times(table: Table, column: str, name: str, decimal_comma: bool) -> np.ndarray:
    """`[rows]` numbers that sort as the cells do in time. Those are all dates, or all numbers."""
    if not _is_text(table, column):
        return numbers(table, column, name, decimal_comma)
    dated = f"regexp_matches({column}, '^[0-9]{{4}}[-/][0-9]')"
    seconds = f"CASE WHEN {dated} THEN epoch(TRY_CAST({column} AS TIMESTAMPTZ)) END"
    (has_dates,) = table.one(f"SELECT bool_or({dated}) FROM rows")
    moment = seconds if has_dates else _number(column, decimal_comma)
    found = table.array(f"coalesce({moment}, 'NaN'::DOUBLE)")
    if not (sound := np.isfinite(found)).all():
        cure = "Write every time with its year first, as in 2025-01-31 14:05:00, or as a number."
        refuse(table, column, name, sound, cure)
    return found


def refuse(table: Table, column: str, name: str, sound: np.ndarray, cure: str) -> NoReturn:
    """Stop at the first row that is not `sound`."""
    where, text = table.cell(column, int(sound.argmin()))
    value = "empty" if text is None else f"{text!r:.60}"
    others = len(sound) - int(sound.sum()) - 1
    more = f" (and {others:,} more cannot be used)" if others else ""
    raise TolmanError(f"{name!r} is {value} in {where}{more}. {cure}")


def _with_stand_ins_named(table: Table, column: str, name: str, values: np.ndarray) -> np.ndarray:
    """`values` as they are, after a warning if an extreme one seems to mean "no reading"."""
    for extreme in {x.reduce(values, initial=np.nan) for x in (np.fmin, np.fmax)}:
        if not _STAND_IN.fullmatch(f"{abs(extreme):.7g}"):
            continue
        others = values[np.isfinite(values) & (values != extreme)]
        if len(others) >= _LEAST_OTHERS and 4 * abs(others - extreme).min() > np.ptp(others) > 0:
            rows = np.flatnonzero(values == extreme)
            more = f" (and in {len(rows) - 1:,} more)" if len(rows) > 1 else ""
            warn(
                f"{name!r} is {extreme:.7g} in {table.cell(column, rows[0])[0]}{more}, and its "
                f"other values run from {others.min():g} to {others.max():g}. Tolman reads it as a "
                "number. If it stands for a missing value, empty those cells."
            )
    return values


def _is_text(table: Table, column: str) -> bool:
    return table.types[column] == "VARCHAR"


def _number(column: str, decimal_comma: bool) -> str:
    # Swapped, so that a point among decimal commas is refused: 1.234 might mean 1234.
    text = f"translate({column}, ',.', '.,')" if decimal_comma else column
    return f"TRY_CAST({text} AS DOUBLE)"


def _number_or_truth(column: str, decimal_comma: bool) -> str:
    truth = f"CASE lower({column}) WHEN 'true' THEN 1 WHEN 'false' THEN 0 END"
    return f"coalesce({_number(column, decimal_comma)}, {truth})"


def _decimal_cure(table: Table, column: str, decimal_comma: bool) -> str | None:
    """What to do if the other decimal mark explains the first cell that is not a number."""
    if not _is_text(table, column):
        return None
    first = table.one(
        f"SELECT {_number(column, not decimal_comma)} FROM rows "
        f"WHERE {_number(column, decimal_comma)} IS NULL AND lower({column}) NOT IN ({_MISSING})"
    )
    if first is None or first[0] is None:
        return None
    if decimal_comma:
        return (
            "If the point marks decimals, leave out --decimal-comma. If it separates thousands, "
            "remove it."
        )
    return (
        "If the comma marks decimals, give --decimal-comma (in Python, decimal_comma=True). If it "
        "separates thousands, remove it."
    )
