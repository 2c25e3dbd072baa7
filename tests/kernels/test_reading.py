from collections import OrderedDict, defaultdict
from dataclasses import replace

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_equal

from tolman import kernels
from tolman.envs.spaces import convert_spaces
from tolman.kernels import reading
from tolman.runtime.masks import allowed_actions
from tolman.runtime.model.encoders import zero_observations
from tolman.runtime.spaces import read
from tolman.runtime.trees import leaves, tree_map

pytestmark = pytest.mark.skipif(kernels.INSTRUCTION_SET == kernels.PLAIN, reason="It declines all")

NUMBER, PAIR = spaces.Box(-1, 1, ()), spaces.Box(-1, 1, (2,))
SQUARE, DAY = spaces.Box(-1, 1, (2, 2)), spaces.Discrete(3, start=-1)
NEST = spaces.Dict({"a": PAIR, "b": spaces.Tuple((DAY, NUMBER))})


def stored_by_a_reader(space, value):
    """What it left at one place of its arrays, or `None` if it declined."""
    targets = zero_observations(space, 3, 2)
    is_stored = reading.reader(reading.member_form(space, targets))(value, 2, 0)
    assert not any(x[:2].any() or x[2, 1].any() for x in leaves(targets))
    return tree_map(lambda x: x[2, 0], targets) if is_stored else None


@pytest.mark.parametrize(
    ("space", "value"),
    [
        *((NUMBER, x) for x in (0.1, 3, True, np.float32(0.1), np.uint64(7), np.array(0.3))),
        *((PAIR, np.array([1, 0], x)) for x in "fd?bBhHiIlLqQ"),
        (PAIR, [0.1, np.int8(-2)]),
        (PAIR, (2**24 + 1, 1e-50)),
        (PAIR, np.arange(4.0)[::-2]),
        (SQUARE, np.arange(4.0).reshape(2, 2).T),
        (SQUARE, [np.array([1, 2]), [3, 4.5]]),
        *((DAY, x) for x in (-1, 1.0, np.int32(0), np.array(1), True)),
        (spaces.MultiDiscrete([2, 5], start=[0, 10]), [1, 14]),
        (spaces.MultiBinary(2), np.array([True, False])),
        (NEST, {"b": (1, 0.5), "more": None, "a": [1, 2]}),
        (NEST, OrderedDict(a=np.ones(2), b=(0, 2))),
    ],
)
def test_a_reader_stores_a_usual_value_as_python_does(space, value):
    space = convert_spaces(space, DAY).observation
    assert_equal(stored_by_a_reader(space, value), read(space, value))


@pytest.mark.parametrize(
    ("space", "value"),
    [
        *((NUMBER, x) for x in (np.nan, -np.inf, 1e39, 2**53 + 1, 2**70, "1", None, 1j, [1.0])),
        *((NUMBER, x) for x in (np.float16(1), np.datetime64(1, "s"), np.int64(2**60))),
        *((PAIR, x) for x in (1.0, [1.0], [1, 2, 3], [[1], [2]], np.ones((1, 2)), b"ab")),
        *((PAIR, np.ones(2, x)) for x in (">f4", complex, object, "U1", "datetime64[s]")),
        (PAIR, np.float32([0, np.nan])),
        (PAIR, np.ma.masked_array([1.0, 2.0], [True, False])),
        (spaces.Box(-1, 1, (8,)), np.datetime64(1, "s")),
        (SQUARE, [[1, 2], [3]]),
        *((DAY, x) for x in (-2, 2, 0.5, np.nan, 1e300, [0])),
        (spaces.MultiDiscrete([2, 5]), [2, 1]),
        (NEST, {"a": [1, 2]}),
        (NEST, defaultdict(lambda: (0, 0), a=[1, 2])),
        (NEST, {"a": [1, 2], "b": (0, 0, 0)}),
        (NEST, ([1, 2], (0, 0))),
    ],
)
def test_a_reader_declines_whatever_is_wrong_or_unusual(space, value):
    assert stored_by_a_reader(convert_spaces(space, DAY).observation, value) is None


@pytest.mark.parametrize(
    ("mask", "is_right"),
    [
        (np.int8([1, 0, 0, 0, 1]), True),
        ([True, True, False, 1.0, 0], True),
        ([1, 1, 0, 0, 0], False),
        ([0, 0, 1, 1, 1], False),
        ([1, 2, 1, 1, 1], False),
        ([1, 0.5, 1, 1, 1], False),
        (None, False),
    ],
)
def test_a_mask_must_be_flags_that_allow_an_option_of_each_choice(mask, is_right):
    both, target = convert_spaces(PAIR, spaces.MultiDiscrete([2, 3])), np.zeros((1, 1, 5), bool)
    assert reading.reader(reading.mask_form(both, target))(mask, 0, 0) == is_right
    if is_right:
        assert_equal(target[0, 0], allowed_actions(both, mask, None))


@pytest.mark.parametrize("offset", [np.array([10**9, 0]), np.array([1e9, 0.0])])
def test_an_offset_is_taken_off_before_anything_is_rounded(offset):
    space = replace(convert_spaces(PAIR, DAY).observation, offset=offset)
    assert stored_by_a_reader(space, np.array([10**9 + 1, 2])).tolist() == [1, 2]


@pytest.mark.parametrize("place", [(3, 0), (0, 2), (-1, 0), (0, -1)])
def test_a_reader_never_writes_outside_its_array(place):
    with pytest.raises(ValueError, match="outside its array"):
        reading.reader(reading.finite(np.zeros((3, 2))))(1.0, *place)
