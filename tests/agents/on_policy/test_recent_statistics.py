from functools import partial

import jax
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose

import tolman
from tests.tasks import TINY, Counter
from tolman.envs.spaces import convert_spaces
from tolman.nets.normalisers import update_normaliser
from tolman.ops.moments import follow_moments, no_moments


def followed(*batches):
    moments, follow = no_moments(()), jax.jit(follow_moments)
    for rows in batches:
        moments = follow(moments, np.float32(rows), np.ones(len(rows), bool))
    return moments["mean"], 1 / moments["scale"]


def test_wild_early_rows_are_forgotten():
    assert_allclose(followed([0, 4000], *[[4, 6]] * 120), (5, 1), rtol=1e-3)


def test_a_flag_that_is_seldom_raised_keeps_a_scale_at_which_it_is_not_clipped():
    mean, deviation = followed([1] + [0] * 999, *[[0] * 1000] * 50)
    assert_allclose((mean, deviation), (0.001, 0.0999), rtol=1e-3)


@pytest.mark.parametrize("settings", [{"frame_stack": 3}, {"memory": "gru"}, {"memory": "lstm"}])
def test_new_statistics_change_neither_the_actions_nor_the_values(settings):
    seen = spaces.Tuple([spaces.Discrete(3), spaces.Box(-99, 99, (2,))])
    task, rng = convert_spaces(seen, spaces.Box(-1, 1, (1,))), np.random.default_rng(0)
    model = tolman.PPO(**settings).init_model(rng, task)

    def statistics(mean, deviation):
        obs = np.zeros(500, int), np.float32(rng.normal(mean, deviation, (500, 2)))
        blank = model.policy.params["normaliser"]
        return update_normaliser(blank, task.observation, obs, np.ones(500, bool))

    def results(model):
        network, params = model.policy.network, model.policy.params
        memory = network.initial_memory(1)
        for obs in [(np.array([x]), np.float32([[x, 3 - x]])) for x in (0, 1, 2)]:
            outputs = network.run(params, obs, None, memory)[1]
            encoded, memory = network.encoder.apply_with_rows(params, obs, memory)
        return outputs, model.values(encoded.features)

    before = model.with_params(normaliser=statistics([5, -3], 9))
    after = before.rescaled(statistics(1, [1, 2]))
    assert not np.allclose(results(model)[1], results(before)[1], atol=0.01)
    assert_allclose(
        np.hstack([x.ravel() for x in results(after)]),
        np.hstack([x.ravel() for x in results(before)]),
        atol=1e-5,
    )


def test_values_stay_in_the_rewards_units_while_their_scale_follows_the_targets(train):
    agent = tolman.PPO(**TINY, gamma=1.0, learning_rate=0.02, recent_statistics=True)
    run = train(partial(Counter, pay=1e4), agent, steps=1280)
    assert run.metrics[-1]["value"] == pytest.approx(1e4 * (4 + 3 + 2 + 1) / 4, rel=0.05)


def test_a_baseline_without_layers_is_refused():
    with pytest.raises(tolman.TolmanError, match="baseline=network"):
        tolman.PPO(recent_statistics=True, baseline="linear")
