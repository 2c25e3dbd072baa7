"""A table's cells as numbers and categories. A cell that fits neither is named, never skipped."""

import re
from functools import partial
from typing import NamedTuple

import numpy as np

from tolman.runtime.errors import TolmanError
from tolman.tables import arrow, columns, times
from tolman.tables.arrow import Array, as_text, distinct, is_among, matches, pa, pc
from tolman.tables.columns import LARGEST, MISSING, TRUTHS, Categories, Column
from tolman.tables.nested import flatten, outsized, parse
from tolman.tables.numerals import SPREADSHEET_ERROR, Custom
from tolman.tables.options import advice, missing_values
from tolman.tables.parsing import Parsed, parse_column
from tolman.tables.spelling import merged
from tolman.tables.stand_ins import find_stand_ins
from tolman.tables.table import Table

MOST_LEAVES = 2000

_FAR = (
    "That is far from its other values, so it counts as a missing value. If it is a real number, "
    f"give {advice('stand_ins', False)}."
)
_LIST = re.compile(
    r"""\[[\[\s"']*(([-+]?\.?\d[-+\d.e]*|true|false|nan|null|none)["']?[],;\s]|\])""", re.I
)


class Cells(NamedTuple):
    """One column of a loaded table, which can be read as each type."""

    table: Table
    key: str
    name: str

    def column(self, numeric: bool | None, *, as_written: bool = False) -> Column:
        """Numbers, NaN where missing, or labels. Unless `numeric` says, the cells decide.

        Two spellings of a word are one label, unless they are to stay `as_written`.
        """
        if (values := self._numbers_if(numeric)) is None:
            return self._names() if as_written else merged(self._names())
        return self._gaps(values)

    def amounts(self) -> np.ndarray:
        """`[rows]` numbers, NaN where missing. Here -9999 may be a real loss, so it is refused."""
        return self._without_stand_ins(self._checked(self._numbers()))

    def numbers(self) -> np.ndarray:
        """The same, and none is missing. True and false count as 1 and 0."""
        found, cure = self._numbers(), "Give every row a finite number, or remove the row."
        values = self._without_stand_ins(self._checked(found, cure), may_be_missing=False)
        self.require(~np.isnan(values), cure)
        return values

    def categories(self) -> Categories:
        """The cells as they are written, with their different texts in order."""
        codes, texts = distinct(as_text(self._cells))
        kept = np.flatnonzero(~is_among(texts, missing_values(self.table.options)[0]))
        kept = kept[pc.sort_indices(texts.take(kept)).to_numpy()]
        places = np.full(len(texts) + 1, -1, np.int32)
        places[kept] = np.arange(len(kept))
        return merged(Categories(places[codes], texts.take(kept).to_pylist()), columns.text_key)

    def holds_lists(self) -> bool:
        """Whether its first cell that is not empty is a list of numbers. `[on]` is a label."""
        if not arrow.is_text(cells := self._cells):
            return arrow.is_list(cells)
        first = pc.index(cells.is_valid(), True).as_py()
        return first >= 0 and bool(_LIST.match(cells[first].as_py()))

    def vectors(self) -> np.ndarray:
        """`[rows, width]` numbers from lists, as JSON or NumPy prints them.

        An entry that is no number is NaN, and so is all of a list that is not of the usual length.
        """
        lists = self._cells
        if not arrow.is_list(lists) or not arrow.is_number(pc.list_flatten(lists)):
            texts = as_text(lists)
            apart = r"[][\s;]+" if self._lists_decimal_commas(texts) else r"[][\s;,]+"
            spaced = pc.utf8_trim_whitespace(pc.replace_substring_regex(texts, apart, " "))
            lists = pc.split_pattern(spaced, " ")
        lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
        width = max(1, int(np.bincount(lengths[lengths > 0], minlength=1).argmax()))
        entries = self._numbers(pc.list_flatten(lists.filter(lengths == width))).values
        found = np.full((len(lengths), width), np.nan)
        found[lengths == width] = np.where(np.isinf(entries), np.nan, entries).reshape(-1, width)
        for entry in found.T:
            entry[self._stand_ins(entry)] = np.nan
        return found

    def values(self, numeric: bool | None = None, *, as_written: bool = False) -> list[object]:
        """Each cell as Python would hold it: a number, text, a boolean, a nest or `None`.

        With `as_written`, no two spellings become one, and -9999 is refused as by `amounts`.
        """
        if numeric is None and self.table.declares_text(self.name):
            numeric = False
        if (values := self._numbers_if(numeric)) is None:
            codes, texts = self._names() if as_written else merged(self._names())
            cells = [parse(columns.text_key(text) or text) for text in texts]
            return [None if code < 0 else cells[code] for code in codes.tolist()]
        found = self._exactly(self._without_stand_ins(values) if as_written else self._gaps(values))
        if numeric is None and self._holds_truths():
            return [None if cell is None else bool(cell) for cell in found]
        return found

    def leaves(self) -> tuple[np.ndarray, dict[str, list[object]]]:
        """For nested cells, which distinct cell each row holds, and each leaf's values in those.

        An empty cell is the last. A column that is not nested has no leaves.
        """
        if not self._may_nest():
            return np.zeros(0, int), {}
        codes, texts = self.categories()
        cells = [dict(flatten([(self.name, parse(text))])) for text in texts]
        if self.table.forgives:
            most = outsized(np.array([*map(len, cells), 0])[codes])
            cells = [cell if len(cell) < most else {} for cell in cells]
        keys = dict.fromkeys(key for cell in cells for key in cell if cell[key] is not None)
        if list(keys) == [self.name]:
            return codes, {}
        if len(keys) > MOST_LEAVES:
            raise TolmanError(
                f"{self.name!r} nests {len(keys):,} values, past the limit of {MOST_LEAVES:,}. "
                "Leave it out."
            )
        return codes, {key: [cell.get(key) for cell in [*cells, {}]] for key in keys}

    def holds_dates(self) -> bool:
        return times.holds_dates(self._cells) or self.fits_time_format()

    def fits_time_format(self) -> bool:
        """Whether its first cells are written as the option `time_format` says."""
        return times.fits_format(self.table.database, self._present(), self.table.options)

    def times(
        self,
        series: np.ndarray | None = None,
        clock: "Cells | None" = None,
        may_be_missing: bool = False,
    ) -> np.ndarray:
        """`[rows]` seconds, if the cells are dates, or else their own numbers. NaN where missing.

        The rows that have one number in `series` are in order among themselves, which tells the
        two passes of a clock change apart. `clock` has the time of day, if these are only days.
        """
        cells, table = self._present(), self.table
        if clock is not None:
            days = pc.replace_substring_regex(as_text(cells), " 00:00:00$", "")
            pieces = [x.cast(pa.string()) for x in (days, as_text(clock._present()))]
            cells = pc.binary_join_element_wise(*pieces, " ")
        if times.holds_dates(cells) or times.fits_format(table.database, cells, table.options):
            rows = np.flatnonzero(is_valid := cells.is_valid().to_numpy())
            found = np.full(len(cells), np.nan)
            found[rows] = times.read_times(
                table.database,
                cells.filter(is_valid),
                table.options,
                None if series is None else series[rows],
                partial(self.require, rows=rows),
            )
        else:
            cure = f"Write every time as a date or as a number. {times.NAME_THE_FORMAT}"
            found = self._checked(self._parsed(cells), cure)
        if not may_be_missing:
            self.require(~np.isnan(found), "Give every row its time, or remove the row.")
        return found

    def iso_dates(self) -> list[object]:
        """Each cell's text, with its date written as 2025-01-31."""
        cells = as_text(self._present())
        rows, found = np.flatnonzero(cells.is_valid()), list[object]([None]) * len(cells)
        table, require = self.table, partial(self.require, rows=rows)
        texts = times.iso_dates(table.database, cells.drop_null(), table.options, require)
        for row, text in zip(rows, texts, strict=True):
            found[row] = text
        return found

    def require(self, sound: np.ndarray, cure: str, rows: np.ndarray | None = None) -> None:
        """Stop at the first row that is not `sound`, which is for all rows or for these `rows`."""
        if sound.all():
            return
        faulty = np.flatnonzero(~sound) if rows is None else np.unique(rows[~sound])
        where, text = self._cell(faulty[0])
        value = "empty" if text is None else f"{text!r:.60}"
        more = f" (and {len(faulty) - 1:,} more cannot be used)" if len(faulty) > 1 else ""
        if faulty[0] in self.table.stand_ins.get(self.key, ()):
            cure = f"{_FAR} {cure}"
        raise TolmanError(f"{self.name!r} is {value} in {where}{more}. {cure}")

    @property
    def _cells(self) -> Array:
        return self.table.column(self.key)

    def _cell(self, row: int | np.integer) -> tuple[str, str | None]:
        """Where that row came from, and its text."""
        return self.table.where(int(row)), as_text(self._cells.slice(row, 1))[0].as_py()

    def _present(self) -> Array:
        """The cells, empty where a word says that the value is missing."""
        if not arrow.is_text(cells := self._cells):
            return cells
        words = MISSING | missing_values(self.table.options)[0] | {"nat"}
        return pc.if_else(is_among(cells, words), None, cells)

    def _holds_truths(self) -> bool:
        if not arrow.is_text(cells := self._present()):
            return cells.type == pa.bool_()
        return bool(is_among(cells.drop_null(), TRUTHS).all())

    def _may_nest(self) -> bool:
        if not arrow.is_text(cells := self._cells):
            return pa.types.is_nested(cells.type)
        return any(pc.any(pc.starts_with(cells, bracket)).as_py() for bracket in "{[")

    def _lists_decimal_commas(self, lists: Array) -> bool:
        if (given := self.table.options.get("decimal_comma")) is not None:
            return given and bool(self.table.separators)
        are_spaced = bool(matches(lists, r".*,\d+[; ]+-?\d.*").any())
        return are_spaced and self.table.marks.decimal == {","}

    def _names(self) -> Categories:
        """As `categories`, without the numbers in `missing`, and with no spreadsheet's error."""
        codes, names = self.categories()
        absent = set(map(columns.level, missing_values(self.table.options)[1]))
        if absent:
            is_kept = np.array([columns.level(name) not in absent for name in names], bool)
            codes = np.append(np.where(is_kept, np.cumsum(is_kept) - 1, -1), -1)[codes]
            names = [name for name, kept in zip(names, is_kept, strict=True) if kept]
        is_error = np.append(matches(arrow.texts_of(names), SPREADSHEET_ERROR), False)[codes]
        if is_error.any() and not self.table.forgives:
            self.require(~is_error, f"Correct its formula. {self._if_missing(is_error)}")
        return Categories(codes, names)

    def _numbers_if(self, numeric: bool | None) -> np.ndarray | None:
        """The checked numbers, or `None` if the cells are names."""
        if numeric is False or (numeric is None and self._are_declared_names()):
            return None
        found = self._numbers()
        if not (numeric or found.is_likely):
            return None
        return self._forgiven(found) if self.table.forgives else self._checked(found)

    def _forgiven(self, found: Parsed) -> np.ndarray:
        is_wrong = (abs(found.values) >= LARGEST) | (found.in_doubt is not None and found.in_doubt)
        note = f"Values of {self.name!r} that are no numbers, so are missing: {is_wrong.sum():,}."
        if is_wrong.any() and note not in self.table.warnings:
            self.table.warnings.append(note)
        return np.where(is_wrong, np.nan, found.values)

    def _are_declared_names(self) -> bool:
        """Digits that are kept as text, in a table that keeps other numbers as numbers, are."""
        table = self.table
        if table.declares_categories(self.name):
            return True
        if not table.holds_numbers or not arrow.is_text(self._cells):
            return False
        is_digits = matches(self._cells.drop_null(), r"\+?\d+([eE]\d+)?").all()
        return bool(is_digits) and table.declares_text(self.name)

    def _numbers(self, cells: "Array | None" = None) -> Parsed:
        found = self._parsed(self._cells if cells is None else cells)
        for number in missing_values(self.table.options)[1]:
            rounded = float(np.float32(number)) if abs(number) < 1e38 else number
            found.values[(found.values == number) | (found.values == rounded)] = np.nan
        return found

    def _parsed(self, cells: Array) -> Parsed:
        table = self.table
        custom = Custom(
            table.options.get("decimal_comma"),
            table.separators,
            lambda: table.is_written(self.name),
            lambda: table.marks,
        )
        return parse_column(cells, missing_values(table.options)[0], custom)

    def _checked(self, found: Parsed, cure: str | None = None) -> np.ndarray:
        if found.in_doubt is not None:
            either = (
                f"If decimals follow a comma, as in 1.250,5, give {advice('decimal_comma', True)}. "
                f"If they follow a point, give {advice('decimal_comma', False)}."
            )
            self.require(~found.in_doubt, f"That can be read in two ways. {either}")
        if (is_wrong := abs(found.values) >= LARGEST).any():
            usual = (
                f"Write plain numbers, such as 1234.5. {self._if_missing(is_wrong)} If the column "
                f"holds names, give {advice('categorical', [self.name])}."
            )
            self.require(~is_wrong, cure or usual)
        return found.values

    def _if_missing(self, is_wrong: np.ndarray) -> str:
        text = self._cell(is_wrong.argmax())[1]
        return f"If it means that the value is missing, give {advice('missing', [text])}."

    def _stand_ins(self, values: np.ndarray) -> np.ndarray:
        if self.table.options.get("stand_ins") is False:
            return np.zeros(len(values), bool)
        return find_stand_ins(values)

    def _gaps(self, values: np.ndarray) -> np.ndarray:
        """With NaN in place of each stand-in."""
        if (is_stand_in := self._stand_ins(values)).any():
            if self.key not in self.table.stand_ins:
                where, text = self._cell(is_stand_in.argmax())
                count = f"{is_stand_in.sum():,} in all"
                self.table.warnings.append(f"{self.name!r} is {text} in {where} ({count}). {_FAR}")
            self.table.stand_ins[self.key] = np.flatnonzero(is_stand_in)
            values[is_stand_in] = np.nan
        return values

    def _without_stand_ins(self, values: np.ndarray, may_be_missing: bool = True) -> np.ndarray:
        """An amount of -99.9 is real: it is a step's reward less the usual penalty of 100."""
        if (is_stand_in := self._stand_ins(values) & (abs(values) > 100)).any():
            rest = values[~is_stand_in]
            number = columns.as_values(values[is_stand_in][:1])
            if_missing = f"give {advice('missing', number)}" if may_be_missing else "remove the row"
            cure = (
                f"Its other values run from {np.nanmin(rest):g} to {np.nanmax(rest):g}. If it "
                f"stands for a missing value, {if_missing}. If it is a real number, give "
                f"{advice('stand_ins', False)}."
            )
            self.require(~is_stand_in, cure)
        return values

    def _exactly(self, values: np.ndarray) -> list[object]:
        """A whole number keeps the digits that a float would lose."""
        is_long = abs(values) >= 2**53
        found = columns.as_values(np.where(is_long, 0, values))
        rows = np.flatnonzero(is_long)
        for row, text in zip(rows, as_text(self._cells.take(rows)).to_pylist(), strict=True):
            found[row] = int(text) if re.fullmatch("[-+]?[0-9]+", text) else float(values[row])
        return found
