"""Running a policy's one step over stretches of time."""

import jax
import jax.numpy as jnp

from tolman.core.records import Rollout, Window
from tolman.nets.products import device_product
from tolman.runtime.arrays import Array
from tolman.runtime.layers import Product
from tolman.runtime.model.network import Network, forget
from tolman.runtime.policy import Policy
from tolman.runtime.trees import Tree, merge_steps, split_steps, where


def to_sequences(tree: Tree, length: int) -> Tree:
    """Leaves of `[T, N, ...]` as `[S, length, ...]`, with zeros after the last step."""

    def cut(x: Array) -> Array:
        padded = jnp.pad(x, [(0, -len(x) % length)] + [(0, 0)] * (x.ndim - 1))
        return merge_steps(padded.reshape(-1, length, *x.shape[1:]).swapaxes(1, 2))

    return jax.tree.map(cut, tree)


def cell_state(memory: Tree) -> Tree:
    """`memory` without its frame stack."""
    return {name: memory[name] for name in ("cell", "hidden") if name in memory}


def unroll(
    network: Network, params: Tree, obs: Tree, memory: Tree, ends: Array, product: Product
) -> Array:
    """The trunk's `[S × L, F]` features for `[S, L]` sequences of stacked observations.

    `memory` is the cell's `[S, ...]` state before each sequence, and is cleared after `ends`.
    """
    if network.memory is None:
        return network.embed(params, merge_steps(obs), product)
    return merge_steps(_unroll(network, params, obs, memory, ends, product)[1])


def _unroll(
    network: Network, params: Tree, obs: Tree, memory: Tree, ends: Array, product: Product
) -> tuple[Tree, Array]:
    embedded = network.embed(params, merge_steps(obs), product)

    def step(memory: Tree, present: tuple[Array, Array]) -> tuple[Tree, Array]:
        features, memory = network.recur(params, present[0], memory, product)
        return forget(memory, present[1]), features

    by_time = embedded.reshape(*ends.shape, -1).swapaxes(0, 1), ends.T
    memory, features = jax.lax.scan(step, memory, by_time)
    return memory, features.swapaxes(0, 1)


def window_features(network: Network, weights: Tree, window: Window) -> tuple[Array, Array]:
    """The trunk's `[M, F]` features of a window's steps, and of their successors.

    Whichever goes unused costs nothing. No gradient reaches back into a burn-in.
    """
    params = {"normaliser": window.normaliser, "weights": weights}
    if (past := window.sequences) is None:
        now, later = (
            network.embed(params, x, device_product) for x in (window.obs, window.next_obs)
        )
        return now, later
    memory = past.memory
    if past.burn_in is not None:
        burned = _unroll(network, params, past.burn_in, memory, past.burn_in_ends, device_product)
        memory = jax.lax.stop_gradient(burned[0])
    features = _unroll(network, params, past.obs, memory, past.ends, device_product)[1]
    now = features[:, : past.successors.shape[1]]
    return merge_steps((now, jnp.take_along_axis(features, past.successors[..., None], axis=1)))


def replay_trunk(policy: Policy, rollout: Rollout) -> tuple[Tree, Array, Array]:
    """The stacked observations, and the `[T × N, F]` features of each step and its successor.

    The features of a terminal successor are arbitrary.
    """
    network, shape = policy.network, rollout.valid.shape
    steps = rollout.obs, rollout.memory, rollout.outcome.next_obs
    obs, memory, next_obs = merge_steps(steps)
    stacked = split_steps(network.stack_frames(obs, memory)[0], shape)

    def trunk(obs: Tree, memory: Tree) -> tuple[Array, Tree]:
        return network.features(policy.params, obs, memory, device_product)

    if not network.convolutions:
        features, memory = trunk(obs, memory)
        return stacked, features, trunk(next_obs, memory)[0]

    # Images go a step at a time, to stay in the cache. Most successors are just the next step.
    def step(present: Tree) -> tuple[Array, Array]:
        (obs, memory, next_obs), apart = present
        features, memory = trunk(obs, memory)
        return features, jax.lax.cond(
            apart.any(), lambda: trunk(next_obs, memory)[0], lambda: features
        )

    apart = jnp.asarray(rollout.outcome.truncated).at[-1].set(True)
    features, own = jax.lax.map(step, (steps, apart))
    return stacked, *merge_steps((features, where(apart, own, jnp.roll(features, -1, axis=0))))
