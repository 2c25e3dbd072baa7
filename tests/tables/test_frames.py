from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tolman.tables.cells import Cells
from tolman.tables.opening import open_table
from tolman.tables.rows import read_rows


def test_a_rare_cell_in_a_column_of_objects_keeps_its_value(read_x):
    cells = [0] * 3000 + [0.25, Decimal("0.5"), np.float32(0.75), True]
    found = read_x(Cells.numbers, pd.DataFrame({"x": cells}, dtype=object))
    assert found[-5:].tolist() == [0, 0.25, 0.5, 0.75, 1]


def test_lists_keep_their_values_however_they_are_held(read_x):
    lists = [[0, 0], [0.4, 2.6]]
    arrays = pd.DataFrame({"x": [np.array(x) for x in lists]})
    for table in pd.DataFrame({"x": lists}), arrays, pa.table({"x": lists}):
        assert read_x(Cells.vectors, table).tolist() == lists


def test_digits_that_are_text_beside_real_numbers_stay_names(read_x):
    frame = pd.DataFrame({"x": ["90210", "12E3"], "y": [1, 2]})
    assert read_x(lambda x: x.column(None), frame).names == ["12E3", "90210"]
    assert read_x(lambda x: x.column(None), frame.astype(str)).tolist() == [90210, 12000]


def test_a_pandas_category_of_digits_stays_names(read_x):
    frame = pd.DataFrame({"x": pd.Categorical(["10", "2"])})
    assert read_x(lambda x: x.column(None), frame).names == ["10", "2"]


def test_a_type_that_only_pandas_has_is_read_as_its_text():
    frame = pd.DataFrame({"band": pd.cut([1], [0, 5]), "month": pd.Period("2025-01")})
    assert read_rows(frame, 9) == [{"band": "(0, 5]", "month": "2025-01"}]


@pytest.mark.parametrize("index", [pd.RangeIndex(3, 5), pd.Index([2**60 + 1, 7])])
def test_an_index_is_a_column_only_if_it_has_a_name(index, tmp_path):
    for name in "day", None:
        frame = pd.DataFrame({"x": np.float32([0.1, 0.2])}, index.rename(name))
        frame.to_parquet(tmp_path / "t.parquet")
        for table in frame, tmp_path:
            assert read_rows(table, 9)[0] == {"x": 0.1} | ({name: index[0]} if name else {})


def test_an_index_of_times_with_no_name_answers_only_to_timestamp(tmp_path):
    frame = pd.DataFrame({"x": [1, 2]}, pd.date_range("2025-01-01", periods=2))
    frame.to_parquet(tmp_path / "t.parquet")
    for data in frame, tmp_path:
        with open_table(data) as table:
            assert (table.columns, table.has("timestamp")) == (["x"], True)


def test_frames_whose_types_differ_are_read_together():
    frames = [pd.DataFrame({"x": [cell]}) for cell in (1, 2.5, None)]
    assert read_rows(frames, 9) == [{"x": 1}, {"x": 2.5}, {}]
