import pandas as pd
import pytest

from tolman import TolmanError
from tolman.tables.cells import Cells


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("x;y\n12,5;1\n1,250;1", [12.5, 1.25]),
        ("x;y\n1,250;0,5\n3;1", [1.25, 3]),
        ("x;y\n1.234,5;1\n1.250;1", [1234.5, 1250]),
        ("x;y\n980;1.234,5\n1.250;1", [980, 1250]),
        ("x;y\n1\u00a0234,5;1\n-2,5E+03;1", [1234.5, -2500]),
        ("x;y\n980;0.5\n1.250;1", [980, 1.25]),
        ('x,y\n"1,234.5",1\n"1,250",1', [1234.5, 1250]),
        ("x,y\n980,1\n1.250,1", [980, 1.25]),
        ("x\ty\n2.125\t1\n1.250\t1", [2.125, 1.25]),
        ("x\n2,5\n3,5", [2.5, 3.5]),
        ("x,y\n１２．５,1\n−3,1\n(4.5),1\n6-,1\n1'000,1", [12.5, -3, -4.5, -6, 1000]),
        ("x;y\n12,50 €;1\n-3 €;1", [12.5, -3]),
        ("x,y\nyes,1\nNo,1", [1, 0]),
    ],
)
def test_a_number_that_has_one_reading_is_read(table, expected, read_x):
    assert read_x(Cells.numbers, table).tolist() == expected


@pytest.mark.parametrize(
    ("table", "by_comma", "by_point"),
    [
        ("x;y\n980;1\n1.250;1", 1250, 1.25),
        ("x\ty\n980\t1\n1.250\t1", 1250, 1.25),
        ("x;y\n2,5;1\n1.250;1", 1250, 1.25),
        ('x,y\n980,"0,5"\n1.250,1', 1250, 1.25),
        ('x,y\n980,1\n"1,250",1', 1.25, 1250),
    ],
)
def test_a_number_that_has_two_is_refused_with_both_cures(table, by_comma, by_point, read_x):
    with pytest.raises(TolmanError, match=r"'1.250' in row 2 .*--decimal-comma .*--decimal-point"):
        read_x(Cells.numbers, table)
    assert read_x(Cells.numbers, table, decimal_comma=True)[1] == by_comma
    assert read_x(Cells.numbers, table, decimal_comma=False)[1] == by_point


def test_a_number_that_was_never_text_keeps_its_point(read_x, saved):
    frame = pd.DataFrame({"x": [3, 1.125], "y": ["0,5", "1"]}, dtype=object)
    for table in frame, saved('{"x": 3}\n{"x": 1.125}\n', "t.jsonl"):
        assert read_x(Cells.numbers, table, decimal_comma=True).tolist() == [3, 1.125]


@pytest.mark.parametrize("cell", ["1_11", "10²", "45%", "inf", "1.2.3", "No", "#DIV/0!"])
def test_what_only_looks_like_a_number_is_named_with_its_row(cell, read_x):
    with pytest.raises(TolmanError, match=f"'{cell}' in row 3 "):
        read_x(lambda cells: cells.column(None), f"x,y\n1,1\n2,1\n{cell},1\n4,1")


def test_two_currencies_in_a_column_are_not_added_up(read_x):
    with pytest.raises(TolmanError, match="in row 1 "):
        read_x(Cells.numbers, "x\n$5\n€6")
