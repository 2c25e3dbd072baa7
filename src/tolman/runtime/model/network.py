"""The one definition of a policy's step, for training under JAX and acting under NumPy.

    observation → frame stack → inputs → torso → recurrent cell → layers → distribution → action

Everything up to the cell is the trunk, and a critic reads its `features`. `params` holds
`"normaliser"`, running moments for each observation leaf; `"weights"`, which are learned; and for
some heads `"exploration"`, one number or one for each environment.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from tolman.runtime.arrays import Array, namespace
from tolman.runtime.cells import gru_cell, lstm_cell
from tolman.runtime.distributions import Distribution, Randomness
from tolman.runtime.layers import Product, affine, convolve, mlp, relu, tanh
from tolman.runtime.model.encoders import encode
from tolman.runtime.model.heads import Head, action_distribution
from tolman.runtime.spaces import Spaces
from tolman.runtime.trees import Tree, leaves, tree_map, unflatten, where


class Decision(NamedTuple):
    """An action, and how it was chosen."""

    action: Tree
    """A member of the action space."""
    sample: Tree
    """The draw behind it, before squashing, clipping, rescaling or any offset."""
    log_prob: Array
    """Exact for discrete actions; for continuous ones, a density before clipping and rescaling."""
    extras: dict[str, Any]


class Proposal(NamedTuple):
    """A decision short of its log-probability, which costs far less for a whole rollout at once."""

    action: Tree
    sample: Tree
    outputs: Array
    extras: dict[str, Any]


class Stepping(Protocol):
    """What a `Policy` needs of its network. Every array here has one leading batch axis."""

    def initial_memory(self, batch: int) -> Tree: ...

    def propose(
        self, params: Tree, obs: Tree, mask: Array | None, memory: Tree, rng: Randomness | None,
        product: Product = affine,
    ) -> tuple[Proposal, Tree]: ...  # fmt: skip

    def score(self, params: Tree, proposal: Proposal, mask: Array | None) -> Decision: ...

    def step(
        self, params: Tree, obs: Tree, mask: Array | None, memory: Tree, rng: Randomness | None,
        product: Product = affine,
    ) -> tuple[Decision, Tree]:  # fmt: skip
        """Choose actions for stored observations: the best ones, unless given an `rng`."""
        proposal, memory = self.propose(params, obs, mask, memory, rng, product)
        return self.score(params, proposal, mask), memory


@dataclass(frozen=True, eq=False)
class Network(Stepping):
    """The shape of a policy, without its numbers."""

    spaces: Spaces
    activation: str = "tanh"
    memory: str | None = None
    memory_size: int = 64
    frame_stack: int = 1
    convolutions: Sequence[Sequence[Sequence[int]]] = ()
    """For each image in the observation, the (kernel, stride) of each layer."""
    torso: Callable[[Tree, Tree, Product], Array] | None = None
    """A user's replacement for the built-in torso, from (weights, inputs, product) to `[B, F]`."""
    head: Head = "stochastic"
    layer_norm: bool = False

    def propose(
        self, params: Tree, obs: Tree, mask: Array | None, memory: Tree, rng: Randomness | None,
        product: Product = affine,
    ) -> tuple[Proposal, Tree]:  # fmt: skip
        features, memory = self.features(params, obs, memory, product)
        outputs = self.outputs(params["weights"], features, product)
        distribution = action_distribution(self.spaces, self.head, outputs, params, mask)
        sample, extras = (distribution.mode(), {}) if rng is None else distribution.draw(rng)
        return Proposal(self.decode(sample), sample, outputs, extras), memory

    def score(self, params: Tree, proposal: Proposal, mask: Array | None) -> Decision:
        distribution = action_distribution(self.spaces, self.head, proposal.outputs, params, mask)
        log_prob = distribution.log_prob(proposal.sample)
        return Decision(proposal.action, proposal.sample, log_prob, proposal.extras)

    def initial_memory(self, batch: int) -> Tree:
        """Zeros: `frames` and `started` for a frame stack, `hidden` and `cell` for a cell."""
        memory: dict[str, Tree] = {}
        if self.frame_stack > 1:
            memory["started"] = np.zeros(batch, bool)
            memory["frames"] = tree_map(
                lambda x: np.zeros((batch, self.frame_stack - 1, *x.shape), x.stored_dtype),
                self.spaces.observation,
            )
        for name in {None: (), "gru": ("hidden",), "lstm": ("hidden", "cell")}[self.memory]:
            memory[name] = np.zeros((batch, self.memory_size), np.float32)
        return memory

    def blank_observation(self) -> Tree:
        """A batch of one, of zeros, with its frames stacked: what `embed` takes."""
        obs = tree_map(lambda x: np.zeros((1, *x.shape), x.stored_dtype), self.spaces.observation)
        return self.stack_frames(obs, self.initial_memory(1))[0]

    def features(
        self, params: Tree, obs: Tree, memory: Tree, product: Product = affine
    ) -> tuple[Array, Tree]:
        """The whole trunk, for one step."""
        obs, memory = self.stack_frames(obs, memory)
        return self.recur(params, self.embed(params, obs, product), memory, product)

    def stack_frames(self, obs: Tree, memory: Tree) -> tuple[Tree, Tree]:
        """Leaves as `[B, frames, ...]`, oldest first. An episode's first frame fills the stack."""
        if self.frame_stack == 1:
            return obs, memory

        def extend(frame: Array, earlier: Array) -> Array:
            frame = frame[:, None, ...]
            earlier = where(memory["started"], earlier, frame)
            return namespace(earlier).concat([earlier, frame], axis=1)

        stacked = tree_map(extend, obs, memory["frames"])
        started = namespace(memory["started"]).ones_like(memory["started"])
        frames = tree_map(lambda x: x[:, 1:, ...], stacked)
        return stacked, {**memory, "frames": frames, "started": started}

    def inputs(self, params: Tree, obs: Tree) -> list[Array]:
        stored = leaves(obs, like=self.spaces.observation)
        return list(map(encode, self._leaves, stored, params["normaliser"]))

    def embed(self, params: Tree, obs: Tree, product: Product = affine) -> Array:
        """The torso: `[B, F]` from observations whose frames are already stacked."""
        inputs, weights = self.inputs(params, obs), params["weights"]
        if self.torso is not None:
            return self.torso(weights["torso"], unflatten(self.spaces.observation, inputs), product)
        if len(inputs) == 1 and not self.convolutions:
            return _flatten(inputs[0])
        images = iter(zip(weights.get("images", ()), self.convolutions, strict=True))
        parts = [
            _see(x, *next(images), product) if leaf.is_image else _flatten(x)
            for leaf, x in zip(self._leaves, inputs, strict=True)
        ]
        return namespace(*parts).concat(parts, axis=-1)

    def recur(
        self, params: Tree, embedded: Array, memory: Tree, product: Product = affine
    ) -> tuple[Array, Tree]:
        """The cell. Its output goes on beside its input, so that the present needs no memory."""
        if self.memory is None:
            return embedded, memory
        layer = params["weights"]["cell"]
        weight, bias = layer["weight"], layer["bias"]
        if self.memory == "lstm":
            state = memory["cell"], memory["hidden"]
            hidden, (cell, _) = lstm_cell(embedded, state, weight, bias, product=product)
            memory = {**memory, "cell": cell, "hidden": hidden}
        else:
            recurrent = layer["recurrent_weight"]
            hidden = gru_cell(embedded, memory["hidden"], weight, recurrent, bias, product=product)
            memory = {**memory, "hidden": hidden}
        return namespace(hidden).concat([embedded, hidden], axis=-1), memory

    def outputs(self, weights: Tree, features: Array, product: Product = affine) -> Array:
        return mlp(features, weights["layers"], self.activation, product, self.layer_norm)

    def distribution(
        self, params: Tree, features: Array, mask: Array | None, product: Product = affine
    ) -> Distribution:
        outputs = self.outputs(params["weights"], features, product)
        return action_distribution(self.spaces, self.head, outputs, params, mask)

    def decode(self, sample: Tree) -> Tree:
        sample = tree_map(tanh, sample) if self.head == "squashed" else sample
        return tree_map(_decode, self.spaces.action, sample)

    @cached_property
    def _leaves(self) -> list[Any]:
        return leaves(self.spaces.observation)


def forget(memory: Tree, ends: Array | None) -> Tree:
    """`memory`, as it is at an episode's start wherever `ends` is true."""
    if ends is None or not memory:
        return memory
    return where(ends, tree_map(lambda x: namespace(x).zeros_like(x), memory), memory)


def _decode(leaf: Any, sample: Array) -> Array:
    return leaf.decode(sample)


def _flatten(x: Array) -> Array:
    return x if x.ndim == 2 else namespace(x).reshape(x, (-1, math.prod(x.shape[1:])))


def _see(images: Array, layers: Tree, plan: Sequence[Sequence[int]], product: Product) -> Array:
    """Convolutions and one dense layer."""
    for layer, (kernel, stride) in zip(layers[:-1], plan, strict=True):
        weight, bias = layer["weight"], layer["bias"]
        images = relu(convolve(images, weight, bias, kernel=kernel, stride=stride, product=product))
    return relu(product(_flatten(images), layers[-1]["weight"], layers[-1]["bias"]))
