"""Fitting a policy to actions that something else chose."""

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import log_ndtr

from tolman.nets.forward_pass import Forward
from tolman.runtime.arrays import Array, clip, namespace
from tolman.runtime.distributions import Distribution, Gaussian, Joint
from tolman.runtime.model.heads import Head, SquashedHead
from tolman.runtime.spaces import Box, Choice
from tolman.runtime.trees import Tree, leaves, tree_map

_AT_BOUND = 1 - 1e-5
_MOST_SQUASHED = 0.995
"""A tanh reaches its bound only at infinity, so an action there is taken to be this near to it."""


def samples_of(head: Head, actions: Tree) -> Tree:
    """The samples that `head` decodes into a batch of actions, given as `read` stores them."""

    def sample(leaf: Box | Choice, stored: Array) -> Array:
        if not isinstance(leaf, Box):
            return stored.reshape(len(stored), -1) if leaf.shape else stored
        centre = leaf.convert(leaf.scaling[0].reshape(leaf.shape)).ravel()
        radius = leaf.scaling[1].astype(np.float32)
        scaled = (stored.reshape(len(stored), -1) - centre) / np.where(radius > 0, radius, 1)
        if not isinstance(head, SquashedHead):
            return scaled
        reach = np.where(leaf.bounded.ravel(), 1, head.action_range).astype(np.float32)
        return namespace(scaled).arctanh(clip(scaled / reach, -_MOST_SQUASHED, _MOST_SQUASHED))

    return tree_map(sample, head.spaces.action, actions)


def cloning_loss(steps: Forward, sample: Tree) -> Array:
    """The `[M]` negative log-likelihoods of `sample` under the policy."""
    space, whole = steps.policy.network.spaces.action, steps.distribution
    parts = leaves(whole.parts, like=space) if isinstance(whole, Joint) else [whole]
    each = map(_log_likelihood, leaves(space), parts, leaves(sample, like=space))
    return -sum(x.reshape(len(x), -1).sum(axis=1) for x in each)


def _log_likelihood(leaf: Box | Choice, part: Distribution, sample: Array) -> Array:
    """A Gaussian's draw is clipped, so an action at a bound has the chance of all that is beyond.

    Taking its density would pull the clone of a valve that is mostly wide open towards half open.
    """
    if not (isinstance(leaf, Box) and type(part) is Gaussian):
        return part.log_prob(sample)
    density = Gaussian(part.mean[..., None], part.log_std[..., None]).log_prob(sample[..., None])
    beyond = log_ndtr(jnp.sign(sample) * (part.mean - sample) / part.std)
    return jnp.where(leaf.bounded.ravel() & (abs(sample) >= _AT_BOUND), beyond, density)
