import random
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers

from tests.tasks import Counter, Days, Growing, altered, sharing_one_world, vector_of
from tolman.envs.independence import Findings, try_copies
from tolman.envs.source import EnvSource


class GlobalNoise(Counter):
    def show(self):
        return np.float32([self.time, random.random(), *np.random.normal(size=2)])


class Unseeded(Counter):
    noise = np.random.default_rng(0)

    def show(self):
        return np.float32(self.noise.random(4))


class Wearing(Counter):
    def step(self, action):
        self.pay *= 0.99
        return super().step(action)


class TakingTurns(Counter):
    """Its state has a period of two resets, as where the players take turns to begin."""

    def reset(self, *, seed=None, options=None):
        self.pay = -self.pay
        return super().reset(seed=seed)


def kinds(env, **options):
    found = try_copies(EnvSource.of(env), 4, **options)
    return found.shares_simulator, found.carries_state, found.repeats


@pytest.mark.parametrize(
    "make",
    [
        Counter, GlobalNoise, partial(gymnasium.make, "Taxi-v4"),
        partial(gymnasium.make, "BipedalWalker-v3"),
        lambda: wrappers.NormalizeReward(wrappers.NormalizeObservation(Counter())),
    ],
)  # fmt: skip
def test_sound_copies_take_three_short_plays(make):
    assert try_copies(EnvSource.of(make), 16) == Findings(steps=48)


@pytest.mark.parametrize("make", [Days, Growing, Wearing, partial(TakingTurns, 100)])
def test_state_that_outlives_a_reset_is_found(make):
    assert kinds(make) == (False, True, True)


def test_noise_without_a_seed_is_neither_fault():
    assert kinds(Unseeded) == (False, False, False)


def test_a_shared_simulator_is_found_in_a_factory_and_in_a_vector():
    assert kinds(sharing_one_world()) == (True, False, True)
    assert kinds(vector_of(sharing_one_world(), "NextStep")()) == (True, False, True)


def test_a_shared_simulator_that_also_carries_state_is_both():
    assert kinds(sharing_one_world(Growing)) == (True, True, True)


def test_a_shared_simulator_that_raises_when_disturbed_is_found():
    owner = []

    class Exclusive(Counter):
        def reset(self, *, seed=None, options=None):
            owner[:] = [self]
            return super().reset(seed=seed)

        def step(self, action):
            assert owner == [self]
            return super().step(action)

    assert kinds(Exclusive)[0]


def test_a_trial_leaves_no_trace_on_the_pool_or_the_global_generators():
    source, before = EnvSource.of(Days), np.random.get_state()[1].copy()
    try_copies(source, 4)
    assert source.open_pool(2).reset(0).obs[:, 0].tolist() == [0, 0]
    assert np.array_equal(np.random.get_state()[1], before)


def test_an_error_is_left_for_the_run_to_report():
    assert kinds(altered(lambda *_: 1 / 0)) == (False, False, True)


def test_gymnasiums_own_ids_are_not_tried():
    assert try_copies(EnvSource.of("CartPole-v1"), 4).steps == 0


def test_a_trial_can_run_in_a_worker():
    assert kinds(sharing_one_world(), worker_timeout=60) == (True, False, True)


def test_a_wrapped_atari_game_is_sound():
    source = EnvSource.of("ALE/Pong-v5", wrappers=[gymnasium.Wrapper])
    assert try_copies(source, 4) == Findings(steps=12)


class Noisy(Counter):
    """A clock, beside noise and a coin for each episode that follow no seed."""

    noise = np.random.default_rng(0)

    def reset(self, *, seed=None, options=None):
        self.coin = self.noise.integers(2)
        return super().reset(seed=seed)

    def show(self):
        return np.float32([self.time, self.coin, *self.noise.random(2)])


def test_a_shared_simulator_is_found_though_it_ignores_its_seed():
    assert kinds(sharing_one_world(Noisy)) == (True, False, False)


def test_a_coin_that_ignores_the_seed_is_not_taken_for_sharing():
    assert not any(kinds(partial(Noisy, 100))[0] for _ in range(20))
