import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from scipy import stats

from tolman import nets
from tolman.envs.spaces import convert_spaces
from tolman.runtime.model.held_noise import HeldNoise

ROWS = 4000


def play(action, head, steps, longest, masks=None, **params):
    """The `[steps, ROWS]` samples and log-probabilities of a policy whose outputs are fixed."""
    spaces, obs = convert_spaces(Box(0, 1), action), np.zeros((ROWS, 1), np.float32)
    policy = nets.make_policy(jax.random.key(0), spaces, head=head, hidden=()).with_params(**params)
    network, rng, decisions = (
        HeldNoise.around(policy.network, longest),
        np.random.default_rng(0),
        [],
    )
    memory = network.initial_memory(ROWS)
    for step in range(steps):
        mask = None if masks is None else np.tile(masks[step], (ROWS, 1))
        decision, memory = network.step(policy.params, obs, mask, memory, rng)
        decisions.append((decision.sample.reshape(ROWS), decision.log_prob))
    return np.array(decisions).swapaxes(0, 1)


def test_one_draw_in_n_lasts_n_steps_and_each_step_keeps_its_own_distribution():
    samples, _ = play(Box(-1, 1), "squashed", steps=7, longest=6)
    assert (samples == samples[0]).mean(axis=1) == pytest.approx(
        [1, 1 / 2, 1 / 3, 1 / 4, 1 / 5, 1 / 6, 0], abs=0.02
    )
    assert stats.kstest(samples[4], "norm").pvalue > 0.01


def test_a_held_action_is_logged_with_the_chance_that_it_had():
    samples, log_probs = play(Discrete(4), "epsilon_greedy", 2, 9, exploration=np.float32(1))
    repeated = samples[1] == samples[0]
    assert np.exp(log_probs[0]) == pytest.approx(1 / 4)
    assert np.exp(log_probs[1]) == pytest.approx(np.where(repeated, 1 / 2 + 1 / 8, 1 / 8))
    assert repeated.mean() == pytest.approx(1 / 2 + 1 / 8, abs=0.02)


def test_held_noise_never_takes_an_action_that_has_become_forbidden():
    masks = np.array([[True, True, False], [False, True, True]])
    samples, log_probs = play(Discrete(3), "epsilon_greedy", 2, 9, masks, exploration=np.float32(1))
    assert (set(samples[0]), set(samples[1])) == ({0, 1}, {1, 2})
    assert np.exp(-log_probs[1]).mean() == pytest.approx(2, abs=0.06)  # True of true propensities.
