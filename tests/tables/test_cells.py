import pandas as pd
import pytest

from tolman import TolmanError
from tolman.tables.cells import Cells
from tolman.tables.nested import flatten
from tolman.tables.opening import open_table
from tolman.tables.table import Field


def read(reader, data):
    with open_table(data, ["x"]) as table:
        table.load({"c": Field("x")})
        return reader(Cells(table, "c", "x"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("3\nNA\n4.0", [3, None, 4]),
        ("TRUE\nfalse\nNA", [True, False, None]),
        ("007\n8", ["007", "8"]),
        ('"{""a"": [1]}"\n{x}', [{"a": [1]}, "{x}"]),
    ],
)
def test_a_cell_of_text_becomes_the_python_value_that_it_spells(text, expected, tmp_path):
    (tmp_path / "t.csv").write_text(f"x\n{text}\n")
    assert repr(read(Cells.values, tmp_path)) == repr(expected)


def test_text_that_a_source_declares_stays_text(tmp_path):
    (tmp_path / "t.jsonl").write_text('{"x": "90210"}\n')
    for data in tmp_path, pd.DataFrame({"x": ["90210"]}):
        assert read(Cells.values, data) == ["90210"]


def test_a_word_among_numbers_is_refused_until_it_is_declared_missing(read_x):
    table = "y,x\n" + "".join(f"1,{x}\n" for x in [1.5, *["Bad"] * 9, 2.5, 3.5, 4.5, 5.5])
    with pytest.raises(TolmanError, match=r"'Bad' in row 2 .*8 more.*missing=\['Bad'\]"):
        read_x(lambda cells: cells.column(None), table)
    assert read_x(Cells.values, table, missing=["BAD"])[:2] == [1.5, None]


def test_a_leading_zero_among_decimals_makes_no_code(read_x):
    assert read_x(Cells.values, "x\n5.5\n06\n") == [5.5, 6]


def test_a_table_of_several_batches_is_read_whole_or_not_at_all(read_x, monkeypatch):
    monkeypatch.setattr("tolman.tables.sources._BATCH_CELLS", 1)
    text = "x,y\n" + "".join(f"{row},a\n" for row in range(5000))
    assert read_x(Cells.values, text) == list(range(5000))
    with pytest.raises(TolmanError, match="Line 5002 of"):
        read_x(Cells.values, f"{text}1\n")


def test_a_label_in_brackets_is_no_list(read_x):
    holds = [read_x(Cells.holds_lists, f"x\n{x}\n") for x in ("[on]", "[2nd]", "[ 1. 2.]")]
    assert holds == [False, False, True]


def test_lists_may_have_decimal_commas(read_x):
    assert read_x(Cells.vectors, "x;y\n[0,5 1,5];0,5\n").tolist() == [[0.5, 1.5]]


def test_objects_and_lists_of_numbers_are_flattened():
    nested = {"user": {"age": 4, "at": [[1, 2]]}, "tags": ["a", "é"], "none": None}
    expected = {"user.age": 4, "user.at.0.0": 1, "user.at.0.1": 2, "tags": '["a","é"]'}
    assert dict(flatten(nested.items())) == expected | {"none": None}
