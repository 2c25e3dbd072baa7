from functools import partial

import gymnasium
import numpy as np
import pytest

import tolman
from tests.tasks import Counter, vector_of
from tolman.envs import GoalWrapper
from tolman.goals import Constant, Scheduled, Uniform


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
        ({"key": "place"}, "key='place'"),
    ],
)
def test_what_does_not_fit_is_refused_when_it_is_made(settings, message):
    with pytest.raises(tolman.TolmanError, match=message):
        partial(GoalWrapper, Counter(), goals="zero")(**settings)
