import math
from contextlib import closing
from functools import partial

import gymnasium
import numpy as np
import pettingzoo
import pytest
from gymnasium import vector
from gymnasium.spaces import Box
from gymnasium.wrappers import NormalizeObservation
from pettingzoo.utils import BaseParallelWrapper, BaseWrapper

import tolman
from tests.tasks import Counter
from tolman.envs.source import EnvSource
from tolman.envs.watching import with_watched_wrappers
from tolman.runtime.io.policy_file import load_policy


class Halving(gymnasium.Wrapper):
    def step(self, action):
        obs, *rest = self.env.step(action)
        obs /= 2
        return obs, *rest


class Flipping(gymnasium.Wrapper):
    def step(self, action):
        return super().step(1 - action)


class LateShield(gymnasium.Wrapper):
    def step(self, action):
        return self.env.step(0 if self.unwrapped.time > 60 else action)


class Blocking(gymnasium.Wrapper):
    def step(self, action):
        return (self.unwrapped.show(), -1.0, False, False, {}) if action else self.env.step(0)


class Shaping(gymnasium.Wrapper):
    def step(self, action):
        obs, reward, *rest = self.env.step(action=int(action))
        return obs.astype(float), 2 * reward, *rest


class Repeating(gymnasium.Wrapper):
    def step(self, action):
        self.env.step(action)
        return self.env.step(action)


class StartingLate(Shaping):
    def reset(self, **options):
        self.env.reset(**options)
        self.unwrapped.time = 2
        return self.unwrapped.show(), {}


class Widening(gymnasium.Wrapper):
    observation_space = Box(-np.inf, np.inf, (8,))

    def reset(self, **options):
        return np.tile(self.env.reset(**options)[0], 2), {}

    def step(self, action):
        obs, *rest = self.env.step(action)
        return np.tile(obs, 2), *rest


def needed(env, *wrappers, timeout=None):
    with closing(EnvSource.of(env, wrappers=wrappers)) as source:
        return with_watched_wrappers(source, 100, math.inf, timeout).transforming_wrappers


@pytest.mark.parametrize("wrapper", [Halving, Flipping, LateShield, Blocking])
def test_a_plain_wrapper_that_changes_observations_or_actions_is_needed(wrapper):
    assert needed(partial(Counter, 100), Repeating, wrapper, Shaping) == [wrapper.__name__]


@pytest.mark.parametrize("wrapper", [Shaping, Repeating, StartingLate, Widening])
def test_one_that_changes_no_meaning_is_not(wrapper):
    assert needed(Counter, wrapper) == []


class VectorHalving(vector.VectorWrapper):
    def step(self, actions):
        obs, *rest = self.env.step(actions)
        return obs / 2, *rest


def test_a_vectors_own_wrappers_and_its_members_are_watched_and_left_as_they_were():
    env = VectorHalving(vector.SyncVectorEnv([lambda: Flipping(Counter())] * 2))
    assert needed(env) == ["Flipping", "VectorHalving"]
    assert "step" not in {*vars(env), *vars(env.env), *vars(env.env.envs[0])}


@pytest.mark.slow
def test_wrappers_are_watched_in_other_processes():
    assert needed(Counter, Halving, timeout=60) == ["Halving"]
    members = [lambda: Flipping(Shaping(gymnasium.make("CartPole-v1")))]
    assert needed(partial(vector.AsyncVectorEnv, members, context="spawn")) == ["Flipping"]


class Cycling(BaseParallelWrapper):
    def step(self, actions):
        return self.env.step({player: (x + 1) % 3 for player, x in actions.items()})


class Mirroring(BaseWrapper):
    def observe(self, agent):
        obs = self.env.observe(agent)
        return obs | {"observation": obs["observation"][..., ::-1]}


class Counting(BaseWrapper):
    def step(self, action):
        self.moves = vars(self).get("moves", 0) + 1
        self.env.step(action)


def test_a_games_wrappers_are_watched():
    turns = partial(pettingzoo.make, "aec", "classic/tictactoe-v3")
    assert needed("classic/rps-v2", Cycling) == ["Cycling"]
    assert needed(turns, Mirroring, Counting) == ["Mirroring"]


def test_a_policy_that_needs_a_plain_wrapper_is_exported_only_with_a_promise(train, tmp_path):
    run = train(Counter, wrappers=[Flipping])
    with pytest.raises(tolman.TolmanError, match="cannot apply itself: Flipping"):
        run.export(tmp_path / "policy.npz")
    assert tolman.load(run.export(tmp_path / "policy.npz", wrapped=True)).act(np.zeros(4)) in (0, 1)


def test_a_policy_does_not_apply_a_normaliser_that_a_plain_wrapper_follows(train):
    with pytest.warns(tolman.TolmanWarning, match="NormalizeObservation that the policy cannot"):
        run = train(Counter, wrappers=[NormalizeObservation, Halving])
    assert "wrapper" not in load_policy(run.path / "policy.npz")[0].params
