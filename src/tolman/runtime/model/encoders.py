"""The first part of a network: from stored observations to one row of features.

    observation → frame stack → inputs → convolutions or a custom torso → recurrent cell → features

The policy's body and every critic read these features. For plain vectors the encoder has no
weights, and the features are just the normalised observation.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from tolman.runtime.arrays import Array, clip, namespace
from tolman.runtime.cells import gru_cell, lstm_cell
from tolman.runtime.layers import Product, affine, convolve, relu
from tolman.runtime.model.joining import JoinedChoice, Joiner
from tolman.runtime.spaces import Box, Choice
from tolman.runtime.trees import Tree, leaves, tree_map, unflatten, where

LIMIT = 10.0
"""Normalised inputs are clipped to this many standard deviations."""

TorsoFunction = Callable[[Tree, Tree, Product], Array]
"""A user's replacement for the first layers, from (weights, inputs, product) to `[B, F]`."""


@dataclass(frozen=True, eq=False)
class Encoder:
    kind: ClassVar[str] = "standard"
    weight_names: ClassVar[tuple[str, ...]] = ("images", "torso", "cell")
    """Its keys among a network's weights."""

    space: Tree
    """The observation space."""
    size: int
    """The number of features."""
    frame_stack: int = 1
    convolutions: Sequence[Sequence[Sequence[int]]] = ()
    """For each image in the observation, the (kernel, stride) of each layer."""
    torso: TorsoFunction | None = None
    memory: str | None = None
    memory_size: int = 64
    joined: bool = False
    """Whether the parts of the observation are joined first. The normaliser is then theirs."""

    @property
    def input_space(self) -> Tree:
        """The space of what `join` gives."""
        return self._joiner.space if self.joined else self.space

    def join(self, obs: Tree) -> Tree:
        """Stored observations in the form in which they are normalised, stacked and replayed."""
        return self._joiner.join(obs) if self.joined else obs

    def statistics(self, normaliser: Tree) -> list[Tree]:
        """The normaliser's entry for each leaf of `space`."""
        return self._joiner.split(normaliser) if self.joined else normaliser

    def apply(
        self, params: Tree, obs: Tree, memory: Tree, product: Product = affine
    ) -> tuple[Array, Tree]:
        """The `[B, size]` features of one step, and the memory after it."""
        obs, memory = self.stack_frames(obs, memory)
        return self.apply_cell(params, self.embed(params, obs, product), memory, product)

    def has_weights(self, weights: Tree) -> bool:
        return any(weights.get(part) for part in self.weight_names)

    def initial_memory(self, batch: int) -> Tree:
        """Zeros: `frames` and `started` for a frame stack, `hidden` and `cell` for a cell."""
        memory: dict[str, Tree] = {}
        if self.frame_stack > 1:
            memory["started"] = np.zeros(batch, bool)
            memory["frames"] = zero_observations(self.input_space, batch, self.frame_stack - 1)
        for name in {None: (), "gru": ("hidden",), "lstm": ("hidden", "cell")}[self.memory]:
            memory[name] = np.zeros((batch, self.memory_size), np.float32)
        return memory

    def example_observation(self) -> Tree:
        """A batch of one, of zeros, with its frames stacked: what `embed` takes."""
        return self.stack_frames(zero_observations(self.space, 1), self.initial_memory(1))[0]

    def stack_frames(self, obs: Tree, memory: Tree) -> tuple[Tree, Tree]:
        """Leaves as `[B, frames, ...]`, oldest first. An episode's first frame fills the stack."""
        obs = self.join(obs)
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

    def inputs(self, normaliser: Tree, obs: Tree) -> list[Array]:
        """Each leaf of the observation, normalised or one-hot."""
        parts = leaves(self.join(obs), like=self.input_space)
        return list(map(encode, self._leaves, parts, normaliser))

    def embed(self, params: Tree, obs: Tree, product: Product = affine) -> Array:
        """Everything before the cell: `[B, F]` from observations whose frames are stacked."""
        inputs, weights = self.inputs(params["normaliser"], obs), params["weights"]
        if self.torso is not None:
            return self.torso(weights["torso"], unflatten(self.space, inputs), product)
        if len(inputs) == 1 and not self.convolutions:
            return flatten(inputs[0])
        images = iter(zip(weights.get("images", ()), self.convolutions, strict=True))
        parts = [
            _convolutional_network(x, *next(images), product) if leaf.is_image else flatten(x)
            for leaf, x in zip(self._leaves, inputs, strict=True)
        ]
        return namespace(*parts).concat(parts, axis=-1)

    def apply_cell(
        self, params: Tree, embedded: Array, memory: Tree, product: Product = affine
    ) -> tuple[Array, Tree]:
        """The cell's output is joined to its input, so that the present step needs no memory."""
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

    @cached_property
    def _leaves(self) -> list[Box | Choice]:
        return leaves(self.input_space)

    @cached_property
    def _joiner(self) -> Joiner:
        return Joiner(self.space)


