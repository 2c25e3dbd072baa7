import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, MultiDiscrete

from tolman import nets
from tolman.envs.spaces import convert_spaces

PREDICTIONS = np.array([[[0.0, 9], [3, 4]], [[1, 2], [0, 8]]], np.float32)


def test_a_target_bootstraps_from_the_network_with_the_lowest_mean():
    critic = nets.QuantileCritic(quantiles=2)
    assert critic.next_returns(PREDICTIONS).tolist() == [[3, 4], [1, 2]]
    assert critic.value(PREDICTIONS).tolist() == [3.5, 1.5]
    assert nets.Critic().next_returns(PREDICTIONS[..., :1]).tolist() == [[0], [0]]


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
