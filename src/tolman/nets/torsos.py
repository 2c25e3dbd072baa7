"""A user's own torso, behind the plain list of arrays that a policy stores."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import BeforeValidator

from tolman.core.protocols import Key
from tolman.core.references import resolve
from tolman.runtime.arrays import Array, namespace
from tolman.runtime.errors import TolmanError
from tolman.runtime.layers import Product
from tolman.runtime.model.encoders import Encoder
from tolman.runtime.policy import Policy, network_of
from tolman.runtime.trees import Tree, unflatten


@dataclass(frozen=True)
class Torso:
    """A replacement for the first layers of the network, shared by the actor and the critic.

    `inputs` nests as the observation does. Each leaf is a `float32` batch: normalised numbers in
    their own shape, one-hot rows for discrete values, and `[B, H, W, C]` images.
    """

    init: Callable[..., Any]
    """`init(key, inputs)` gives any pytree. Its floating-point arrays are trained."""
    apply: Callable[..., Any]
    """`apply(params, inputs)` gives `[B, F]` features. If it also takes `product`, and passes that
    to `tolman.runtime` layers, K-FAC sees inside it."""


def _from_table(given: object) -> object:
    """`config.toml` records a torso as the `module:name` of each of its functions."""
    return {name: resolve(x) for name, x in given.items()} if isinstance(given, dict) else given


TorsoSetting = Annotated[Torso, BeforeValidator(_from_table)] | str


def init_torso(
    torso: Torso | str, key: Key, encoder: Encoder, normaliser: Tree
) -> tuple[Encoder, list[np.ndarray]]:
    """`encoder` with the torso in place, and the torso's first weights."""
    given = resolve(torso)
    if not isinstance(given, Torso):
        raise TolmanError(f"torso is {given!r:.60}; give a tolman.Torso(init, apply).")
    encoded = encoder.inputs(normaliser, encoder.example_observation())
    inputs = unflatten(encoder.space, encoded)
    parts, structure = jax.tree.flatten(given.init(key, jax.tree.map(jnp.asarray, inputs)))
    takes_product = "product" in inspect.signature(given.apply).parameters

    def apply(weights: list[Array], inputs: Tree, product: Product) -> Array:
        trained = iter(weights)
        params = jax.tree.unflatten(
            structure, [next(trained) if _is_trained(x) else x for x in parts]
        )
        features = given.apply(params, inputs, **({"product": product} if takes_product else {}))
        batch, shape = jax.tree.leaves(inputs)[0].shape[0], list(getattr(features, "shape", ()))
        if len(shape) != 2 or shape[0] != batch:
            raise TolmanError(
                f"The torso's apply gave the shape {shape} for a batch of {batch}. "
                "It must give [batch, features]."
            )
        return namespace(*jax.tree.leaves((weights, inputs))).asarray(features)

    return replace(encoder, torso=apply), [np.array(x, np.float32) for x in parts if _is_trained(x)]


def with_torso(policy: Policy, torso: Torso | str) -> Policy:
    """A loaded policy, given back the code that its file cannot hold."""
    if policy.network.torso is None:
        raise TolmanError("This policy was not trained with a custom torso: leave torso= out.")
    network, normaliser = network_of(policy), policy.params["normaliser"]
    encoder, weights = init_torso(torso, jax.random.key(0), network.encoder, normaliser)
    given, stored = ([x.shape for x in w] for w in (weights, policy.params["weights"]["torso"]))
    if given != stored:
        raise TolmanError(
            f"This torso has weights of the shapes {given}, and the policy has {stored}. "
            "Give the torso that it was trained with."
        )
    return replace(policy, network=replace(network, encoder=encoder))


def _is_trained(part: object) -> bool:
    return isinstance(part, (jax.Array, np.ndarray)) and jnp.issubdtype(part.dtype, jnp.floating)
