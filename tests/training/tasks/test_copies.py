import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Dict, Text
from gymnasium.wrappers import NormalizeObservation, NormalizeReward

import tolman
from tests.tasks import TINY, Counter, sharing_one_world, vector_of
from tolman import TolmanWarning


def test_copies_that_share_a_simulator_become_one_with_the_same_batch(train):
    with pytest.warns(TolmanWarning, match="share one simulator.*uses one copy") as caught:
        run = train(sharing_one_world(), eval_every=64)
    assert len(caught) == 1
    assert (run.config["agent"]["num_envs"], run.config["agent"]["rollout_steps"]) == (1, 64)
    assert [row["episode_length"] for row in run.metrics] == [4] * 4
    assert [row.get("eval_return") for row in run.metrics] == [None, None, None, 4]


@pytest.mark.slow
def test_with_workers_each_copy_of_a_shared_simulator_gets_a_process(train):
    with pytest.warns(TolmanWarning, match="each of its 2 copies gets a process"):
        run = train(sharing_one_world(), workers=1, steps=128, eval_every=64)
    assert [(row["episode_length"], row["eval_length"]) for row in run.metrics] == [(4, 4)] * 2


def test_a_vector_of_copies_that_share_a_simulator_is_refused(train):
    with pytest.raises(tolman.TolmanError, match=r"share one simulator.*AsyncVectorEnv"):
        train(vector_of(sharing_one_world(), "SameStep"))


def test_a_users_own_running_normaliser_is_warned_of(train):
    class Centred(gymnasium.ObservationWrapper):
        mean = 0.0

        def observation(self, obs):
            self.mean += 0.01 * (obs - self.mean)
            return obs - self.mean

    with pytest.warns(TolmanWarning, match="keeps state across resets"):
        train(Counter, wrappers=[Centred])


class Spy(gymnasium.Wrapper):
    """Reports the observation that the policy is shown."""

    def step(self, action):
        obs, *rest, info = self.env.step(action)
        return obs, *rest, {**info, "shown": obs[0]}


def normalised():
    return Spy(NormalizeReward(NormalizeObservation(Counter(pay=3.0))))


SHOWN = np.array([0, 1, 2, 3, 4] * 32 + [0])
"""The first copy shows 0 to 4 in each of 32 episodes, and then one more 0."""


@pytest.mark.parametrize("env", [normalised, vector_of(normalised, "SameStep")])
@pytest.mark.filterwarnings("error::tolman.TolmanWarning")
def test_the_policy_has_trainings_statistics_and_evaluation_is_unscaled(train, tmp_path, env):
    track = {"shown": "last"}
    run = train(env, eval_every=128, track=track)
    actor = tolman.load(run.export(tmp_path / "policy.npz"))
    applied = actor.policy.params["wrapper"]
    assert applied["mean"][0] == pytest.approx(SHOWN.mean(), rel=1e-4)
    assert applied["scale"][0] == pytest.approx(1 / SHOWN.std(), rel=1e-4)
    results = [run.evaluate(2), tolman.evaluate(actor, env, episodes=2, track=track)]
    assert [(x.returns, x.tracked["shown"]) for x in results] == [([12, 12], [4, 4])] * 2
    assert (run.metrics[-1]["eval_return"], run.metrics[-1]["eval_shown"]) == (12, 4)


def test_a_normaliser_that_the_policy_cannot_apply_gets_trainings_statistics_in_evaluation(train):
    def env():
        return gymnasium.wrappers.TransformObservation(normalised(), np.negative, None)

    with pytest.warns(TolmanWarning, match="NormalizeObservation that the policy cannot apply"):
        run = train(env, eval_every=128, track={"shown": "last"})
    expected = pytest.approx((4 - SHOWN.mean()) / SHOWN.std(), rel=1e-4)
    assert run.evaluate(1).tracked["shown"] == [expected] == [run.metrics[-1]["eval_shown"]]


def test_a_policy_without_statistics_is_refused_behind_a_new_normaliser(train):
    with pytest.raises(tolman.TolmanError, match="holds no statistics"):
        train(Counter).evaluate(1, wrappers=[NormalizeObservation])


def test_a_users_own_wrappers_go_on_learning_after_an_evaluation():
    env = vector_of(normalised, "SameStep")()
    tolman.evaluate(lambda _: 0, env, episodes=2)
    assert env.envs[0].env.update_running_mean


class Wordy(Counter):
    observation_space = Dict(time=Counter.observation_space, mission=Text(9))

    def show(self):
        return {"time": super().show(), "mission": "count"}


def test_a_run_leaves_out_keys_and_its_policy_takes_the_whole_observation(train, tmp_path):
    with warnings.catch_warnings(action="error", category=TolmanWarning):
        run = train(Wordy, tolman.PPO(**TINY), ignore_keys=["mission"], eval_every=128)
        run = tolman.resume(run.path, steps=320, env=Wordy, progress=False)
        actor = tolman.load(run.export(tmp_path / "policy.npz"))
        assert actor.act(Wordy().reset()[0]) in (0, 1)
        assert tolman.evaluate(actor, Wordy, episodes=1).returns == run.evaluate(1).returns == [4]
        assert tolman.evaluate(lambda _: 0, Wordy, episodes=1, ignore_keys=["mission"]).returns == [
            4
        ]
