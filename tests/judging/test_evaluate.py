import warnings
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from scipy import stats

import tolman
from tests.tasks import Counter, Days, altered
from tolman.envs.source import EnvSource
from tolman.judging.evaluate import evaluate
from tolman.judging.options import EvaluationOptions


def balance(obs):
    return int(obs[2] > 0)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_short_episodes_do_not_crowd_out_long_ones(mode):
    makers = [partial(Counter, 1), partial(Counter, 100)]
    env = gymnasium.vector.SyncVectorEnv(makers, autoreset_mode=mode)
    assert tolman.evaluate(balance, env, episodes=10).mean_return == 50.5


def test_a_long_episode_is_played_to_its_end():
    assert tolman.evaluate(balance, partial(Counter, 12_000), episodes=1).returns == [12_000]


def test_an_episode_that_never_ends_has_no_return_unless_a_length_is_given():
    source = EnvSource.of(partial(Counter, None))
    with pytest.raises(tolman.TolmanError, match="after 50 steps, so it has no return"):
        evaluate(balance, source, EvaluationOptions(episodes=2, seed=0, patience=50))
    with pytest.warns(tolman.TolmanWarning, match="2 of 2 evaluation episodes"):
        result = tolman.evaluate(balance, partial(Counter, None), episodes=2, max_steps=30)
    assert result.returns == [30, 30]


def test_the_interval_of_a_success_rate_holds_the_exact_one():
    class Coin(Counter):
        def step(self, action):
            return self.show(), float(self.np_random.random() < 0.3), True, False, {}

    result = tolman.evaluate(balance, Coin, episodes=200)
    exact = stats.binomtest(int(sum(result.returns)), 200).proportion_ci()
    assert (
        exact.low - 0.02
        < result.ci95[0]
        <= exact.low
        < exact.high
        <= result.ci95[1]
        < exact.high + 0.02
    )
    assert result.success_rate is None


def test_success_is_the_last_word_of_each_episode():
    def judge(obs, reward, ended, cut, info):
        return obs, reward, ended, cut, {**info, "is_success": not ended or info["action"] == 1}

    actions = iter([0, 1, 1, 0, 1, 1, 1, 1])
    env, track = altered(judge, make=partial(Counter, 2)), {"time": "sum"}
    result = tolman.evaluate(lambda _: next(actions), env, episodes=4, track=track)
    assert (result.success_rate, result.means["time"]) == (0.75, 3)


def test_a_policy_and_a_rule_meet_the_same_episodes_and_statistics_stay_still(train):
    run = train("CartPole-v1")
    actor = tolman.load(run)
    moments = actor.policy.params["normaliser"][0]
    assert moments["count"] == run.steps
    together = run.evaluate(20, seed=3).returns
    assert together == tolman.evaluate(actor.act, "CartPole-v1", episodes=20, seed=3).returns
    assert together != run.evaluate(20, seed=4).returns
    actor.act(np.full(4, 1e3))
    np.testing.assert_equal(moments, tolman.load(run).policy.params["normaliser"][0])


def test_evaluation_holds_one_copy_beside_those_of_training(train):
    alive, most = set(), []

    class Licensed(Counter):
        def __init__(self):
            super().__init__()
            alive.add(self)
            most.append(len(alive))

        def close(self):
            alive.discard(self)

    one_copy = partial(gymnasium.vector.SyncVectorEnv, [Licensed])
    run = train(Licensed, steps=128, eval_every=64, eval_env=one_copy)
    assert (run.evaluate(20).returns, max(most), alive) == ([4] * 20, 2 + 1, set())
    run.evaluate(32, env=Licensed)
    assert (max(most), alive) == (2 + 1, set())


def test_another_environments_spaces_are_named(train):
    with pytest.raises(tolman.TolmanError, match=r"observation is Box.*\(4,\).*Acrobot-v1.*\(6,\)"):
        train("CartPole-v1").evaluate(env="Acrobot-v1")


def test_a_rule_gets_the_mask_and_is_held_to_the_space():
    result = tolman.evaluate(lambda obs, mask: mask.argmax(), "Taxi-v4", episodes=1)
    assert result.returns == [-200]
    with pytest.raises(tolman.TolmanError, match="The rule's action is 2"):
        tolman.evaluate(lambda _: 2, Counter)


@pytest.mark.parametrize("env", [Days, Days()])
def test_a_policy_and_a_rule_play_the_same_days_of_a_data_set(train, env):
    for player in (train(Counter).actor(), balance):
        assert tolman.evaluate(player, env, episodes=32).returns == list(range(32))


@pytest.mark.parametrize("length", [21, 12_000])
def test_an_episode_may_pass_the_attribute_max_episode_steps(length):
    env = type("Late", (Counter,), {"max_episode_steps": 20})
    with warnings.catch_warnings(action="error"):
        assert tolman.evaluate(balance, partial(env, length), episodes=1).lengths == [length]


class Declaring(Counter):
    """It does not heed its own limit. The action 1 ends an episode at step 50, and 0 never does."""

    max_episode_steps = 20

    def step(self, action):
        self.length = 50 if action else None
        return super().step(action)


def impatiently(rule, **more):
    options = EvaluationOptions(episodes=3, seed=0, patience=100, **more)
    return evaluate(rule, EnvSource.of(Declaring), options)


def test_episodes_that_never_end_are_cut_at_their_declared_limit_for_every_player():
    with pytest.warns(tolman.TolmanWarning, match="3 of 3 evaluation episodes.* 20 steps"):
        result = impatiently(lambda _: 0, against=lambda _: 1)
    assert result.returns == result.against.returns == [20] * 3


def test_no_episode_is_cut_at_a_declared_limit_that_a_rival_has_played_past():
    with pytest.raises(tolman.TolmanError, match=r"had not ended after 100 steps.*max_steps"):
        impatiently(lambda _: 1, against=lambda _: 0)


class Risky(Counter):
    """Only a step with the action 1 has a crash in its info."""

    def step(self, action):
        return *super().step(action)[:4], {"crash": 1.0} if action else {}


def test_a_tracked_sum_is_zero_in_an_episode_that_lacks_its_key():
    turns = iter([1, 0, 0, 0])
    env, track = partial(Risky, 1), {"crash": "sum"}
    with warnings.catch_warnings(action="error"):
        result = tolman.evaluate(
            lambda _: 0, env, episodes=4, track=track, against=lambda _: next(turns)
        )
    assert (result.means["crash"], result.against.means["crash"]) == (0, 0.25)


def test_a_limited_key_that_only_the_rival_meets_is_not_taken_for_a_typing_mistake():
    result = tolman.evaluate(
        lambda _: 0, Risky, episodes=2, limits={"crash": 1}, against=lambda _: 1
    )
    assert (result.means["crash"], result.against.means["crash"]) == (0, 4)
    assert str(result).endswith("to tell.")


def test_a_mistyped_track_key_is_warned_of_and_a_reserved_one_refused():
    with pytest.warns(tolman.TolmanWarning, match="track names 'tmie'"):
        tolman.evaluate(balance, Counter, episodes=1, track={"tmie": "sum", "time": "sum"})
    with pytest.raises(tolman.TolmanError, match="track cannot take 'return'"):
        tolman.evaluate(balance, Counter, track={"return": "max"})
