"""The loop for environments that Python steps: collect with NumPy, learn in one compiled call."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from tolman.agents.complete import CompleteAgent, Stage
from tolman.core.records import START, Clock, Rollout
from tolman.envs.adapters.goal_check import RewardCheck
from tolman.envs.pools.pool import Observations, Pool
from tolman.ops.draws import as_key, key_bits
from tolman.runtime.arrays import Array
from tolman.runtime.errors import SpaceError
from tolman.runtime.model.encoders import reset_memory
from tolman.runtime.policy import Policy
from tolman.runtime.trees import Tree, merge_steps, same_form, split_steps, stack, tree_map
from tolman.training.dropped_episodes import without_failed_steps
from tolman.training.evaluation.episodes import Steps
from tolman.training.interrupts import interruptible
from tolman.training.loops.acting import Stepper, stepper
from tolman.training.loops.jit import jit
from tolman.training.loops.loop import Init, MetricArray, on_host, steps_of
from tolman.training.storage.checkpoints import on_device


class HostLoop:
    _observations: Observations
    _memory: Tree
    version = 0

    def __init__(
        self,
        agent: CompleteAgent,
        pool: Pool,
        name: str,
        init: Init,
        seed: int,
        check_rewards: RewardCheck | None = None,
    ) -> None:
        self._agent, self._pool, self._name, self._check_rewards = agent, pool, name, check_rewards
        self.restart(seed)
        self.state = on_device(init(pool.spaces))
        self._stages = [_compile(stage) for stage in agent.stages]
        self._deferred = agent.deferred_stage and _compile(agent.deferred_stage)
        self._early = agent.early_stage and _compile(agent.early_stage, donate=())
        self._pending: tuple[Any, ...] | None = None

    def advance(self, clock: Clock, rng: np.random.Generator) -> tuple[Steps, list[MetricArray]]:
        policy = on_host(self._agent.policy(self.state, clock), int(clock.steps))
        self.finish_learning()  # This returns at once. XLA uses another core during collection.
        early, inputs = self._early, (None, key_bits(rng) if self._early else None, clock)
        # So does this. If collection fails, its result is dropped and the state is as it was.
        learned = early(self.state, *inputs) if early and clock.iteration else None
        rollout = self._collect(policy, clock, rng)
        data = without_failed_steps(rollout, self._observations.obs)
        if self._check_rewards is not None:
            self._check_rewards(data.obs, data.outcome, data.valid)
        bits, reports = key_bits(rng), [self._take(*learned)] if learned else []
        for stage in self._stages:
            self.state, data, report = stage(self.state, data, bits, clock)
            reports.append(report)
        if early and not learned:  # Before the first rollout there was nothing to learn from.
            reports.append(self._take(*early(self.state, *inputs)))
        self._pending = None if data is None else (data, bits, clock)
        return steps_of(rollout), reports

    def _take(self, changes: Tree, _: None, report: MetricArray) -> MetricArray:
        self.state = jax.tree.map(
            lambda new, old: old if new is None else new, changes, self.state,
            is_leaf=lambda x: x is None,
        )  # fmt: skip
        return report

    def finish_learning(self) -> None:
        if self._deferred and self._pending:
            self.state, *_ = self._deferred(self.state, *self._pending)
            self._pending = None

    def _collect(self, policy: Policy, clock: Clock, rng: np.random.Generator) -> Rollout:
        pool, observations, length = self._pool, self._observations, self._agent.rollout_steps
        act = stepper(policy, observations, explores=True)
        memory = self._memory or policy.network.initial_memory(pool.size)
        rollout, self._observations, self._memory = collect(
            pool, policy, act, observations, memory, rng, length,
            lambda taken: f"of {self._name} at step {int(clock.steps) + taken:,}",
        )  # fmt: skip
        self.version += 1
        return rollout

    def set_env(self, attributes: Mapping[str, Any]) -> None:
        self._pool.set_attributes(attributes)

    def snapshot(self) -> Tree:
        return {"environments": self._pool.snapshot(), "memory": self._memory}

    def restore(self, snapshot: Tree) -> None:
        self._observations = self._pool.restore(snapshot["environments"])
        if snapshot["memory"]:
            blank = self._agent.policy(self.state, START).network.initial_memory(self._pool.size)
            self._memory = tree_map(same_form, blank, snapshot["memory"])

    def restart(self, seed: int) -> None:
        self._memory = None
        try:
            self._observations = self._pool.reset(seed)
        except SpaceError as error:
            raise error.at(f"of {self._name} at its first reset") from None


def collect(
    pool: Pool, policy: Policy, act: Stepper, observations: Observations, memory: Tree,
    rng: np.random.Generator, length: int, place: Callable[[int], str],
) -> tuple[Rollout, Observations, Tree]:  # fmt: skip
    """`length` steps of each environment, and the observations and memory that follow them.

    `place` says, from the steps taken, where an error has happened. The arrays are new every time,
    because JAX reads its NumPy arguments after a call has returned.
    """
    history = []
    try:
        with interruptible():
            for _ in range(length):
                proposal, later = act(*observations, memory, rng)
                history.append((observations, memory, proposal))
                observations, ends = pool.step(proposal.action)
                memory = reset_memory(later, ends)
    except SpaceError as error:
        raise error.at(place(len(history) * pool.size)) from None
    outcome, valid = pool.take_transitions()
    (obs, mask), memories, proposals = stack(history)
    decisions = policy.network.score(policy.params, *merge_steps((proposals, mask)))
    rollout = Rollout(obs, mask, memories, split_steps(decisions, valid.shape), outcome, valid)
    return rollout, observations, memory


def _compile(stage: Stage, donate: tuple[int, ...] = (0,)) -> Callable[..., Any]:
    def run(state: Tree, data: Tree, bits: Array, clock: Clock) -> tuple[Tree, Tree, MetricArray]:
        state, data, metrics = stage(state, data, as_key(bits), clock)
        return state, data, MetricArray.of(metrics)

    return jit(run, donate=donate)
