"""Bridges between JAX's keys and NumPy's generators."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from tolman.core.protocols import Key
from tolman.runtime.arrays import Array

_ROUNDS = 6


class KeyStream:
    """A JAX key as the `rng` of a `tolman.runtime` distribution. Each draw is a fresh one.

    A draw is a keyed hash of each number's position. That is one small kernel, where XLA's CPU
    code for Threefry is two loops of them, and a large share of a short run's compile time.
    """

    def __init__(self, key: Key) -> None:
        self._words, self._drawn = jax.random.key_data(key), 0

    def random(self, *, size: tuple[int, ...]) -> Array:
        """Uniform random numbers between 0 and 1, never exactly 0 or 1."""
        return ((self._bits(size) >> 9).astype(jnp.float32) + 0.5) * 2.0**-23

    def integers(self, high: Array, *, size: tuple[int, ...]) -> Array:
        """Random integers from 0 up to but not including `high`, which is at least 1."""
        return jax.lax.rem(self._bits(size), jnp.broadcast_to(jnp.uint32(high), size)).astype(int)

    def standard_normal(self, *, size: tuple[int, ...]) -> Array:
        return math.sqrt(2) * jax.lax.erf_inv(2 * self.random(size=size) - 1)

    def gumbel(self, *, size: tuple[int, ...]) -> Array:
        return -jnp.log(-jnp.log(self.random(size=size)))

    def _bits(self, size: tuple[int, ...]) -> Array:
        first, self._drawn = self._drawn, self._drawn + math.prod(size)
        positions = jax.lax.iota(jnp.uint32, math.prod(size)).reshape(size) + np.uint32(first)
        return _mix(_mix(positions + self._words[0]) ^ self._words[-1])


def shuffled_minibatches(key: Key, epochs: int, minibatches: int, size: int) -> Array:
    """`[epochs, minibatches, size]`: the indices below `minibatches × size`, shuffled each epoch.

    The shuffle is a Feistel network over an index's minibatch and its place in it (Black and
    Rogaway 2002). Sorting random keys instead would take a fifth of a compiled PPO run.
    """
    round_keys, shape = KeyStream(key)._bits((_ROUNDS, epochs, 1, 1)), (epochs, minibatches, size)
    minibatch, place = (jax.lax.broadcasted_iota(jnp.uint32, shape, axis) for axis in (1, 2))

    def shifted(x: Array, by: Array, round_key: Array, length: int) -> Array:
        return jax.lax.rem(x + (_mix(by ^ round_key) >> 1), np.uint32(length))

    for first in range(0, _ROUNDS, 2):
        minibatch = shifted(minibatch, place, round_keys[first], minibatches)
        place = shifted(place, minibatch, round_keys[first + 1], size)
    return (minibatch * size + place).astype(int)


def _mix(x: Array) -> Array:
    """MurmurHash3's finaliser: each bit that goes in flips each that comes out half of the time."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def another_key(key: Key, number: Array = 1) -> Key:
    """For each `number`, a key whose `KeyStream` shares nothing with this one's."""
    return as_key(_mix(jax.random.key_data(key) + jnp.uint32(number)))


def generator(key: Key | np.random.Generator) -> np.random.Generator:
    """NumPy's generator for a concrete key. Drawing from it compiles nothing."""
    if isinstance(key, np.random.Generator):
        return key
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))


def key_bits(rng: np.random.Generator) -> np.ndarray:
    """The contents of a fresh key, for `as_key` to open inside a compiled function."""
    return rng.integers(2**32, size=2, dtype=np.uint32)


def as_key(bits: Array) -> Key:
    return jax.random.wrap_key_data(bits, impl="threefry2x32")
