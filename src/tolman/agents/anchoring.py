"""Holding a policy's best action to a rule's, until there is evidence for a better one.

These losses read only the best action, so they suit every head and leave exploration to the agent.
Their slopes are bounded. So a policy stays with the rule until an advantage outweighs the anchor,
and is then free to take all of that advantage. For values of actions this is close to the margin
loss of DQfD (Hester et al. 2018), and for an actor to TD3+BC (Fujimoto and Gu 2021).
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from tolman.core.records import Window
from tolman.nets.batches import Batch
from tolman.nets.forward_pass import forward
from tolman.ops.losses import regression_loss
from tolman.runtime.arrays import Array
from tolman.runtime.distributions import Distribution, Gaussian, Joint
from tolman.runtime.model.heads import Head, NoisyHead, SquashedHead, StochasticHead
from tolman.runtime.policy import Policy, network_of
from tolman.runtime.trees import Tree, leaves

_NEAR = 0.05
"""Within this distance of the rule's number, where bounds are ±1, the loss is a square."""
_ACTOR_MARGIN, _VALUE_MARGIN = 0.25, 0.1
"""About how far the rule's choice is kept ahead: in logits, and in the critic's mean errors."""
_LOGITS, _NUMBERS = 3.0, 10.0
"""An actor's gradients are this much noisier than those of the values that it climbs."""


class Anchor(NamedTuple):
    """What holds an agent to the rule that its run started from.

    An agent's state has a place for one. `handover.py` fills it only while the agent learns, and an
    empty one has no arrays, so no checkpoint holds it.
    """

    clone: Policy | None = None
    weight: Array = None
    """That of the loss for leaving the clone's best action. It falls as the run goes on."""
    holds: Array = None
    """Whether the critic is still being prepared."""


NO_ANCHOR = Anchor()


def actor_penalty(anchor: Anchor, steps: Window | Batch, outputs: Array, noise: Array) -> Array:
    """What to add to an actor's `[M]` losses. `noise` is the usual error of an advantage."""
    choices, numbers = _from_clone(anchor, steps, outputs, _ACTOR_MARGIN)
    return anchor.weight * noise * (_LOGITS * choices + _NUMBERS * numbers)


def value_penalty(anchor: Anchor, steps: Window, values: Array, noise: Array) -> Array:
    """What to add to the `[M]` losses of a policy whose outputs are the values of its options."""
    choices, _ = _from_clone(anchor, steps, values, _VALUE_MARGIN * noise + 1e-6)
    return anchor.weight * noise * choices


def _from_clone(
    anchor: Anchor, steps: Window | Batch, outputs: Array, margin: Array
) -> tuple[Array, Array]:
    assert anchor.clone is not None
    if isinstance(steps, Window):
        steps = steps._replace(normaliser=anchor.clone.params["normaliser"])
    theirs, head = forward(anchor.clone, steps), network_of(anchor.clone).head
    return departures(head, outputs, theirs.mask, theirs.distribution.mode(), margin)


def departures(
    head: Head,
    outputs: Array,
    mask: Array | None,
    sample: Tree,
    margin: Array = 1.0,
    near: float = _NEAR,
) -> tuple[Array, Array]:
    """How far the best actions are from `sample`: `[M]` losses of the choices and of the numbers.

    That of a choice is a smooth hinge, which with a `margin` of 1 is the cross-entropy.
    """
    choices = numbers = jnp.zeros(len(outputs))
    wanted = leaves(sample, like=head.spaces.action)
    for part, target in zip(parts_of(head, outputs / margin, mask), wanted, strict=True):
        if isinstance(part, Gaussian):
            errors = number_errors(head, margin * part.mean, target)
            numbers += regression_loss(errors, near).sum(axis=1) / near
        else:
            choices -= margin * part.log_prob(target).reshape(len(outputs), -1).sum(axis=1)
    return choices, numbers


def parts_of(head: Head, outputs: Array, mask: Array | None) -> list[Distribution]:
    """Any head's outputs for each part of the action, read as logits or as a Gaussian's means."""
    spaces = head.spaces
    params = {"weights": {"log_std": np.zeros(spaces.action_size - spaces.options, np.float32)}}
    whole = StochasticHead(spaces).apply(params, outputs[:, : spaces.action_size], mask)
    return leaves(whole.parts, like=spaces.action) if isinstance(whole, Joint) else [whole]


def number_errors(head: Head, outputs: Array, sample: Array) -> Array:
    """How far the best numbers for these outputs are from a sample's, where bounds are ±1."""
    if isinstance(head, SquashedHead):
        return jnp.tanh(outputs) - jnp.tanh(sample)
    return (jnp.tanh(outputs) if isinstance(head, NoisyHead) else outputs) - sample
