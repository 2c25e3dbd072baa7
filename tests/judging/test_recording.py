import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode

import tolman
from benchmarks.untuned.operations import job_shop
from tests.tasks import Counter, vector_of
from tolman import TolmanError


class Valve(Counter):
    action_space = Box(0, 100, (1,))


@pytest.mark.parametrize("env", [Counter, vector_of(Counter, AutoresetMode.NEXT_STEP)])
def test_each_episode_keeps_its_last_observation_and_its_costs(env):
    episodes = tolman.record(lambda obs: int(obs[0] == 2), env, episodes=2, costs=["time"])
    assert episodes.observations[:, 0].tolist() == [0, 1, 2, 3, 4] * 2
    assert episodes.actions.tolist() == [0, 0, 1, 0] * 2
    assert episodes.costs["time"].tolist() == [1, 2, 3, 4] * 2
    assert episodes.terminated.all()
    assert episodes[1:].observations[:, 0].tolist() == [0, 1, 2, 3, 4]


def test_a_time_limit_and_a_cut_are_no_termination():
    for options in ({"env_args": {"time_limit": True}}, {"max_steps": 3}):
        assert not tolman.record(lambda obs: 0, Counter, episodes=1, **options).terminated.any()


def test_a_seed_repeats_and_its_episodes_differ_from_each_other():
    first, again, other = (
        tolman.record(lambda obs: 0, "CartPole-v1", episodes=2, seed=x, noise=0.5)
        for x in (1, 1, 2)
    )
    np.testing.assert_equal(first.observations, again.observations)
    starts = [x.observations[0, 0] for x in (first[0], first[1], other[0], other[1])]
    assert len(set(starts)) == 4


def test_noise_is_a_share_of_half_the_range_and_respects_masks():
    noisy = tolman.record(lambda obs: [50.0], Valve, episodes=200, noise=0.1)
    assert noisy.actions.std() == pytest.approx(5, rel=0.1)
    shop = tolman.record(job_shop.rule, job_shop.JobShop, episodes=5, noise=1)
    assert shop.lengths.tolist() == [15] * 5  # A forbidden job would waste a step.


def test_a_rule_is_kept_within_its_space_and_its_mask():
    assert tolman.record(lambda obs: [120.0], Valve, episodes=1).actions.max() == 100
    shop = gymnasium.wrappers.TimeLimit(job_shop.JobShop(), 5)
    with pytest.raises(TolmanError, match=r"mask forbids in a recording of JobShop at step 4"):
        tolman.record(lambda obs: 0, shop, episodes=1)


@pytest.mark.slow
def test_a_long_episode_is_recorded_to_its_end():
    episodes = tolman.record(lambda obs: 0, Counter, episodes=1, env_args={"length": 10_050})
    assert (episodes.returns.tolist(), episodes.terminated.tolist()) == ([10_050], [True])


def test_episodes_that_never_end_are_all_cut_at_one_length(monkeypatch):
    monkeypatch.setattr("tolman.judging.recording.PATIENCE", 50)
    monkeypatch.setattr("tolman.judging.recording.STEP_LIMIT", 20)
    with pytest.warns(tolman.TolmanWarning, match="cut after 20 steps"):
        episodes = tolman.record(lambda obs: 0, Counter, episodes=2, env_args={"length": -1})
    assert episodes.observations[:, 0].tolist() == list(range(21)) * 2


def test_a_cost_that_was_never_reported_is_not_recorded_as_zero():
    with pytest.warns(tolman.TolmanWarning, match="'tiem'"):
        episodes = tolman.record(lambda obs: 0, Counter, episodes=1, costs=["time", "tiem"])
    assert list(episodes.costs) == ["time"]
