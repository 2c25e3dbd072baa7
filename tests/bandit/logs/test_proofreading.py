import pandas as pd
import pytest

from tolman.bandit.logs.reading import read_log

LOG = pd.DataFrame({"action": [*"abc"], "reward": 1, "propensity": 0.3})


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ({"action": [*"abc"], "price": [5, 6.5, "#DIV/0!"]}, "because of '#DIV/0!'"),
        ({"action": [*"abc"], "style": ["warm", "warm", "Warm"]}, "two spellings"),
        ({"action": [*"abc", "Total"], "price": [1, 2, 3, 6]}, "a row of totals"),
    ],
)
def test_a_slip_in_a_short_table_is_named(items, message):
    (warning,) = read_log(LOG, {"items": pd.DataFrame(items)}).warnings
    assert message in warning


def test_a_declared_category_may_be_mostly_numbers():
    log = LOG.assign(rooms=[1, 2, "3+"])
    assert read_log(log, {"context": "rooms"}).warnings
    assert not read_log(log, {"categorical": "rooms"}).warnings
