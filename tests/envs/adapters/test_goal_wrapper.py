from functools import partial

import gymnasium
import numpy as np
import pytest

import tolman
from tests.own_samplers import Drifting
from tests.tasks import Counter, policy_bytes, vector_of
from tolman.envs import GoalWrapper
from tolman.goals import Constant, Direction, Mixed, Replay, Scheduled, Time, Uniform


def play(env, **reset):
    obs = env.reset(**reset)[0]
    return obs, [env.step(0)[1:] for _ in range(3)]


def test_the_reward_is_minus_the_distance_on_the_chosen_coordinates():
    env = GoalWrapper(Counter(), Constant(value=(4, 5)), achieved=[3, 0])
    obs, steps = play(env)
    assert env.observation_space.contains(obs)
    assert [reward for reward, *_ in steps] == pytest.approx([-5, -(13**0.5), -(5**0.5)])
    assert env.compute_reward(np.zeros((2, 2)), np.array([[3, 4], [0, 0]]), {}).tolist() == [-5, 0]


@pytest.mark.parametrize("terminate", [False, True])
def test_a_threshold_pays_reports_success_and_may_end_the_episode(terminate):
    settings = {"achieved": [0], "reward": "threshold", "threshold": 1, "terminate": terminate}
    _, steps = play(GoalWrapper(Counter(), {"kind": "constant", "value": 4}, **settings))
    assert [(x[0], x[1], x[3]["success"]) for x in steps] == [(-1, False, False)] * 2 + [
        (0, terminate, True)
    ]


def test_goals_follow_the_seed_and_a_schedule_goes_round():
    random = GoalWrapper(Counter(), Uniform(low=0, high=1))
    first, again, other = (random.reset(seed=x)[0]["desired_goal"].tolist() for x in (1, 1, 2))
    assert first == again != other
    env = GoalWrapper(Counter(), Scheduled(values=(7, 8, 9)), achieved=[0])
    assert [env.reset()[0]["desired_goal"][0] for _ in range(4)] == [7, 8, 9, 7]


@pytest.mark.parametrize("as_vector", [False, True])
def test_evaluation_has_goals_of_its_own(as_vector):
    def make():
        return GoalWrapper(
            Counter(1), Constant(value=5), achieved=[0], eval_goals=Constant(value=3)
        )

    env = vector_of(make, gymnasium.vector.AutoresetMode.NEXT_STEP) if as_vector else make
    assert tolman.evaluate(lambda obs: 0, env, episodes=2).returns == [-2, -2]
    assert make().reset()[0]["desired_goal"] == 5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"achieved": [4]}, "achieved has 4, outside the 4 coordinates"),
        ({"goals": Uniform(low=(0, 0), high=1)}, "low has 2 numbers, and the goal has 4"),
        ({"eval_goals": "uniform"}, "has no bounds"),
        ({"reward": "threshold"}, "Give threshold"),
        ({"key": "place"}, "the key 'place'"),
    ],
)
def test_what_does_not_fit_is_refused_when_it_is_made(settings, message):
    with pytest.raises(tolman.TolmanError, match=message):
        partial(GoalWrapper, Counter(), goals="zero")(**settings)


class Cart(Counter):
    """Its coordinates move at different speeds: (t, 2t, 3t, 4t)."""

    observation_space = gymnasium.spaces.Box(0, 40, (4,))

    def show(self):
        return self.time * np.float32([1, 2, 3, 4])


def episode(env, steps=4, **reset):
    """The achieved goals, the desired goals, and the rewards."""
    observations, rewards = [env.reset(**reset)[0]], []
    for _ in range(steps):
        obs, reward, *_ = env.step(0)
        assert env.observation_space.contains(obs)
        assert reward == env.compute_reward(obs["achieved_goal"], obs["desired_goal"], {})
        observations, rewards = [*observations, obs], [*rewards, reward]
    goals = (np.array([x[f"{k}_goal"] for x in observations]) for k in ("achieved", "desired"))
    return *goals, np.array(rewards)


