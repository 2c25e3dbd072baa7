import numpy as np
import pytest

from tolman import TolmanError
from tolman.bandit import LinUCB


@pytest.mark.parametrize(
    "mask",
    [
        {"c", "a"}, ["c", "a", "a"], np.array(["a", "c"]), {"c": 1, "b": 0, "a": True},
        {"a": 1, "c": 1}.keys(), [True, False, True], np.array([1, 0, 1]),
    ],
)  # fmt: skip
def test_a_mask_is_names_or_booleans(mask):
    assert LinUCB(["a", "b", "c"]).choose(mask=mask).extras["candidates"] == ("a", "c")


def test_a_set_of_numbers_is_names_and_a_list_of_them_is_booleans():
    assert LinUCB(2).choose(mask={0, 1}).extras["candidates"] == (0, 1)
    assert LinUCB(2).choose(mask=[0, 1]).extras["candidates"] == (1,)


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        ({"vouchr"}, "Did you mean 'voucher'"),
        (set(), "allows no action"),
        ("voucher", "Give a set"),
    ],
)
def test_a_bad_mask_is_refused(mask, message):
    with pytest.raises(TolmanError, match=message):
        LinUCB(["voucher", "bundle"]).act(mask=mask)
