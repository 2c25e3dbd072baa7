import pandas as pd
import pytest

from tolman import TolmanError
from tolman.tables.rows import read_rows


def test_numbered_parts_are_read_in_the_order_of_their_numbers(saved, tmp_path):
    for part in 10, 2, 1:
        saved(f"x\n{part}\n", f"part.{part}.csv")
    assert [row["x"] for row in read_rows(tmp_path, 9)] == [1, 2, 10]


def test_what_a_job_leaves_beside_its_parts_is_not_read(saved, tmp_path):
    saved("x\n1\n", "part-0.csv")
    saved("", "part-1.csv")
    for name in "_temporary/0/part-0.csv", "_metadata.csv", "~$book.xlsx", "part-0.xlsx":
        saved("x\n2\n", name)
    saved('{\n  "by": "historian"\n}\n', "metadata.json")
    assert read_rows(tmp_path, 9) == [{"x": 1}]


def test_the_names_of_folders_are_columns(tmp_path):
    frame = pd.DataFrame({"x": [1, 2, 3], "day": [2, 10, 10], "site": ["a/b", "c d", None]})
    frame.to_parquet(tmp_path, partition_cols=["day", "site"])
    rows = sorted(read_rows(tmp_path, 9), key=lambda row: row["x"])
    assert rows == [
        {"x": 1, "day": 2, "site": "a/b"},
        {"x": 2, "day": 10, "site": "c d"},
        {"x": 3, "day": 10},
    ]


def test_a_delta_table_is_refused(saved, tmp_path):
    saved("{}", "_delta_log/0.json")
    with pytest.raises(TolmanError, match="rows that were deleted"):
        read_rows(tmp_path, 9)
