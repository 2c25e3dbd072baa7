import subprocess
import sys
import tomllib

import jax
import numpy as np
import pytest
import tomli_w
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from numpy.testing import assert_allclose, assert_array_equal

from tests.own_samplers import Drifting, Halved, OnlyNumPy
from tolman import TolmanError
from tolman.core.settings import Settings
from tolman.envs.spaces import convert_spaces
from tolman.goals import (
    Binary,
    Concatenated,
    Constant,
    Direction,
    Mixed,
    Replay,
    Sampler,
    Scheduled,
    Time,
    Uniform,
    Zero,
)
from tolman.goals.base import SamplerSetting
from tolman.ops import KeyStream
from tolman.training.settings.config import plain_setting

PLANE, SPACE = Box(-10, 10, (2,)), Box(-10, 10, (3,))
EVERY = [
    Zero(),
    Constant(value=[1, 2, 3]),
    Binary(),
    Uniform(low=-2, high=[1, 2, 3]),
    Scheduled(values=[1, [1, 2, 3]], stride=3),
    Replay(indices=[3, 0, 1], override=[1]),
    Time(high=5, step=-2),
    Direction(k=2, rest=Time(high=3)),
    Concatenated(parts=[Binary(), Mixed(parts=[Zero(), Uniform()])], sizes=[1, 2]),
    Mixed(parts=[Binary(), Direction(), Time(high=2)], weights=[1, 2, 1]),
]


class Holder(Settings):
    sampler: SamplerSetting | None = None


@pytest.fixture(params=["numpy", "jax"])
def draw(request):
    def under_numpy(sampler, space, batch, seed=0, **given):
        return sampler.sample(np.random.default_rng(seed), space, batch, **given)

    def compiled(sampler, space, batch, seed=0, **given):
        sample = jax.jit(lambda key, given: sampler.sample(KeyStream(key), space, batch, **given))
        return jax.tree.map(np.array, sample(jax.random.key(seed), given))

    return under_numpy if request.param == "numpy" else compiled


@pytest.mark.parametrize("sampler", EVERY, ids=lambda x: x.kind)
def test_each_gives_seeded_members_of_the_space(draw, sampler):
    states = np.random.default_rng(0).uniform(-3, 3, (2, 50, 4)).astype(np.float32)
    given = {"states": states[0], "next_states": states[1], "count": 7}
    sampler.check(SPACE, 4)
    first, again, other = (draw(sampler, SPACE, 50, seed, **given) for seed in (0, 0, 1))
    assert [(x.shape, x.dtype) for x in first] == [((50, 3), np.float32)] * 2
    assert all(goal in SPACE for goal in first.goal)
    assert_array_equal(first, again)
    assert np.array_equal(first, other) == (sampler.kind in ("zero", "constant", "scheduled"))


@pytest.mark.parametrize("sampler", EVERY, ids=lambda x: x.kind)
def test_each_comes_back_from_toml(sampler):
    table = tomllib.loads(tomli_w.dumps(plain_setting({"sampler": sampler})))
    assert Holder(**table).sampler == sampler


def test_a_setting_may_be_a_kind_alone_or_none():
    assert Holder(sampler="uniform").sampler == Uniform()
    assert Holder(sampler="none").sampler is None


def test_binary_gives_its_share_of_ones(draw):
    goal, _ = draw(Binary(probability=0.9), MultiBinary(10), 2000)
    assert set(goal.flat) == {0, 1}
    assert goal.mean() == pytest.approx(0.9, abs=0.01)


def test_uniform_fills_a_range_for_each_coordinate_or_the_space(draw):
    goal, next_goal = draw(Uniform(low=[-2, 5], high=6), PLANE, 4000)
    assert_allclose([goal.min(0), goal.mean(0), goal.max(0)], [[-2, 5], [2, 5.5], [6, 6]], atol=0.1)
    assert_array_equal(goal, next_goal)
    goal, _ = draw(Uniform(), Box(1, 2, (2, 3)), 4000)
    assert goal.shape == (4000, 2, 3)
    assert_allclose([goal.min(), goal.max()], [1, 2], atol=0.01)


@pytest.mark.parametrize(
    ("space", "values"),
    [
        (Discrete(3, start=-1), [-1, 0, 1]),
        (MultiDiscrete([3, 3]), [0, 1, 2]),
        (MultiBinary(2), [0, 1]),
        (Box(2, 4, (1,), np.uint8), [2, 3, 4]),
        (convert_spaces(Discrete(2, start=5), Discrete(2)).observation, [5, 6]),
    ],
)
def test_whole_numbers_are_equally_likely(draw, space, values):
    goal, _ = draw(Uniform(), space, 6000)
    seen, counts = np.unique(goal, return_counts=True)
    assert (seen.tolist(), goal.shape) == (values, (6000, *space.shape))
    assert goal.dtype in (space.dtype, np.int32)
    assert_allclose(counts / goal.size, 1 / len(values), atol=0.02)