def zero_observations(space: Tree, *batch: int) -> Tree:
    """Zeros in the form in which observations are stored, with the leading axes `batch`."""
    return tree_map(lambda x: np.zeros((*batch, *x.shape), x.stored_dtype), space)


def reset_memory(memory: Tree, ends: Array | None) -> Tree:
    """`memory`, as it is at an episode's start wherever `ends` is true."""
    if ends is None or not memory:
        return memory
    return where(ends, tree_map(lambda x: namespace(x).zeros_like(x), memory), memory)


def flatten(x: Array) -> Array:
    return x if x.ndim == 2 else namespace(x).reshape(x, (-1, math.prod(x.shape[1:])))


def _convolutional_network(
    images: Array, layers: Tree, kernels: Sequence[Sequence[int]], product: Product
) -> Array:
    """Convolutions and one dense layer."""
    for layer, (kernel, stride) in zip(layers[:-1], kernels, strict=True):
        weight, bias = layer["weight"], layer["bias"]
        images = relu(convolve(images, weight, bias, kernel=kernel, stride=stride, product=product))
    return relu(product(flatten(images), layers[-1]["weight"], layers[-1]["bias"]))


def channels_last(leaf: Box, images: Array) -> Array:
    """`[..., *shape]` images as `[..., H, W, C]`. The shorter outer axis holds the channels."""
    if len(leaf.shape) == 2:
        return images[..., None]
    xp = namespace(images)
    images = xp.moveaxis(images, -3, -1) if leaf.shape[-3] < leaf.shape[-1] else images
    for _ in leaf.shape[:-3]:  # Each frame of a stack brings its own channels.
        images = xp.moveaxis(images, -4, -2)
        _, *inner, frames, channels = images.shape
        images = xp.reshape(images, (-1, *inner, frames * channels))
    return images


def encode(leaf: Box | Choice, stored: Array, moments: Mapping[str, Array] | None) -> Array:
    """A batch of one leaf as `float32` inputs.

    A frame stack comes as `[B, frames, *shape]`. Images leave as `[B, H, W, frames × C]`, choices
    as one-hot rows on a new last axis, and other leaves in the shape that they came in.
    """
    if isinstance(leaf, JoinedChoice):
        return leaf.one_hot(stored)
    if isinstance(leaf, Choice):
        xp = namespace(stored)
        return xp.astype(stored[..., None] == xp.arange(leaf.widest), xp.float32)
    if leaf.is_image:
        return _encode_images(leaf, stored, moments)
    if moments is None or "scale" not in moments:
        return stored
    return clip((stored - moments["mean"]) * moments["scale"], -LIMIT, LIMIT)


def _encode_images(leaf: Box, stored: Array, moments: Mapping[str, Array] | None) -> Array:
    xp = namespace(stored)
    images = xp.astype(channels_last(leaf, stored), xp.float32)
    if moments is None:
        images = images * (1 / float(leaf.high.max()))
    else:
        images = clip((images - moments["mean"]) * moments["scale"], -LIMIT, LIMIT)
    if images.ndim == 4:
        return images
    _, frames, height, width, channels = images.shape
    return xp.reshape(xp.moveaxis(images, 1, 3), (-1, height, width, frames * channels))
