"""A rollout cut into sequences, which can be shuffled into minibatches without losing memory."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from tolman.core.records import Rollout
from tolman.nets.sequences import cell_state, stacked_observations, to_sequences
from tolman.ops.losses import masked_mean
from tolman.runtime.arrays import Array
from tolman.runtime.errors import TolmanError
from tolman.runtime.policy import Policy, network_of
from tolman.runtime.trees import Tree, leaves, merge_steps


class Batch(NamedTuple):
    """`S` sequences of `L` steps each, so leaves are `[S, L, ...]`. Without memory, `L` is 1."""

    obs: Tree
    """The observations, with frames already stacked."""
    mask: Array | None
    memory: Tree
    """The recurrent cell's `[S, ...]` state before each sequence."""
    ends: Array
    sample: Tree
    log_prob: Array
    """The log-probability of `sample` under the policy that collected it."""
    valid: Array
    """False for padding, and for a vector environment's reset steps."""
    advantages: Array = None
    targets: Array = None
    extras: Tree = None
    """Whatever else the agent keeps for each step."""

    @property
    def steps(self) -> "Batch":
        """The same batch with leaves of `[S × L, ...]`, which is the order of a forward pass."""
        return merge_steps(self._replace(memory=None))

    def mean(self, per_step: Array) -> Array:
        """The mean of `[S × L, ...]` values over the valid steps."""
        return masked_mean(per_step, self.valid.ravel())

    def means(self, **per_step: Array) -> dict[str, Array]:
        """The `mean` of each of several `[S × L]` values, by name."""
        columns = jnp.stack([jnp.float32(values) for values in per_step.values()], axis=1)
        return dict(zip(per_step, self.mean(columns), strict=True))


def make_batch(
    policy: Policy,
    rollout: Rollout,
    sequence_length: int = 32,
    *,
    advantages: Array = None,
    targets: Array = None,
    extras: Tree = None,
) -> Batch:
    """The rollout as a `Batch`. `advantages`, `targets` and `extras` have leaves of `[T, N, ...]`.

    If the policy has memory, gradients reach back up to `sequence_length` steps.
    """
    encoder, shape, decision = network_of(policy).encoder, rollout.valid.shape, rollout.decision
    if wrong := [x for x in leaves((advantages, targets, extras)) if x.shape[:2] != shape]:
        raise TolmanError(
            f"A batch was given an array of the shape {wrong[0].shape}, which does not begin with "
            f"the rollout's {shape}. For one row per step, use rollout.unflatten(array)."
        )
    forbidden = None if rollout.mask is None else ~rollout.mask  # Padding must forbid nothing.
    steps = Batch(
        stacked_observations(encoder, rollout),
        forbidden,
        cell_state(rollout.memory),
        rollout.ends,
        decision.sample,
        decision.log_prob,
        rollout.valid,
        advantages,
        targets,
        extras,
    )
    batch: Batch = to_sequences(steps, min(sequence_length, shape[0]) if encoder.memory else 1)
    first = jax.tree.map(lambda x: x[:, 0], batch.memory)
    return batch._replace(memory=first, mask=jax.tree.map(jnp.invert, batch.mask))
