import numpy as np
import pytest

from tolman.runtime.spaces import Box, PaddedSet, Set, read
from tolman.runtime.spaces.offsets import (
    may_need_offsets,
    rebased,
    with_offsets,
    with_offsets_from_bounds,
    with_offsets_of,
)
from tolman.runtime.spaces.packing import pack_space, unpack_space

METER = 1.28e9
NANOSECONDS = 1_700_000_000_000_000_000


def box(shape=(1,), dtype=np.float64):
    limits = np.iinfo(dtype) if np.dtype(dtype).kind != "f" else np.finfo(np.float32)
    return Box(np.full(shape, limits.min, dtype), np.full(shape, limits.max, dtype))


@pytest.mark.parametrize(
    ("readings", "dtype"),
    [
        ([METER - 10, METER + 0.25], np.float64),
        ([-METER, -METER + 1], np.float64),
        ([101_325 + 2**-10, 101_325 + 2**-9], np.float64),
        ([48.137154, 48.137155], np.float64),
        ([1e-6, 1e-6 + 1e-15], np.float64),
        ([1_760_000_001, 1_760_000_002], np.int32),
        ([NANOSECONDS + 1, NANOSECONDS + 4], np.int64),
        ([2**63 + 1, 2**63 + 4], np.uint64),
    ],
)
def test_a_reading_that_changes_little_is_stored_with_its_change(readings, dtype):
    given = np.array(readings, dtype)[:, None]
    space = with_offsets(box(dtype=dtype), given)
    stored = read(space, given, (2,))
    assert stored.dtype == np.float32
    assert stored[1, 0] - stored[0, 0] == pytest.approx(readings[1] - readings[0], rel=1e-6, abs=0)
    assert space.restore(stored).tolist() == given.tolist()
    assert np.array_equal(unpack_space(pack_space(space)).convert(given), stored)


@pytest.mark.parametrize(
    "readings",
    [
        np.array([290.0, 291.0]),
        np.array([20.3, 20.3]),
        np.array([0.3, 0.1 + 0.2]),
        np.array([0.0, 4e9]),
        np.array([5000, 5010]),
        np.float32([METER, METER + 128]),
    ],
)
def test_an_ordinary_reading_gets_no_offset(readings):
    space = box(dtype=readings.dtype)
    assert with_offsets(space, readings[:, None]) is space


def test_only_the_numbers_that_need_an_offset_get_one_and_their_space_becomes_float64():
    space = with_offsets(box((2,), np.float32), np.array([[0.5, METER], [0.75, METER + 2]]))
    assert (space.offset.tolist(), space.dtype) == ([0, METER + 1], np.float64)


def test_the_two_goals_share_their_offset():
    goals = {"achieved_goal": np.array([[METER]]), "desired_goal": np.array([[METER + 8]])}
    space = with_offsets(dict.fromkeys(goals, box()), goals)
    assert [leaf.offset.item() for leaf in space.values()] == [METER + 4] * 2


def test_padding_is_told_from_the_given_numbers_and_comes_back_as_it_was():
    given = np.array([[METER + 1.5], [-1], [METER + 2.5]])
    space = with_offsets(PaddedSet(box(), 3, padding=-1.0), given[[0, 2]])
    stored = read(space, given)
    assert stored[[0, 2]].tolist() == [[1, -0.5], [1, 0.5]]
    assert stored[1, 0] == 0
    assert space.restore(stored).tolist() == given.tolist()


def test_what_one_space_has_stored_can_be_given_the_offsets_of_another():
    plain = {"clock": box(), "jobs": Set({"due": box(())}, 2)}

    def around(time):
        return with_offsets(plain, {"clock": np.array([[time]]), "jobs": {"due": np.array([time])}})

    ours, theirs = around(METER), with_offsets_of(around(METER + 100), plain)
    stored = read(ours, {"clock": [METER + 1], "jobs": {"due": [METER + 3]}})
    moved = rebased(stored, ours, theirs)
    assert moved["clock"].tolist() == [-99]
    assert moved["jobs"][0].tolist() == [1, -97]
    assert moved["jobs"][1, 0] == 0


def test_an_action_gets_its_offset_from_its_bounds():
    space = with_offsets_from_bounds(Box(np.array([METER, 0]), np.array([METER + 10, np.inf])))
    assert read(space, [METER + 6, 3]).tolist() == [1, 3]


def test_a_float32_space_with_small_bounds_needs_no_probe():
    assert not may_need_offsets(Box(np.float32([-90]), np.float32([90])))
    assert may_need_offsets(Box(np.array([-90.0]), np.array([90.0])))
    assert may_need_offsets(box(dtype=np.float32))
