"""A policy's outputs, read as the values of discrete actions.

An action with several entries is worth the sum of its options' values (Tavakoli et al. 2018), so
the best is found entry by entry, however many combinations there are.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tolman.core.records import Window
from tolman.nets.products import device_product
from tolman.nets.sequences import window_features
from tolman.runtime.arrays import Array
from tolman.runtime.model.heads import greedy
from tolman.runtime.model.network import Network
from tolman.runtime.policy import Policy
from tolman.runtime.spaces import Spaces
from tolman.runtime.trees import Tree, leaves


def init_state_value(policy: Policy) -> Tree:
    """One more output of the last layer. The policy does without it, as it changes no choice."""
    return jax.tree.map(lambda x: np.zeros_like(x[..., :1]), policy.params["weights"]["layers"][-1])


class ActionValues(NamedTuple):
    spaces: Spaces
    outputs: Array
    """`[M, options]`, and if dueling a last column with the state's value."""

    @classmethod
    def of(
        cls, network: Network, weights: Tree, state_value: Tree, window: Window
    ) -> tuple["ActionValues", "ActionValues"]:
        """The values in a window's steps, and in their successors."""
        *hidden, last = weights["layers"]
        if state_value is not None:
            last = jax.tree.map(lambda *pair: jnp.concatenate(pair, axis=-1), last, state_value)
        now, later = (
            cls(network.spaces, network.outputs({"layers": [*hidden, last]}, x, device_product))
            for x in window_features(network, weights, window)
        )
        return now, later

    def greedy(self, mask: Array | None) -> Tree:
        return greedy(self.spaces, self.outputs[:, : self.spaces.options], mask)

    def at(self, sample: Tree) -> Array:
        """The `[M]` values of these actions."""
        choices, rows = self.spaces.choices, len(self.outputs)
        is_dueling, shares = self.outputs.shape[1] > self.spaces.options, []
        for leaf, index in zip(choices, leaves(sample, like=self.spaces.action), strict=True):
            entries, options = np.nonzero(leaf.offered)
            chosen = index.reshape(rows, -1)[:, entries] == options
            shares.append(chosen - is_dueling / leaf.counts.ravel()[entries].astype(np.float32))
        shares.append(jnp.ones((rows, int(is_dueling))))
        return jnp.sum(self.outputs * jnp.concatenate(shares, axis=1), axis=1)
