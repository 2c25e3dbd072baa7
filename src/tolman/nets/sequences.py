"""Running an encoder over stretches of time."""

import jax
import jax.numpy as jnp

from tolman.core.records import Rollout, Window
from tolman.nets.products import device_product
from tolman.nets.trimming import trimmed
from tolman.runtime.arrays import Array
from tolman.runtime.layers import Product
from tolman.runtime.model.encoders import Encoded, Encoder, reset_memory
from tolman.runtime.policy import Policy, network_of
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
    encoder: Encoder, params: Tree, obs: Tree, memory: Tree, ends: Array, product: Product
) -> Encoded:
    """The encoder's `[S × L, ...]` features for `[S, L]` sequences of stacked observations.

    `memory` is the cell's `[S, ...]` state before each sequence, and is cleared after `ends`.
    """
    if encoder.memory is None:
        return encoder.embed_with_rows(params, merge_steps(obs), product, trimmed)
    return merge_steps(_unroll(encoder, params, obs, memory, ends, product)[1])


def _unroll(
    encoder: Encoder, params: Tree, obs: Tree, memory: Tree, ends: Array, product: Product
) -> tuple[Tree, Encoded]:
    embedded, rows = encoder.embed_with_rows(params, merge_steps(obs), product, trimmed)

    def step(memory: Tree, present: tuple[Array, Array]) -> tuple[Tree, Array]:
        features, memory = encoder.apply_cell(params, present[0], memory, product)
        return reset_memory(memory, present[1]), features

    by_time = embedded.reshape(*ends.shape, -1).swapaxes(0, 1), ends.T
    memory, features = jax.lax.scan(step, memory, by_time)
    return memory, Encoded(features.swapaxes(0, 1), split_steps(rows, ends.shape))


def window_features(
    encoder: Encoder, weights: Tree, window: Window, product: Product
) -> tuple[Encoded, Encoded]:
    """The encoder's `[M, ...]` features of a window's steps, and of their successors.

    Whichever goes unused costs nothing. No gradient reaches back into a burn-in.
    """
    params = {"normaliser": window.normaliser, "weights": weights}
    if (sequences := window.sequences) is None:
        now, later = (
            encoder.embed_with_rows(params, x, product, trimmed)
            for x in (window.obs, window.next_obs)
        )
        return now, later
    memory = sequences.memory
    if sequences.burn_in is not None:
        burned = _unroll(
            encoder, params, sequences.burn_in, memory, sequences.burn_in_ends, product
        )
        memory = jax.lax.stop_gradient(burned[0])
    encoded = _unroll(encoder, params, sequences.obs, memory, sequences.ends, product)[1]
    successors = sequences.successors

    def following(x: Array) -> Array:
        return jnp.take_along_axis(x, jnp.expand_dims(successors, range(2, x.ndim)), axis=1)

    now = jax.tree.map(lambda x: x[:, : successors.shape[1]], encoded)
    return merge_steps((now, jax.tree.map(following, encoded)))


def stacked_observations(encoder: Encoder, rollout: Rollout) -> Tree:
    """The `[T, N, ...]` observations, with their frames stacked as they were in collection."""
    steps = merge_steps((encoder.join(rollout.obs), rollout.memory))
    return rollout.unflatten(encoder.stack_frames(*steps)[0])


def collected_features(policy: Policy, rollout: Rollout) -> tuple[Array, Array]:
    """The `[T × N, F]` features of each step and of its successor, from the collected memory.

    The features of a terminal successor are arbitrary.
    """
    now, later = collected_encodings(policy, rollout)
    return now.features, later.features


def collected_encodings(policy: Policy, rollout: Rollout) -> tuple[Encoded, Encoded]:
    """As `collected_features`, with those of the rows of any sets."""
    network = network_of(policy)
    join = network.encoder.join
    steps = join(rollout.obs), rollout.memory, join(rollout.outcome.next_obs)

    def encode(obs: Tree, memory: Tree) -> tuple[Encoded, Tree]:
        return network.encoder.apply_with_rows(policy.params, obs, memory, device_product, trimmed)

    if not network.has_images:
        obs, memory, next_obs = merge_steps(steps)
        features, memory = encode(obs, memory)
        return features, encode(next_obs, memory)[0]

    # Images go a step at a time, to stay in the cache. Most successors are just the next step.
    def step(present: Tree) -> tuple[Encoded, Encoded]:
        (obs, memory, next_obs), is_last = present
        features, memory = encode(obs, memory)
        return features, jax.lax.cond(
            is_last.any(), lambda: encode(next_obs, memory)[0], lambda: features
        )

    is_last = jnp.asarray(rollout.outcome.truncated).at[-1].set(True)
    features, own = jax.lax.map(step, (steps, is_last))
    following = jax.tree.map(lambda x: jnp.roll(x, -1, axis=0), features)
    return merge_steps((features, where(is_last, own, following)))
