"""The settings that shape a policy, and the first policy that they give."""

from dataclasses import replace
from typing import Annotated, Any, Literal

import jax
import numpy as np
from pydantic import BeforeValidator, Field

from tolman.core.protocols import Key
from tolman.core.settings import Settings
from tolman.nets.images import init_image_torso
from tolman.nets.initialisers import InitLayer, init_cell, init_dense, init_mlp
from tolman.nets.normalisers import init_normaliser
from tolman.nets.torsos import TorsoSetting, init_torso
from tolman.ops.draws import generator
from tolman.runtime.model.heads import Head, output_size
from tolman.runtime.model.network import Network
from tolman.runtime.policy import Policy
from tolman.runtime.spaces import Box, Spaces
from tolman.runtime.trees import Tree, leaves

jax.tree_util.register_dataclass(Policy, data_fields=["params"], meta_fields=["network"])


def as_list(value: Any) -> Any:
    """A lone number, and `64,64` or `(64, 64)` as typed on a command line."""
    if isinstance(value, str):
        return [width for width in value.strip("()").split(",") if width.strip()]
    return (value,) if isinstance(value, int) else value


Width = Annotated[int, Field(ge=1, le=16_384)]
Widths = Annotated[tuple[Width, ...], Field(max_length=64), BeforeValidator(as_list)]


class PolicySettings(Settings):
    hidden: Widths = (64, 64)
    """The widths of the layers after the trunk, in the actor and in the critic."""
    activation: Literal["tanh", "relu"] = "tanh"
    """The activation of those layers."""
    memory: Literal["lstm", "gru"] | None = None
    """A recurrent cell in the trunk, for tasks with hidden state."""
    memory_size: Width = 64
    """The width of the recurrent cell."""
    frame_stack: Annotated[int, Field(ge=1, le=256)] = 1
    """How many of the latest observations the policy sees at once."""
    normalise_observations: bool = True
    """Standardise each number, and each image channel, by its running mean and deviation."""
    torso: TorsoSetting | None = None
    """Your own first layers, or their `module:name`."""


def init_policy(
    settings: PolicySettings, key: Key, spaces: Spaces, log_std: float = 0.0,
    head: Head = "stochastic", layer_norm: bool = False, init_hidden: InitLayer = init_dense,
) -> Policy:  # fmt: skip
    """A policy whose outputs start close to zero. `log_std` is for a `stochastic` head."""
    rng = generator(key)
    network = Network(
        spaces, settings.activation, settings.memory, settings.memory_size, settings.frame_stack,
        head=head, layer_norm=layer_norm,
    )  # fmt: skip
    normaliser = init_normaliser(spaces.observation, settings.normalise_observations)
    weights: dict[str, Tree] = {}
    params = {"normaliser": normaliser, "weights": weights}
    if settings.torso is None:
        network, weights["images"] = _init_images(rng, network, normaliser)
    else:
        network, weights["torso"] = init_torso(settings.torso, key, network, normaliser)
    size = jax.eval_shape(network.embed, params, network.blank_observation()).shape[1]
    if settings.memory is not None:
        weights["cell"] = init_cell(rng, settings.memory, size, settings.memory_size)
        size += settings.memory_size
    weights["layers"] = init_mlp(
        rng, [size, *settings.hidden, output_size(spaces, head)], 0.01, init_hidden
    )
    continuous = sum(leaf.size for leaf in leaves(spaces.action) if isinstance(leaf, Box))
    if continuous and head == "stochastic":
        weights["log_std"] = np.full(continuous, log_std, np.float32)
    return Policy(network, params)


def feature_size(policy: Policy) -> int:
    return len(policy.params["weights"]["layers"][0]["weight"])


def _init_images(
    rng: np.random.Generator, network: Network, normaliser: Tree
) -> tuple[Network, Tree]:
    inputs = network.inputs({"normaliser": normaliser}, network.blank_observation())
    pairs = zip(leaves(network.spaces.observation), inputs, strict=True)
    torsos = [init_image_torso(rng, *x.shape[1:]) for leaf, x in pairs if leaf.is_image]
    return replace(network, convolutions=[plan for plan, _ in torsos]), [w for _, w in torsos]
