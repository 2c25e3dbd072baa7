"""Whole TD3 and SAC updates, against their papers' equations in NumPy with numerical gradients."""

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box
from jax.flatten_util import ravel_pytree
from scipy.stats import norm

import tolman
from tolman.core.records import START
from tolman.envs.spaces import convert_spaces
from tolman.ops import KeyStream

SPACES = convert_spaces(Box(-9, 9, (3,)), Box(-1, 1, (2,)))
RATE, ACTOR_RATE, TAU, ROWS, UPDATES = 0.05, 0.08, 0.3, 5, 4
SHARED = {
    "hidden": (4,), "activation": "tanh", "normalise_observations": False, "tau": TAU,
    "learning_rate": RATE, "actor_learning_rate": ACTOR_RATE,
}  # fmt: skip


class Weights:
    """A network as one vector, with its target network and its Adam state."""

    def __init__(self, tree):
        self.structure, self.shapes = jax.tree.structure(tree), map_leaves(np.shape, tree)
        self.now = self.target = flat(tree)
        self.first, self.second, self.steps = 0.0, 0.0, 0

    def tree(self, vector):
        parts = np.split(vector, np.cumsum([np.prod(x, dtype=int) for x in self.shapes])[:-1])
        return jax.tree.unflatten(self.structure, map(np.reshape, parts, self.shapes))

    def descend(self, loss, rate):
        shifts = 1e-6 * np.eye(len(self.now))
        slope = np.array([loss(self.now + x) - loss(self.now - x) for x in shifts]) / 2e-6
        self.first = 0.9 * self.first + 0.1 * slope
        self.second = 0.999 * self.second + 0.001 * slope**2
        self.steps += 1
        mean, square = self.first / (1 - 0.9**self.steps), self.second / (1 - 0.999**self.steps)
        self.now = self.now - rate * mean / (np.sqrt(square) + 1e-8)

    def follow(self):
        self.target = TAU * self.now + (1 - TAU) * self.target


def map_leaves(function, tree):
    return [function(x) for x in jax.tree.leaves(tree)]


def flat(tree):
    return np.asarray(ravel_pytree(tree)[0], float)


def network(layers, x, layer_norm=False):
    hidden = x @ layers[0]["weight"] + layers[0]["bias"]
    if layer_norm:
        hidden = hidden - hidden.mean(axis=1, keepdims=True)
        hidden = hidden / np.sqrt(hidden.var(axis=1, keepdims=True) + 1e-5)
    return np.tanh(hidden) @ layers[1]["weight"] + layers[1]["bias"]


def q(critics, vector, obs, actions):
    """`[ROWS, 2]` values."""
    return np.hstack([network(x, np.hstack([obs, actions]), True) for x in critics.tree(vector)])


def fit(critics, window, actions, targets):
    """One step on half the squared error. Gives each row's mean absolute error before it."""

    def errors(vector):
        return targets[:, None] - q(critics, vector, window.obs, actions)

    before = np.abs(errors(critics.now)).mean(axis=1)
    critics.descend(lambda x: window.weight @ (0.5 * errors(x) ** 2).sum(axis=1), RATE)
    return before


def windows():
    """Each has a terminal step, uneven weights, and draws beyond the action's bounds."""
    rng = np.random.default_rng(0)
    for number in range(UPDATES):
        obs, next_obs = rng.standard_normal((2, ROWS, 3), np.float32)
        sample, reward = rng.standard_normal((ROWS, 2), np.float32), rng.random(ROWS, np.float32)
        discount, weight = np.float32([[0.9, 0.9, 0, 0.9, 0.81], [0.2, 0.1, 0.2, 0.05, 0.2]])
        window = tolman.Window(obs, sample, reward, discount, next_obs, None, weight, [None])
        yield window, jax.random.key(number)


def actor_of(model):
    return model.policy.params["weights"]["layers"]