@pytest.mark.parametrize(("stride", "expected"), [(1, [4, 5, 6, 4]), (2, [4, 6, 5, 4])])
def test_a_schedule_cycles_within_a_batch_and_across_draws(draw, stride, expected):
    sampler, space = Scheduled(values=[4, 5, 6], stride=stride), Discrete(9)
    assert draw(sampler, space, 4).goal.tolist() == expected
    assert [draw(sampler, space, 1, count=n).goal[0] for n in range(4)] == expected
    assert draw(sampler, space, 4, count=2**31 - 2).goal.tolist() == expected


def test_replay_takes_coordinates_in_order_and_overrides_some(draw):
    reached = np.arange(3000, dtype=np.float32).reshape(1000, 3)
    assert_array_equal(draw(Replay(), SPACE, 1000, next_states=reached), [reached, reached])
    goal, _ = draw(Replay(indices=[2, 0]), PLANE, 1000, next_states=reached)
    assert_array_equal(goal, reached[:, [2, 0]])
    sampler = Replay(indices=[2, 0], override=[0], low=-3, high=-1)
    goal, _ = draw(sampler, PLANE, 1000, next_states=reached)
    assert_array_equal(goal[:, 1], reached[:, 0])
    assert_allclose(np.quantile(goal[:, 0], [0, 0.5, 1]), [-3, -2, -1], atol=0.1)


@pytest.mark.parametrize(
    ("settings", "moves"), [({}, {1: 0, 2: 1, 3: 2}), ({"step": -2}, {1: 0, 2: 0, 3: 1})]
)
def test_time_counts_down_and_stops_at_zero(draw, settings, moves):
    goal, next_goal = draw(Time(low=1, high=3, **settings), Box(0, 9, (), np.uint8), 200)
    assert set(zip(goal.tolist(), next_goal.tolist(), strict=True)) == set(moves.items())


def test_a_direction_leads_to_another_state_with_noise_of_a_tenth_of_the_half_range():
    states, rng = np.array([[0.0, 0, 9], [3, -4, 9]]), np.random.default_rng(0)
    sampler = Direction(k=2, rest=Constant(value=7))
    goals = np.array([sampler.sample(rng, SPACE, 2, states=states).goal for _ in range(1000)])
    assert_allclose(goals.mean(0), [[3, -4, 7], [-3, 4, 7]], atol=0.1)
    assert_allclose(goals.std(0), [[1, 1, 0]] * 2, atol=0.1)


def test_a_fresh_direction_is_clipped_and_its_successor_is_not(draw):
    states = np.array([[0, 0], [100, -100]], np.float32)
    moved = states + np.float32([-5, 1])
    goal, next_goal = draw(Direction(), PLANE, 2, states=states, next_states=moved)
    assert_array_equal(goal, [[10, -10], [-10, 10]])
    assert_array_equal(next_goal, [[15, -11], [-5, 9]])


def test_concatenated_parts_keep_their_own_bounds_and_successors(draw):
    space = Box(np.float32([5, 5, 0]), np.float32([6, 6, 9]))
    goal, later = draw(Concatenated(parts=[Uniform(), Time(low=4, high=4)], sizes=[2, 1]), space, 9)
    assert ((goal[:, :2] >= 5) & (goal[:, :2] <= 6)).all()
    assert_allclose(later - goal, [[0, 0, -1]] * 9)


def test_a_mixture_takes_whole_goals_by_weight(draw):
    parts = [Constant(value=1), Constant(value=2), Time(low=3, high=3)]
    goal, next_goal = draw(Mixed(parts=parts, weights=[3, 0, 1]), PLANE, 4000)
    assert {tuple(row) for row in np.hstack([goal, next_goal])} == {(1, 1, 1, 1), (3, 3, 2, 2)}
    assert np.mean(goal == 1) == pytest.approx(0.75, abs=0.02)


