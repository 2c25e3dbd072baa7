"""A few random steps that show which of an environment's readings need an offset."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from typing import cast

import numpy as np

from tolman.envs import normalising, registry
from tolman.envs.factories import Wrapper
from tolman.envs.independence import global_randomness_kept
from tolman.envs.playing import Play
from tolman.envs.pools.pool import Pool
from tolman.envs.pools.serial import SerialPool
from tolman.envs.source import EnvSource
from tolman.remote.host import WORKER_TIMEOUT
from tolman.runtime.errors import TolmanError
from tolman.runtime.player import RandomPlayer
from tolman.runtime.spaces import Box, Leaf, PaddedSet, Set, read
from tolman.runtime.spaces.nests import unrounded
from tolman.runtime.spaces.offsets import fits_float32, is_erased, may_need_offsets, with_offsets
from tolman.runtime.trees import Tree, leaves, stack, tree_map

_EPISODES, _STEPS = 4, 8


def probe_offsets(
    source: EnvSource, workers: int = 0, timeout: float = WORKER_TIMEOUT
) -> EnvSource:
    """The source of a task with one player, with the offsets that its observations need."""
    space, spec = source.spaces.observation, source.recipe.spec
    is_standard = spec and registry.is_known_independent(spec) and not source.recipe.wrappers
    if is_standard or not may_need_offsets(space):
        return source
    if source.normalises_observations:
        return _checked_behind_normaliser(source, workers, timeout)
    if source.kind == "jax":
        return source.with_offsets_of(with_offsets(space, _first_observations(source)))
    source, seen = _watched(source, {None: space}, workers, timeout)
    return source.with_offsets_of(_fitted(space, seen[None]))


def probe_game_offsets(
    source: EnvSource,
    spaces: Mapping[str, Tree],
    groups: Sequence[Sequence[str]],
    workers: int = 0,
    timeout: float = WORKER_TIMEOUT,
) -> tuple[EnvSource, dict[str, Tree]]:
    """The observation space of each player in `groups`. The players of a group share offsets."""
    if not may_need_offsets(spaces := {x: spaces[x] for group in groups for x in group}):
        return source, spaces
    source, seen = _watched(source, dict(spaces.items()), workers, timeout)
    for group in groups:
        shared = _fitted(spaces[group[0]], [x for player in group for x in seen[player]])
        spaces |= dict.fromkeys(group, shared)
    return source, spaces


def _checked_behind_normaliser(source: EnvSource, workers: int, timeout: float) -> EnvSource:
    """`NormalizeObservation` rounds a reading before any offset could be taken from it."""
    if source.kind != "single" or source.is_only_instance:
        return source
    if normalising.applied_normaliser(source.stock.layers) is None:
        return source
    space = source.spaces.observation
    source, seen = _watched(source, {None: space}, workers, timeout, normalising.bypassed)
    if seen[None] and isinstance(space, Box) and is_erased(np.concatenate(seen[None])).any():
        raise TolmanError(
            f"{source.name} has a reading that changes too little for NormalizeObservation, which "
            "rounds it to float32. Remove that wrapper: Tolman normalises observations itself."
        )
    return source


def _watched(
    source: EnvSource,
    spaces: Mapping[str | None, Tree],
    workers: int,
    timeout: float,
    wrapper: Wrapper | None = None,
) -> tuple[EnvSource, dict[str | None, list[Tree]]]:
    """The source with its steps counted, and what each player saw. A lone player is `None`."""
    seen: dict[str | None, list[Tree]] = {player: [] for player in spaces}
    steps, workers = 0, min(workers, source.supports_workers)
    # The run itself will meet any error again, and can say where it happened.
    with (
        global_randomness_kept(),
        suppress(Exception),
        _one_copy(source, workers, timeout, wrapper) as pool,
    ):
        for taken, given in _random_play(pool, source.name):
            steps += taken
            by_player = given if source.players else {None: given}
            for player in spaces.keys() & by_player.keys():
                seen[player].append(_readings(spaces[player], by_player[player]))
            if not source.players and _is_all_float32(spaces[None], seen[None][-1]):
                break
    return replace(source, probe_steps=steps), seen


@contextmanager
def _one_copy(
    source: EnvSource, workers: int, timeout: float, wrapper: Wrapper | None
) -> Iterator[Pool]:
    """A copy may be dear, so a plain one that has not failed is left for the trial of copies."""
    with ExitStack() as stack:
        stack.enter_context(closing(source))
        if workers or wrapper or not source.supports_workers:
            pool = source.open_pool(1, workers=workers, timeout=timeout, wrapper=wrapper)
            yield cast(Pool, stack.enter_context(closing(pool)))
        else:
            yield SerialPool(source.stock.lend, source.spaces, range(1), 1, (), borrowed=True)
            stack.pop_all()


def _random_play(pool: Pool, name: str) -> Iterator[tuple[int, Tree]]:
    """Each observation as it was given, with the number of steps that it took: 0 or 1."""
    for episode in range(_EPISODES):
        play = Play(pool, RandomPlayer(), episode * pool.size, f"of {name}", pool.size)
        yield from ((0, pool.given(row)) for row in range(pool.size))
        while play.time < _STEPS and play.playing.all():
            play.run(1)
            yield from ((1, pool.given(row)) for row in range(pool.size))


def _first_observations(source: EnvSource) -> Tree:
    """A JAX environment's arrays have the dtypes that it declares."""
    import jax

    space = source.spaces.observation
    if all(isinstance(x, Set) or fits_float32(x.dtype) for x in leaves(space)):
        return None
    keys = jax.random.split(jax.random.key(0), _EPISODES * _STEPS)
    given = jax.vmap(source.stock.first.reset)(keys)[1]
    return tree_map(lambda leaf, x: None if isinstance(leaf, Set) else np.asarray(x), space, given)


def _readings(space: Tree, given: Tree) -> Tree:
    """One observation's own numbers, with a leading axis of length 1, or of a set's rows."""
    stored = read(space, given)
    exact = unrounded(space, tree_map(lambda leaf, x: leaf.restore(x), space, stored), given)

    def rows(leaf: Leaf, value: Tree, table: np.ndarray) -> Tree:
        if not isinstance(leaf, Set):
            return np.asarray(value)[None]
        if not (is_present := table[:, 0] > 0).any():
            return None
        if isinstance(leaf, PaddedSet):
            return value[is_present]
        return value if leaf.is_stacked else stack(value)

    return tree_map(rows, space, exact, stored)


def _is_all_float32(space: Tree, readings: Tree) -> bool:
    """Whether no later observation is likely to hold more than `float32` can."""
    has_empty_set = any(part is None for part in leaves(readings, like=space))
    return not has_empty_set and all(x.dtype == np.float32 for x in leaves(readings))


def _fitted(space: Tree, readings: Sequence[Tree]) -> Tree:
    def joined(_: Leaf, *each: Tree) -> Tree:
        parts = [part for part in each if part is not None]
        return tree_map(lambda *x: np.concatenate(x), *parts) if parts else None

    return with_offsets(space, tree_map(joined, space, *readings)) if readings else space