def test_time_counts_down_to_zero_and_a_users_goal_moves_too():
    _, desired, rewards = episode(GoalWrapper(Cart(), Time(low=3, high=3), achieved=[0]))
    assert (desired[:, 0].tolist(), rewards.tolist()) == ([3, 2, 1, 0, 0], [-1, -1, -3, -4])
    _, desired, _ = episode(GoalWrapper(Cart(), Drifting(speed=2), achieved=[0]))
    np.testing.assert_allclose(np.diff(desired[:, 0]), 2, 1e-6)


def test_a_direction_keeps_pointing_at_one_place_and_pays_the_distance_to_it():
    env = GoalWrapper(Cart(), Direction(low=-9, high=9), achieved=[3, 1])
    achieved, desired, rewards = episode(env, seed=0)
    np.testing.assert_allclose(achieved + desired, [desired[0]] * 5, atol=1e-5)
    np.testing.assert_allclose(rewards, -np.linalg.norm(achieved[1:] - desired[0], axis=1), 1e-5)


def test_a_direction_leads_to_a_visited_state_and_at_first_anywhere_in_range():
    env = GoalWrapper(Cart(), Direction(low=-20, high=20), achieved=[3])
    first = [env.reset(seed=seed)[0]["desired_goal"][0] for seed in range(300)]
    assert np.quantile(first, [0, 0.5, 1]) == pytest.approx([0, 10, 20], abs=2)
    episode(env)  # It visits 4, 8, 12 and 16, and the noise has a deviation of 2.
    later = [env.reset()[0]["desired_goal"][0] for _ in range(1000)]
    assert (np.mean(later), np.var(later)) == pytest.approx((10, 20 + 4), rel=0.12)


def test_replay_draws_evenly_from_every_step_so_far_and_a_seed_repeats_its_goal():
    env = GoalWrapper(Counter(), Replay(), achieved=[0])
    assert episode(env, steps=2000, seed=0)[1][0] == 0
    goals = [env.reset()[0]["desired_goal"][0] for _ in range(500)]
    assert np.quantile(goals, [0.1, 0.5, 0.9]) == pytest.approx([200, 1000, 1800], abs=250)
    assert episode(env, seed=900)[1][0] == episode(env, seed=900)[1][0] > 0
    assert episode(env, seed=0)[1][0] == 0


def test_places_and_offsets_are_all_shown_as_the_training_sampler_shows_them():
    place, offset = Constant(value=30), Direction(low=5, high=5)
    env = GoalWrapper(Cart(), Mixed(parts=[place, offset]), achieved=[1], eval_goals=place)
    paths = {tuple(episode(env, 2, seed=x)[1][:, 0]) for x in range(20)}
    assert paths == {(30, 28, 26), (5, 3, 1)}
    assert episode(env, 2, options={"evaluate": True})[1][:, 0].tolist() == [30, 28, 26]
    env = GoalWrapper(Cart(), place, achieved=[1], eval_goals=offset)
    assert episode(env, 2, options={"evaluate": True})[1][:, 0].tolist() == [5, 5, 5]


def with_moving_goals(goals):
    return GoalWrapper(Cart(length=7), goals, achieved=[1, 2])


@pytest.mark.filterwarnings("error::tolman.TolmanWarning")
def test_a_run_with_every_kind_of_moving_goal_resumes_exactly(train):
    own = {"kind": "tests.own_samplers:Drifting", "speed": 1}
    parts = ["replay", "direction", {"kind": "time", "high": 9}, own]
    options = {"env_args": {"goals": {"kind": "mixed", "parts": parts}}}
    whole = train(with_moving_goals, **options)
    halted = train(with_moving_goals, callback=lambda at: at.steps >= 128 and at.stop(), **options)
    assert halted.steps == 128
    assert policy_bytes(
        tolman.resume(halted.path, progress=False, callback=lambda _: None)
    ) == policy_bytes(whole)
