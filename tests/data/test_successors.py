import numpy as np
import pytest

from tests.frames import counted, read, seen, series
from tolman import TolmanError

pytestmark = pytest.mark.filterwarnings("ignore:No action_space")


@pytest.mark.parametrize("name", ["next_x", "x_next", "NextX"])
def test_shuffled_rows_are_put_in_order_by_their_successors(name):
    x = np.arange(30)
    log = series(30, **{name: np.where(x == 11, -5, x + 1)}).sample(30, random_state=0)
    assert sorted(seen(read(log))) == counted((12,), (12, 30))
    assert list(read(log, observation="*").observations) == ["x"]


def test_a_row_that_names_another_successor_ends_its_episode():
    x = np.arange(30)
    assert seen(read(series(30, next_x=np.where(x == 11, -5, x + 1)))) == counted((12,), (12, 30))


def test_shuffled_rows_whose_states_repeat_are_refused():
    x = np.arange(60)
    log = series(60, x=x % 5, next_x=(x + 1) % 5).sample(60, random_state=0)
    with pytest.raises(TolmanError, match=r"'next_x' shows that the rows do not follow.*time=''"):
        read(log)
    assert read(log, time="").steps == 59


def test_a_forecast_of_one_column_orders_nothing():
    log = series(30, price=np.arange(30.0), next_price=np.arange(30) + 1.25)
    assert seen(read(log, observation="x,price")) == counted((30,))
