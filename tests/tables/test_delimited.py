from datetime import datetime

import openpyxl
import pytest

from tolman import TolmanError
from tolman.tables.cells import Cells
from tolman.tables.rows import read_rows

pytestmark = pytest.mark.filterwarnings("ignore:.* skipped in")


@pytest.fixture
def workbook(tmp_path):
    def workbook(**sheets):
        book = openpyxl.Workbook()
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "t.xlsx")
        return tmp_path / "t.xlsx"

    return workbook


def test_a_sheet_gives_its_cells_without_its_title_units_and_totals(workbook):
    rows = [
        ["Plant 4"],
        [],
        ["day", "heat", "site", "open"],
        [None, "°C"],
        [datetime(2025, 1, 31), 1.125, "007", True],
        [datetime(2025, 2, 1, 6), 980, "a,\nb", False],
        ["Total", 981.125],
    ]
    assert read_rows(workbook(log=rows), 9, {"decimal_comma": True}) == [
        {"day": "2025-01-31", "heat": 1.125, "site": "007", "open": True},
        {"day": "2025-02-01 06:00:00", "heat": 980, "site": "a,\nb", "open": False},
    ]


def test_a_sheet_is_chosen_by_its_columns_or_by_its_name(workbook, read_x):
    path = workbook(notes=[["Ask Ann"]], old=[["y"], [4]], log=[["x"], [5]])
    assert read_x(Cells.numbers, path).tolist() == [5]
    with pytest.raises(TolmanError, match=r"several sheets.*\['old', 'log'\].*--sheet old"):
        read_rows(path, 9)
    assert read_rows(path, 9, {"sheet": "Log"}) == [{"x": 5}]


def test_a_number_that_was_typed_as_text_may_have_a_point_between_thousands(workbook, read_x):
    with pytest.raises(TolmanError, match=r"'1\.250' in row 2 .*two ways"):
        read_x(Cells.numbers, workbook(log=[["x"], [980], ["1.250"]]))


def test_a_formula_that_failed_is_named_with_its_row(workbook):
    with pytest.raises(TolmanError, match=r"'#REF!' in row 2 of .*t\.xlsx"):
        read_rows(workbook(log=[["x"], ["eco"], ["#REF!"]]), 9)
