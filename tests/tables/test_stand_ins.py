import numpy as np
import pytest

from tolman import TolmanError
from tolman.tables.cells import Cells
from tolman.tables.stand_ins import find_stand_ins

READINGS = np.linspace(10, 900, 30)


@pytest.mark.parametrize(
    "odd",
    [[-9999], [np.float32(-999.9)], [32767, -999], [3.4e38], [-99.9, -7999, -3276.8, -99999.99]],
)
def test_a_loggers_number_far_from_the_rest_is_a_stand_in(odd):
    assert find_stand_ins(np.array([*odd, *READINGS])).tolist() == [True] * len(odd) + [False] * 30


@pytest.mark.parametrize(
    "values", [[999, *READINGS], [-50_000, *READINGS], [-999, *-READINGS], [1, 2, 9999]]
)
def test_a_high_reading_or_a_rare_loss_is_none(values):
    assert not find_stand_ins(np.array(values, float)).any()


def test_a_stand_in_is_missing_in_a_reading_and_refused_in_an_amount(read_x):
    table = "x\n1.5\n-9999\n2"
    np.testing.assert_array_equal(read_x(lambda x: x.column(None), table), [1.5, np.nan, 2])
    with pytest.raises(TolmanError, match=r"row 2 .*--missing=-9999 .*--no-stand-ins"):
        read_x(Cells.amounts, table)
    assert np.isnan(read_x(Cells.amounts, table, missing=[-9999])[1])
    assert read_x(Cells.amounts, table, stand_ins=False)[1] == -9999


@pytest.mark.parametrize("prices", [[0, 19, 49, 199, 999], [4.99, 19.99, 50, 999.99]])
def test_the_highest_of_some_prices_is_no_stand_in(prices):
    assert not find_stand_ins(np.tile(np.array(prices, float), 10)).any()
    assert find_stand_ins(np.tile([*prices, 999_999.0], 10)).sum() == 10


def test_a_loss_of_nearly_100_is_a_real_amount(read_x):
    assert read_x(Cells.amounts, "x\n0.1\n0.1\n-99.9").tolist() == [0.1, 0.1, -99.9]
