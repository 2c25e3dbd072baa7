import pandas as pd
import pytest

from tolman import TolmanError
from tolman.bandit.logs.reading import read_log

LOG = pd.DataFrame({"action": [*"abc"], "reward": 1, "propensity": 0.3})


def test_a_damaged_number_in_a_few_items_is_refused():
    items = {"a": {"price": 5}, "b": {"price": 6.5}, "c": {"price": "#DIV/0!"}}
    with pytest.raises(TolmanError, match="'price' is mostly numbers, but also holds '#DIV/0!'"):
        read_log(LOG, {"items": items})


def test_a_row_of_totals_is_never_an_action():
    items = pd.DataFrame({"action": [*"abc", "Total"], "price": [1, 2, 3, 6]})
    assert read_log(LOG, {"items": items}).names == [*"abc"]
    with pytest.raises(TolmanError, match=r"'Total' in row 4 .* row of totals"):
        read_log(pd.concat([LOG, LOG[:1].assign(action="Total"), LOG]), {})


def test_only_a_declared_category_may_be_mostly_numbers():
    log = LOG.assign(rooms=[1, 2, "3+"])
    with pytest.raises(TolmanError, match=r"'3\+' in row 3 .*--categorical 'rooms'"):
        read_log(log, {"context": "rooms"})
    assert read_log(log, {"categorical": "rooms"}).contexts["rooms"].names == ["1", "2", "3+"]
