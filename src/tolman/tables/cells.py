"""A table's text as numbers and categories. A cell that fits neither is named, never skipped."""

import re
from typing import NamedTuple

import numpy as np

from tolman.runtime.errors import TolmanError, warn
from tolman.tables import columns
from tolman.tables.columns import AMOUNT, CODE, LARGEST, MISSING, TRUTHS, Categories, Column
from tolman.tables.nested import flatten, parse
from tolman.tables.sources import TableError
from tolman.tables.table import Table

_MISSING = ", ".join(f"'{word}'" for word in sorted(MISSING))

_STAND_IN = re.compile(r"9{3,}(\.9+)?|999\.25|3276[78]|65535")
"""What loggers and spreadsheets write, with either sign, where they have no reading."""
_LEAST_OTHERS = 20

MOST_LEAVES = 2000


class Cells(NamedTuple):
    """One column of a loaded table, which can be read as each type."""

    table: Table
    key: str
    """Its identifier in SQL."""
    name: str

    def numbers(self) -> np.ndarray:
        """`[rows]` finite numbers. True and false count as 1 and 0."""
        values = self._floats(self._number_or_truth(self.key) if self._is_text else self.key)
        cure = "Give every row a finite number, or remove the row."
        return self._checked(values, abs(values) < LARGEST, cure)

    def categories(self) -> Categories:
        distinct = f"SELECT DISTINCT {self.key} FROM rows WHERE {self.key} IS NOT NULL ORDER BY 1"
        self.table.database.execute(f"CREATE OR REPLACE TYPE names AS ENUM ({distinct})")
        codes = self.table.array(f"coalesce(enum_code({self.key}::names)::INTEGER, -1)")
        return Categories(codes, self.table.one("SELECT enum_range(NULL::names)")[0])

    def column(self, numeric: bool | None) -> Column:
        """Numbers, NaN where missing, or categories. Unless `numeric` says, the cells decide."""
        table, key, name = self
        if not self._is_text:
            self._warn_of_stand_ins(values := self._floats(key))
            return values
        missing = f"({key} IS NULL OR lower({key}) IN ({_MISSING}))"
        if numeric is None:
            numeral = f"{_number(key, False)} IS NOT NULL OR {key} SIMILAR TO '{AMOUNT}'"
            counts = table.one(
                f"SELECT count(*), count(*) FILTER ({numeral}), "
                f"count(*) FILTER ({key} SIMILAR TO '{CODE}') FROM rows WHERE NOT {missing}"
            )
            numeric = columns.is_numeric(*counts)
        if not numeric:
            return self.categories()
        number = f"coalesce({self._number_or_truth(key)}, 'Infinity'::DOUBLE)"
        values = self._floats(f"CASE WHEN NOT {missing} THEN {number} END")
        cure = (
            "Write plain numbers, such as 1234.5, and leave the cell empty if a value is missing. "
            f"If the column holds names, give --categorical {name!r} (in Python, categorical=)."
        )
        return self._checked(values, ~(abs(values) >= LARGEST), cure)

    def holds_lists(self) -> bool:
        """Whether its first cell that is not empty is a list."""
        first = f"SELECT {self.key}[1] = '[' FROM rows WHERE {self.key} IS NOT NULL LIMIT 1"
        return self._is_text and self.table.one(first) == (True,)

    def vectors(self) -> np.ndarray:
        """`[rows, width]` numbers from lists, as JSON or NumPy prints them.

        An entry that is no number is NaN, and so is all of a list that is not of the usual length.
        """
        table, key, _ = self
        entries = rf"regexp_extract_all({key}, '[^][\s;{'' if table.decimal_comma else ','}]+')"
        width = max(1, table.one(f"SELECT mode(len({entries})) FROM rows")[0])
        usual = f"CASE WHEN len({entries}) = {width} THEN {entries} ELSE [] END"
        number = f"coalesce({self._number_or_truth('entry')}, 'NaN'::DOUBLE)"
        each = f"SELECT unnest(list_resize({usual}, {width})) AS entry FROM rows"
        found = table.database.execute(f"SELECT {number} AS x FROM ({each})").fetchnumpy()
        return found["x"].reshape(-1, width)

    def values(self, numeric: bool | None = None) -> list[object]:
        """Each cell as Python would hold it: a number, text, a boolean, a nest or `None`."""
        numeric = False if numeric is None and self.table.declares_text(self.name) else numeric
        if not isinstance(found := self.column(numeric), Categories):
            return columns.as_values(found)
        words = {text.lower() for text in found.names} - MISSING
        is_boolean = numeric is None and words <= TRUTHS.keys()
        cells = [
            TRUTHS.get(text.lower()) if is_boolean else parse(columns.text_key(text) or text)
            for text in found.names
        ]
        return [None if code < 0 else cells[code] for code in found.codes.tolist()]

    def leaves(self) -> tuple[np.ndarray, dict[str, list[object]]]:
        """For nested cells, which distinct cell each row holds, and each leaf's values in those.

        An empty cell is the last. A column that is not nested has no leaves.
        """
        if not self.table.one(f"SELECT bool_or({self.key}[1] IN ('{{', '[')) FROM rows")[0]:
            return np.zeros(0, int), {}
        codes, texts = self.categories()
        cells = [dict(flatten([(self.name, parse(text))])) for text in texts]
        keys = dict.fromkeys(key for cell in cells for key in cell if cell[key] is not None)
        if list(keys) == [self.name]:
            return codes, {}
        if len(keys) > MOST_LEAVES:
            raise TolmanError(
                f"{self.name!r} nests {len(keys):,} values, past the limit of {MOST_LEAVES:,}. "
                "Leave it out."
            )
        return codes, {key: [cell.get(key) for cell in [*cells, {}]] for key in keys}

    def times(self, series: np.ndarray | None = None, clock: "Cells | None" = None) -> np.ndarray:
        """`[rows]` numbers that sort as the cells do in time. They are all dates or all numbers."""
        if not self._is_text:
            return self.numbers()
        table, key, _ = self
        dated = f"regexp_matches({key}, '^[0-9]{{4}}[-/][0-9]')"
        seconds = f"CASE WHEN {dated} THEN epoch(TRY_CAST({key} AS TIMESTAMPTZ)) END"
        (has_dates,) = table.one(f"SELECT bool_or({dated}) FROM rows")
        found = self._floats(seconds if has_dates else _number(key, table.decimal_comma))
        cure = "Write every time with its year first, as in 2025-01-31 14:05:00, or as a number."
        self.require(np.isfinite(found), cure)
        return found

    def require(self, sound: np.ndarray, cure: str, rows: np.ndarray | None = None) -> None:
        """Stop at the first row that is not `sound`, which is for all rows or for these `rows`."""
        if sound.all():
            return
        faulty = np.flatnonzero(~sound) if rows is None else np.unique(rows[~sound])
        where, text = self._cell(faulty[0])
        value = "empty" if text is None else f"{text!r:.60}"
        more = f" (and {len(faulty) - 1:,} more cannot be used)" if len(faulty) > 1 else ""
        raise TableError(f"{self.name!r} is {value} in {where}{more}", cure)

    @property
    def _is_text(self) -> bool:
        return self.table.types[self.key] == "VARCHAR"

    def _cell(self, row: int) -> tuple[str, str | None]:
        """Where that row came from, and its text."""
        query = f"SELECT place, {self.key}::TEXT FROM rows OFFSET $n"
        place, text = self.table.one(query, n=int(row))
        return self.table.where(place), text

    def _floats(self, expression: str) -> np.ndarray:
        return self.table.array(f"coalesce({expression}, 'NaN'::DOUBLE)")

    def _number_or_truth(self, text: str) -> str:
        truth = f"CASE lower({text}) WHEN 'true' THEN 1 WHEN 'false' THEN 0 END"
        return f"coalesce({_number(text, self.table.decimal_comma)}, {truth})"

    def _checked(self, values: np.ndarray, sound: np.ndarray, cure: str) -> np.ndarray:
        if not sound.all():
            self.require(sound, self._decimal_cure() or cure)
        self._warn_of_stand_ins(values)
        return values

    def _decimal_cure(self) -> str | None:
        """What to do if the other decimal mark explains the first cell that is not a number."""
        if not self._is_text:
            return None
        key, comma = self.key, self.table.decimal_comma
        first = self.table.one(
            f"SELECT {_number(key, not comma)} FROM rows "
            f"WHERE {_number(key, comma)} IS NULL AND lower({key}) NOT IN ({_MISSING})"
        )
        if first is None or first[0] is None:
            return None
        cure = "If the comma marks decimals, give --decimal-comma (in Python, decimal_comma=True)."
        if comma:
            cure = "If the point marks decimals, leave out --decimal-comma."
        return f"{cure} If it separates thousands, remove it."

    def _warn_of_stand_ins(self, values: np.ndarray) -> None:
        """Warn if an extreme value seems to mean "no reading"."""
        for extreme in {x.reduce(values, initial=np.nan) for x in (np.fmin, np.fmax)}:
            if not _STAND_IN.fullmatch(f"{abs(extreme):.7g}"):
                continue
            rest = values[np.isfinite(values) & (values != extreme)]
            if len(rest) >= _LEAST_OTHERS and 4 * abs(rest - extreme).min() > np.ptp(rest) > 0:
                rows = np.flatnonzero(values == extreme)
                more = f" (and in {len(rows) - 1:,} more)" if len(rows) > 1 else ""
                warn(
                    f"{self.name!r} is {extreme:.7g} in {self._cell(rows[0])[0]}{more}, and its "
                    f"other values run from {rest.min():g} to {rest.max():g}. Tolman reads it as "
                    "a number. If it stands for a missing value, empty those cells."
                )


def _number(column: str, decimal_comma: bool) -> str:
    # Swapped, so that a point among decimal commas is refused: 1.234 might mean 1234.
    text = f"translate({column}, ',.', '.,')" if decimal_comma else column
    return f"TRY_CAST({text} AS DOUBLE)"
