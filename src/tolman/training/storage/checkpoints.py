"""Pytrees as the named arrays that a checkpoint holds, and back onto the device."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tolman.runtime.arrays import Array
from tolman.runtime.errors import TolmanError
from tolman.runtime.trees import Tree
from tolman.training.storage.migrations import add_arrays, rename_arrays


def by_name(tree: Tree) -> dict[str, Any]:
    """Each leaf under its path. Stored runs hold these names, so renaming one needs a migration."""
    return {jax.tree_util.keystr(path): x for path, x in jax.tree.leaves_with_path(tree)}


def to_arrays(tree: Tree) -> dict[str, np.ndarray]:
    """They may be views, and must not outlive the next step."""
    return {name: np.asarray(_bits(leaf)) for name, leaf in by_name(tree).items()}


def from_arrays(like: Tree, arrays: dict[str, Array]) -> Tree:
    """The inverse of `to_arrays`, given any pytree of the same shape.

    It uses both up as it goes, so that a replay is never in memory three times.
    """
    initial = by_name(like)
    rename_arrays(arrays, initial)
    add_arrays(arrays, initial)
    for name in {**initial, **arrays}:
        needed, held = (_described(x.get(name)) for x in (initial, arrays))
        if needed != held:
            raise TolmanError(
                f"The checkpoint does not fit this agent and environment: its {name:.100} is "
                f"{held}, and here it is {needed}. Resume with the settings and the spaces that "
                "the run began with, or begin a new run with start_from."
            )

    def restore(name: str, old: Array) -> Array:
        if _is_key(old):
            return jax.random.wrap_key_data(arrays.pop(name), impl=jax.random.key_impl(old))
        old.delete()
        return on_device(arrays.pop(name)).block_until_ready()  # So that its source is let go.

    return jax.tree.unflatten(jax.tree.structure(like), map(restore, initial, initial.values()))


def on_device(tree: Tree) -> Tree:
    """Buffers of JAX's own, safe to donate, with no weak type to cause a recompilation."""

    seen: set[int] = set()

    def put(leaf: Any) -> Array:
        if isinstance(leaf, jax.Array) and not getattr(leaf, "weak_type", False):
            is_repeated = id(leaf) in seen  # As a target network is, at first.
            seen.add(id(leaf))
            return leaf.copy() if is_repeated else leaf
        return jax.device_put(np.asarray(leaf), may_alias=False)

    return jax.tree.map(put, tree)


def stacked(trees: Sequence[Tree]) -> Tree:
    """The first of `trees`, with all their leaves on a new leading axis. It uses them up."""

    def join(*parts: Array) -> Array:
        joined = jnp.stack(parts) if _is_key(parts[0]) else on_device(np.stack(parts))
        for part in (part for part in parts if not part.is_deleted()):
            part.delete()
        return joined

    joined = map(join, *map(jax.tree.leaves, trees))
    return jax.tree.unflatten(jax.tree.structure(trees[0]), joined)


def one_of(stack: Tree, place: int) -> Tree:
    """The inverse of `stacked`, as views that must not outlive the next step."""
    return jax.tree.map(lambda x: x[place] if _is_key(x) else np.asarray(x)[place, ...], stack)


def _described(leaf: Array | None) -> str:
    return "absent" if leaf is None else f"{_bits(leaf).dtype}{list(_bits(leaf).shape)}"


def _is_key(leaf: Array) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _bits(leaf: Array) -> Array:
    return jax.random.key_data(leaf) if _is_key(leaf) else leaf
