from contextlib import closing
from functools import partial

import numpy as np
import pytest

import tolman
from tests.markets import Market
from tests.tasks import TINY, Counter, policy_bytes, vector_of
from tolman.envs.source import EnvSource

PAIRED = TINY | {"num_envs": 4, "paired_copies": 2, "gamma": 1.0}


def test_neighbours_share_each_seed_and_no_seed_comes_twice():
    with closing(EnvSource.of(Market).open_pool(4, paired=2)) as pool:
        prices = [pool.reset(0).obs[:, 1]]
        prices += [pool.step(np.zeros(4, int)).observations.obs[:, 1] for _ in range(8)][3::4]
    assert all(a == b and c == d for a, b, c, d in prices)
    assert len(np.unique(prices)) == 6


class Windfall(Counter):
    """Action 1 earns 1, beside luck that is a thousand times as large."""

    def step(self, action):
        self.pay = action + self.np_random.normal(0, 1000)
        return super().step(action)


def test_luck_that_the_copies_share_does_not_hide_a_small_gain(train):
    run = train(Windfall, tolman.PPO(**PAIRED, learning_rate=0.01), steps=2560)
    actor = run.actor(seed=0)
    assert np.mean([actor.sample(np.full(4, x % 4))[0] for x in range(200)]) > 0.95


@pytest.mark.slow
def test_workers_and_a_resume_change_nothing(train):
    agent = tolman.PPO(**PAIRED, learning_rate=0.01)
    whole, half = train(Windfall, agent, steps=512), train(Windfall, agent, workers=3)
    assert policy_bytes(tolman.resume(half, steps=512, progress=False)) == policy_bytes(whole)


def test_copies_that_cannot_be_paired_are_refused(train):
    with pytest.raises(tolman.TolmanError, match="multiple of paired_copies"):
        tolman.PPO(num_envs=6, paired_copies=4)
    with pytest.raises(tolman.TolmanError, match="paired_copies needs"):
        train(vector_of(Counter, "SameStep", 4), tolman.PPO(**PAIRED))


def test_nothing_counts_after_a_truncation_that_is_an_end(train):
    agent = tolman.PPO(
        **TINY, gamma=1.0, gae_lambda=1.0, ends_at_truncation=True, baseline="linear"
    )
    run = train(partial(Counter, time_limit=True), agent, steps=1280)
    assert run.metrics[-1]["value"] == pytest.approx((4 + 3 + 2 + 1) / 4, abs=0.05)
