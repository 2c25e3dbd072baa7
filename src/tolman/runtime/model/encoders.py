"""From stored observations to a network's inputs: one-hot, normalised, channels last."""

from collections.abc import Mapping

from tolman.runtime.arrays import Array, clip, namespace
from tolman.runtime.spaces import Box, Choice

LIMIT = 10.0
"""Normalised inputs are clipped to this many standard deviations."""


def channels_last(leaf: Box, images: Array) -> Array:
    """`[..., *shape]` images as `[..., H, W, C]`. The shorter outer axis holds the channels."""
    if len(leaf.shape) == 2:
        return images[..., None]
    return namespace(images).moveaxis(images, -3, -1) if leaf.shape[0] < leaf.shape[2] else images


def encode(leaf: Box | Choice, stored: Array, moments: Mapping[str, Array] | None) -> Array:
    """A batch of one leaf as `float32` inputs.

    A frame stack comes as `[B, frames, *shape]`. Images leave as `[B, H, W, frames × C]`, choices
    as one-hot rows on a new last axis, and other leaves in the shape that they came in.
    """
    if isinstance(leaf, Choice):
        xp = namespace(stored)
        return xp.astype(stored[..., None] == xp.arange(leaf.widest), xp.float32)
    if leaf.is_image:
        return _encode_images(leaf, stored, moments)
    if moments is None:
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