@pytest.mark.parametrize(
    ("sampler", "space", "state_size", "message"),
    [
        (Uniform(low=[0, 0, 0]), PLANE, None, "low has 3 numbers, and the goal has 2"),
        (Uniform(low=2, high=1), PLANE, None, "Swap them"),
        (Uniform(), Box(0, np.inf, (2,)), None, "no bounds"),
        (Uniform(), Dict(a=PLANE), None, "not a goal space"),
        (Constant(value=[1]), PLANE, None, "value has 1 numbers"),
        (Constant(value=0.5), Discrete(3), None, "whole numbers"),
        (Constant(value=[0, 11]), PLANE, None, "11 in coordinate 1, outside"),
        (Zero(), Discrete(3, start=1), None, "outside the goal space"),
        (Binary(), Box(-1, 0, (1,)), None, "outside the goal space"),
        (Scheduled(values=[[0, 0], [1, 2, 3]]), PLANE, None, r"values\[1\] has 3"),
        (Replay(indices=[0, 3]), PLANE, 3, "indices has 3, outside the 3 coordinates of the state"),
        (Replay(), PLANE, 3, "takes 3 coordinates"),
        (Replay(override=[2]), PLANE, 2, "override has 2"),
        (Replay(), PLANE, None, "there are none"),
        (Time(low=3, high=2), PLANE, None, "Swap them"),
        (Direction(), SPACE, 2, "Set k to at most 2"),
        (Direction(), MultiDiscrete([3, 3]), 2, "floats"),
        (Direction(k=2, rest=Constant(value=[1, 2])), SPACE, 2, "value has 2 numbers"),
        (Concatenated(parts=[Zero()], sizes=[3]), PLANE, None, "sizes add up to 3"),
        (Mixed(parts=[Zero(), Direction()], weights=[1, 0]), PLANE, None, "there are none"),
    ],
)
def test_a_sampler_that_does_not_fit_is_refused(sampler, space, state_size, message):
    with pytest.raises(TolmanError, match=message):
        sampler.check(space, state_size)


def test_a_bound_that_float32_rounds_still_admits_its_own_number():
    Uniform(low=-0.7, high=0.7).check(Box(-0.7, 0.7, (1,)))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"kind": "scheduled", "values": []}, "schedule is empty"),
        ({"kind": "unifrom"}, "Did you mean 'uniform'"),
        ({"low": 1}, "table with its kind"),
        ([0, 8], "not a goal sampler"),
        ({"kind": "constant"}, "value is missing"),
        ({"kind": "constant", "value": float("nan")}, "value is nan"),
        ({"kind": "replay", "indices": [-1]}, "at least 0"),
        ({"kind": "mixed", "parts": []}, "parts is empty"),
        ({"kind": "mixed", "parts": ["zero"], "weights": [0]}, "all 0"),
        ({"kind": "mixed", "parts": [{"kind": "binary", "probability": 2}]}, "at most 1"),
        ({"kind": "concatenated", "parts": ["zero"], "sizes": [1, 1]}, "1 parts and 2 sizes"),
    ],
)
def test_a_bad_table_is_refused_as_it_is_read(table, message):
    with pytest.raises(TolmanError, match=message):
        Holder(sampler=table)


def test_sampling_under_numpy_imports_no_jax():
    script = (
        "import sys, gymnasium, tolman.goals\n"
        "tolman.goals.Uniform().check(gymnasium.spaces.Discrete(2))\n"
        "assert 'jax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_users_own_sampler_works_alone_and_as_a_part(draw):
    goal, later = draw(Drifting(speed=2), PLANE, 5)
    assert_allclose(later - goal, np.full((5, 2), 2), 1e-6)
    parts = [Halved(low=4, high=4), Mixed(parts=[Drifting(), Zero()])]
    goal, later = draw(Concatenated(parts=parts, sizes=[1, 1]), PLANE, 50)
    assert_array_equal(goal[:, 0], 2)
    assert_allclose((later - goal)[:, 1], 0.25 * (goal[:, 1] > 0), atol=1e-6)


@pytest.mark.parametrize("sampler", [Drifting(speed=3), Mixed(parts=[Halved(high=1), Zero()])])
def test_a_users_own_sampler_comes_back_from_toml(sampler):
    table = tomllib.loads(tomli_w.dumps(plain_setting({"sampler": sampler})))
    assert Holder(**table).sampler == sampler


def test_a_users_own_sampler_may_be_named():
    assert Holder(sampler="tests.own_samplers:Drifting").sampler == Drifting()
    with pytest.raises(TolmanError, match=r"Subclass tolman\.goals\.Sampler"):
        Holder(sampler="tests.tasks:Counter")


def test_a_users_mistakes_are_explained():
    class Flat(Sampler):
        def draw(self, request):
            return np.zeros(2)

    with pytest.raises(TolmanError, match=r"gave the shape \(2,\)\. Give \(1, 2\)"):
        Flat().check(PLANE)
    with pytest.raises(TolmanError, match="Define draw"):
        Sampler().check(PLANE)
    with pytest.raises(TolmanError, match=r"OnlyNumPy\.draw failed inside compiled code"):
        OnlyNumPy().sample(KeyStream(jax.random.key(0)), PLANE, 3)


def test_overriding_sample_is_refused_because_training_would_ignore_it():
    with pytest.raises(TolmanError, match=r"Mine overrides sample.*Define draw"):

        class Mine(Uniform):
            def sample(self, *arguments, **options): ...
