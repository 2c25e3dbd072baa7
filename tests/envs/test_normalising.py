from contextlib import closing

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import ClipReward, NormalizeObservation, NormalizeReward

import tolman
from tests.tasks import Counter
from tolman.envs import normalising


def clipped():
    return ClipReward(NormalizeReward(Counter(pay=50.0)), -10, 10)


def normalised():
    return NormalizeObservation(NormalizeReward(Counter(pay=50.0)))


def in_processes(make):
    return closing(gymnasium.vector.AsyncVectorEnv([make] * 2, context="spawn"))


def test_a_wrapper_that_clips_scaled_rewards_does_not_clip_the_true_ones():
    assert tolman.evaluate(lambda _: 0, clipped, episodes=1).mean_return == 200
    with normalising.frozen(env := clipped(), []):
        pass
    assert env.reward(50) == 10


@pytest.mark.slow
def test_the_normalisers_in_other_processes_are_held_and_then_go_on():
    with in_processes(normalised) as env:
        env.reset(seed=0)
        [seen] = normalising.observation_statistics(env)
        given = {"mean": np.full(4, 3, np.float32), "var": np.full(4, 4, np.float32)}
        with normalising.frozen(env, [given]):
            obs, rewards = [env.step(np.zeros(2, int)) for _ in range(2)][-1][:2]
        assert obs == pytest.approx(np.full((2, 4), (2 - 3) / 2))
        assert rewards == pytest.approx([50, 50])
        assert normalising.observation_statistics(env)[0]["count"] == seen["count"] < 2


@pytest.mark.slow
def test_returns_that_other_processes_would_clip_are_refused():
    with in_processes(clipped) as env, pytest.raises(tolman.TolmanError, match="true returns"):
        tolman.evaluate(lambda _: 0, env, episodes=2)
