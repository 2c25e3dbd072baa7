"""What an agent from outside the package makes its policy with, and learns it by."""

from typing import Any

from tolman.core.protocols import Key
from tolman.core.records import Rollout, Window
from tolman.nets.policies import PolicySettings, init_policy
from tolman.nets.products import device_product
from tolman.nets.sequences import cell_state, to_sequences, unroll, window_features
from tolman.runtime.arrays import Array
from tolman.runtime.distributions import Distribution
from tolman.runtime.model.heads import Head
from tolman.runtime.policy import Policy
from tolman.runtime.spaces import Spaces
from tolman.runtime.trees import merge_steps, split_steps, tree_map


def make_policy(key: Key, spaces: Spaces, *, head: Head = "stochastic", **settings: Any) -> Policy:
    """A first policy for any spaces. What it learns is `policy.params["weights"]`.

    `settings` are any agent's `hidden`, `activation`, `memory`, `memory_size`, `frame_stack`,
    `normalise_observations` and `torso`.
    """
    return init_policy(PolicySettings(**settings), key, spaces, head=head)


def distribution(policy: Policy, rollout: Rollout) -> Distribution:
    """That of the policy's actions in each of `rollout.steps`, with its masks and memory."""
    network, (length, size), steps = policy.network, rollout.valid.shape, rollout.steps
    stacked = split_steps(network.stack_frames(steps.obs, steps.memory)[0], (length, size))
    obs, ends = to_sequences((stacked, rollout.ends), length)
    first = tree_map(lambda x: x[0], cell_state(rollout.memory))
    by_env = unroll(network, policy.params, obs, first, ends, device_product)
    features = merge_steps(by_env.reshape(size, length, -1).swapaxes(0, 1))
    return network.distribution(policy.params, features, steps.mask, device_product)


def outputs(policy: Policy, window: Window) -> tuple[Array, Array]:
    """The policy's last layer in a window's steps, and in their successors."""
    network, weights = policy.network, policy.params["weights"]
    now, later = window_features(network, weights, window)
    return tuple(network.outputs(weights, x, device_product) for x in (now, later))
