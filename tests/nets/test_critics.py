import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

import tolman
from tolman import nets
from tolman.envs.spaces import convert_spaces

PREDICTIONS = np.array([[[0.0, 9], [3, 4]], [[1, 2], [0, 8]]], np.float32)


def test_a_target_bootstraps_from_the_network_with_the_lowest_mean():
    critic = nets.QuantileCritic(quantiles=2)
    assert critic.next_returns(PREDICTIONS).tolist() == [[3, 4], [1, 2]]
    assert critic.value(PREDICTIONS).tolist() == [3.5, 1.5]
    assert nets.Critic().next_returns(PREDICTIONS[..., :1]).tolist() == [[0], [0]]


def test_without_clipped_double_q_every_network_counts_alike():
    critic = nets.QuantileCritic(quantiles=2, clipped_double_q=False)
    assert critic.next_returns(PREDICTIONS).tolist() == [[0, 9, 3, 4], [1, 2, 0, 8]]
    assert critic.value(PREDICTIONS).tolist() == [4, 2.75]
    plain = tolman.SAC(clipped_double_q=False).make_critic()
    assert plain.next_returns(PREDICTIONS[..., :1]).tolist() == [[1.5], [0.5]]


def test_the_quantile_loss_is_lowest_at_the_targets_quantiles():
    critic, targets = nets.QuantileCritic(quantiles=2, huber_delta=0.01), jnp.arange(101.0)[None]
    loss = jax.jit(jax.vmap(lambda x: critic.loss(x.reshape(1, 1, 2), targets).sum()))
    pairs = np.stack(np.meshgrid(np.arange(101.0), np.arange(101.0)), axis=-1).reshape(-1, 2)
    assert pairs[loss(pairs).argmin()].tolist() == [25, 75]


@pytest.mark.parametrize("critic", [nets.Critic(count=3), nets.QuantileCritic(quantiles=5)])
def test_a_critic_reads_any_action_as_bounded_numbers_and_one_hot_rows(critic):
    action = Dict(a=MultiDiscrete([3, 2]), b=Box(0, 9, (1,)), c=Box(-np.inf, np.inf, (1,)))
    policy = nets.make_policy(jax.random.key(0), convert_spaces(Box(0, 1, (4,)), action))
    steps = nets.Forward(policy, np.ones((1, 4), np.float32), None)
    flat = steps.flatten({"a": np.array([[2, 0]]), "b": np.float32([[7]]), "c": np.float32([[7]])})
    assert flat.tolist() == [[1, 7, 0, 0, 1, 1, 0]]
    assert nets.sizes(policy) == (4, 4, 64, 7, 7)
    predictions = jax.jit(lambda x: critic.apply(x, steps, flat))(
        critic.init(jax.random.key(1), policy)
    )
    assert predictions.shape == (1, critic.count, critic.size)


def test_a_two_hot_critic_learns_the_mean_of_a_rare_large_loss():
    critic, targets = nets.TwoHotCritic(count=1), np.float32([0.3] * 19 + [-70])[:, None]
    logits = np.zeros((len(targets), 1, critic.bins), np.float32)
    slopes = jax.grad(lambda x: critic.loss(x, targets).sum())(logits)
    best = np.maximum(1 / critic.bins - slopes.mean(axis=0, keepdims=True), 1e-30)  # Mean labels.
    assert critic.means(np.log(best)).item() == pytest.approx(targets.mean(), abs=1e-3)


@pytest.mark.parametrize("critic", [nets.Critic(), nets.QuantileCritic(), nets.TwoHotCritic()])
def test_probabilities_of_options_give_the_expected_value(critic):
    spaces = convert_spaces(Box(0, 1, (4,)), Dict(a=Discrete(2), b=Box(0, 1)))
    policy = nets.make_policy(jax.random.key(0), spaces)
    steps = nets.Forward(policy, np.ones((3, 4), np.float32), None)
    actions = np.float32([[0.5, 1, 0], [0.5, 0, 1], [0.5, 0.25, 0.75]])
    value = jax.jit(lambda x: critic.means(critic.apply(x, steps, actions)))
    first, second, mixed = np.array(value(critic.init(jax.random.key(1), policy)))
    assert (first != second).all()
    assert mixed == pytest.approx(0.25 * first + 0.75 * second, abs=1e-4)
