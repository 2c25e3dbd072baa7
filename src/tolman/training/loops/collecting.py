"""Collecting one rollout from a pool, in this process or in the pool's workers.

Workers import this module, so it may not import JAX.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from tolman.core.records import Rollout
from tolman.envs.pools.pool import Observations, Pool
from tolman.envs.pools.serial import SerialPool
from tolman.envs.pools.workers import WorkerPool
from tolman.judging.stepping import (
    RowDraws,
    Stepper,
    acts_row_by_row,
    sent_rows,
    stepper,
    stepper_of_rows,
)
from tolman.runtime.errors import SpaceError
from tolman.runtime.model.encoders import reset_memory
from tolman.runtime.model.network import Proposal
from tolman.runtime.policy import Policy
from tolman.runtime.trees import Tree, joined, merge_steps, split_steps, stack, tree_map
from tolman.training.interrupts import interruptible


class Position(NamedTuple):
    """What the policy acts on next."""

    observations: Observations
    memory: Tree


class Order(NamedTuple):
    """`length` steps of each environment, from `start`."""

    start: Position
    length: int
    place: Callable[[int], str]
    """It says where an error has happened, from the steps that each environment has begun."""


_History = tuple[Position, Proposal]
"""Leaves of `[T, N, ...]`. They are new every time, because JAX reads its NumPy arguments after a
call has returned."""


def collect(
    pool: Pool, policy: Policy, order: Order, rng: np.random.Generator, act: Stepper | None = None
) -> tuple[Rollout, Position]:
    """A rollout, and what follows it. The policy explores, unless `act` chooses in its place.

    Workers act for themselves wherever that gives exactly the same result.
    """
    observations = order.start.observations
    workers = pool if isinstance(pool, WorkerPool) and pool.computes_alike else None
    with interruptible():
        if workers and act is None and acts_row_by_row(policy, observations):
            history, end = _in_workers(workers, policy, order, rng)
        else:
            acting = _Acting(pool, act or stepper(policy, observations, explores=True), order, rng)
            while acting.step():
                pass
            history, end, _ = acting.result()
    outcome, valid = pool.take_transitions()
    ((obs, mask), memories), proposals = history
    decisions = policy.network.score(policy.params, *merge_steps((proposals, mask)))
    return Rollout(obs, mask, memories, split_steps(decisions, valid.shape), outcome, valid), end


def step_of_run(name: str, earlier: int, size: int, begun: int) -> str:
    """An order's `place`, in a run that took `earlier` steps before it."""
    return f"of {name} at step {earlier + begun * size:,}"


class _Acting:
    def __init__(self, pool: Pool, act: Stepper, order: Order, rng: np.random.Generator) -> None:
        self._pool, self._act, self._order, self._rng = pool, act, order, rng
        self._observations, self._memory = order.start
        self._history: list[tuple[Observations, Tree, Proposal]] = []

    def step(self) -> bool:
        try:
            proposal, later = self._act(*self._observations, self._memory, self._rng)
            self._history.append((self._observations, self._memory, proposal))
            self._observations, ends = self._pool.step(proposal.action)
        except SpaceError as error:
            raise error.at(self._order.place(len(self._history))) from None
        self._memory = reset_memory(later, ends)
        return len(self._history) < self._order.length

    def result(self) -> tuple[_History, Position, np.random.BitGenerator]:
        observations, memories, proposals = stack(self._history)
        end = Position(self._observations, self._memory)
        return (Position(observations, memories), proposals), end, self._rng.bit_generator


def _in_workers(
    pool: WorkerPool, policy: Policy, order: Order, rng: np.random.Generator
) -> tuple[_History, Position]:
    def begin_for(indices: range) -> Callable[[SerialPool], _Acting]:
        rows = slice(indices.start, indices.stop)
        own = order._replace(start=tree_map(lambda x: x[rows], order.start))
        return partial(_begin, sent_rows(policy, rows), own, rng.bit_generator, pool.size)

    histories, ends, generators = zip(*pool.play(begin_for), strict=True)
    rng.bit_generator.state = generators[0].state
    return joined(histories, axis=1), joined(ends)


def _begin(
    policy: Callable[[], Policy],
    order: Order,
    bits: np.random.BitGenerator,
    total: int,
    pool: SerialPool,
) -> _Acting:
    """This runs in a worker, whose `pool` has some of the `total` environments."""
    rng = RowDraws(bits, pool.indices, total)
    act = stepper_of_rows(policy(), order.start.observations, rng)
    return _Acting(pool, act, order, rng)