def assert_same(state, actor, critics):
    for ours, theirs in [
        (actor_of(state.model), actor.now), (actor_of(state.target), actor.target),
        (state.model.critics, critics.now), (state.target.critics, critics.target),
    ]:  # fmt: skip
        np.testing.assert_allclose(flat(ours), theirs, atol=2e-4)


def test_td3_updates_as_its_paper_says_with_twins_smoothing_and_delay():
    agent = tolman.TD3(**SHARED, target_noise=0.7, actor_period=2, saturation_weight=0.01)
    state, update = agent.init(jax.random.key(0), SPACES), jax.jit(agent.update)
    actor, critics = Weights(actor_of(state.model)), Weights(state.model.critics)
    for number, (window, key) in enumerate(windows(), start=1):
        noise = np.clip(0.7 * np.array(KeyStream(key).standard_normal(size=(ROWS, 2))), -1.75, 1.75)
        best = np.tanh(network(actor.tree(actor.target), window.next_obs))
        later = q(critics, critics.target, window.next_obs, np.clip(best + noise, -1, 1))
        targets = window.reward + window.discount * later.min(axis=1)
        expected = fit(critics, window, np.clip(window.sample, -1, 1), targets)

        def actor_loss(vector, window=window):
            outputs = network(actor.tree(vector), window.obs)
            first = q(critics, critics.now, window.obs, np.tanh(outputs))[:, 0]
            return window.weight @ (0.01 * (outputs**2).mean(axis=1) - first)

        if number % 2 == 0:
            actor.descend(actor_loss, ACTOR_RATE)
            actor.follow()
            critics.follow()
        state, errors, _ = update(state, window, key, START)
        np.testing.assert_allclose(errors, expected, atol=2e-4)
        assert_same(state, actor, critics)


def test_sac_updates_as_its_paper_says_with_twins_entropy_and_a_learned_temperature():
    agent = tolman.SAC(**SHARED, temperature=0.4, target_entropy=0.45)
    state, update = agent.init(jax.random.key(0), SPACES), jax.jit(agent.update)
    actor, critics = Weights(actor_of(state.networks.model)), Weights(state.networks.model.critics)
    log_temperature = Weights(np.log([0.4]))

    def act(vector, obs, noise):
        mean, log_std = np.split(network(actor.tree(vector), obs), 2, axis=1)
        draw = mean + np.exp(log_std) * noise
        log_density = norm.logpdf(draw, mean, np.exp(log_std)) - np.log(1 - np.tanh(draw) ** 2)
        return np.tanh(draw), log_density.sum(axis=1)

    for window, key in windows():
        stream, temperature = KeyStream(key), np.exp(log_temperature.now[0])
        next_noise, noise = (np.array(stream.standard_normal(size=(ROWS, 2))) for _ in range(2))
        actions, log_probs = act(actor.now, window.next_obs, next_noise)
        later = q(critics, critics.target, window.next_obs, actions).min(axis=1)
        targets = window.reward + window.discount * (later - temperature * log_probs)
        expected = fit(critics, window, np.tanh(window.sample), targets)

        def actor_loss(vector, window=window, noise=noise, temperature=temperature):
            actions, log_probs = act(vector, window.obs, noise)
            values = q(critics, critics.now, window.obs, actions).min(axis=1)
            return window.weight @ (temperature * log_probs - values)

        entropy = -np.average(act(actor.now, window.obs, noise)[1], weights=window.weight)
        actor.descend(actor_loss, ACTOR_RATE)
        log_temperature.descend(lambda x, entropy=entropy: x[0] * (entropy / 2 - 0.45), RATE)
        actor.follow()
        critics.follow()
        state, errors, metrics = update(state, window, key, START)
        np.testing.assert_allclose(errors, expected, atol=2e-4)
        assert metrics["entropy"] == pytest.approx(entropy, abs=2e-4)
        assert state.log_temperature == pytest.approx(log_temperature.now[0], abs=2e-4)
        assert_same(state.networks, actor, critics)
