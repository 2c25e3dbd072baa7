"""An agent's state and its compiled learning, for a loop that collects on the host."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from tolman.agents.transforms import CompleteAgent, Stage
from tolman.core.protocols import Key, Metrics
from tolman.core.records import Clock, Rollout
from tolman.ops.draws import as_key, key_bits
from tolman.ops.jit import jit
from tolman.runtime.arrays import Array
from tolman.runtime.trees import Tree
from tolman.training.loops.loop import MetricArray
from tolman.training.storage.checkpoints import on_device

_LEAST_STEPS_FOR_A_THREAD = 1024
"""A smaller rollout is learned from too quickly to pay for one. The result is the same."""


class Stages:
    """`state` is always the latest, though XLA may still be computing some of its arrays."""

    def __init__(self, agent: CompleteAgent, state: Tree) -> None:
        self.state = on_device(state)
        overlap, side = agent.overlap, agent.side_stage
        *earlier, last = (*agent.stages[:-1], overlap.late) if overlap else agent.stages
        self._earlier = [_compile(stage) for stage in earlier]
        self._last = _compile(last, donate=() if side else (0,))
        self._side = side and _compile(_changes_of(side), donate=())
        self._early = overlap and _compile(overlap.early, donate=())
        is_large = agent.num_envs * agent.rollout_steps >= _LEAST_STEPS_FOR_A_THREAD
        self._thread = ThreadPoolExecutor(1) if is_large else None
        self._has_compiled = False

    def begin(self, clock: Clock, rng: np.random.Generator) -> None:
        """Start what needs no new rollout. This returns at once, and XLA uses another core.

        If collection then fails, the early stage's result is dropped and the state is as it was.
        """
        self._inputs = None, key_bits(rng) if self._early else None, clock
        is_due = clock.iteration > 0  # Before the first rollout there is nothing to learn from.
        self._learned = self._early(self.state, *self._inputs) if self._early and is_due else None

    def learn(self, rollout: Rollout, clock: Clock, rng: np.random.Generator) -> list[MetricArray]:
        data, bits, learned = rollout, key_bits(rng), self._learned
        reports, self._learned = [self._take(*learned)] if learned else [], None
        for stage in self._earlier:
            self.state, data, report = stage(self.state, data, bits, clock)
            reports.append(report)
        reports.append(self._last_stage(self.state, data, bits, clock))
        if self._early and not learned:
            reports.append(self._take(*self._early(self.state, *self._inputs)))
        return reports

    def _last_stage(self, *inputs: Tree) -> MetricArray:
        """XLA runs the calls of one thread in turn, so another thread starts the side stage.

        The next rollout waits only for the last stage. So that starts first, as soon as its inputs
        are ready, in case there is a core for only one of the two.
        """
        thread = self._thread if self._side and self._has_compiled else None
        if thread:
            jax.block_until_ready(inputs)
        self.state, _, report = self._last(*inputs)
        if side := self._side:
            changes = (thread.submit(side, *inputs).result() if thread else side(*inputs))[0]
            arrays, structure = jax.tree.flatten(self.state)
            latest = [changes.get(at, x) for at, x in enumerate(arrays)]
            self.state = jax.tree.unflatten(structure, latest)
        self._has_compiled = True
        return report

    def _take(self, changes: Tree, _: None, report: MetricArray) -> MetricArray:
        def latest(new: Tree, old: Tree) -> Tree:
            return old if new is None else new

        self.state = jax.tree.map(latest, changes, self.state, is_leaf=lambda x: x is None)
        return report


def _changes_of(stage: Stage) -> Stage:
    """In place of a state, it gives the arrays that `stage` changes, by their places in it."""

    def run(state: Tree, data: Tree, key: Key, clock: Clock) -> tuple[Tree, None, Metrics]:
        before, after = map(jax.tree.leaves, (state, stage(state, data, key, clock)[0]))
        return {at: x for at, x in enumerate(after) if x is not before[at]}, None, {}

    return run


def _compile(stage: Stage, donate: tuple[int, ...] = (0,)) -> Callable[..., Any]:
    def run(state: Tree, data: Tree, bits: Array, clock: Clock) -> tuple[Tree, Tree, MetricArray]:
        state, data, metrics = stage(state, data, as_key(bits), clock)
        return state, data, MetricArray.of(metrics)

    return jit(run, donate=donate)
