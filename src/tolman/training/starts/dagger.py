"""Cloning a rule by DAgger (Ross et al. 2011).

The rule plays most of the first round, and the clone all of the last. In every round the rule says
what it would have done, so the clone learns to come back from its own mistakes.
"""

import math
from typing import NamedTuple

import numpy as np

from tolman.agents.offline.cloning import samples_of
from tolman.core.random_streams import Stream, random_stream
from tolman.core.records import Rollout
from tolman.envs.pools.pool import Observations, Pool
from tolman.judging.stepping import Stepper, stepper
from tolman.ops.draws import key_bits
from tolman.ops.jit import jit
from tolman.ops.precision import in_32_bits
from tolman.runtime.arrays import Array
from tolman.runtime.errors import warn
from tolman.runtime.model.heads import Head, SquashedHead
from tolman.runtime.model.network import Proposal
from tolman.runtime.player import Player
from tolman.runtime.policy import Policy, network_of
from tolman.runtime.spaces import Box, read
from tolman.runtime.trees import Tree, leaves, tree_map, where
from tolman.training.loops.collecting import Order, Position, collect
from tolman.training.loops.host import without_failed_steps
from tolman.training.loops.loop import on_host
from tolman.training.settings.options import RunOptions
from tolman.training.starts.fitting import Lesson, fit, narrowed

RULE_SHARES = (0.85, 0.6, 0.3, 0.0, 0.0)
"""The chance that the rule's action is the one taken, in each round."""
_EXPLORING_ROUNDS = 2
"""After these, the clone plays its best actions, and so meets the states that it will really
meet."""
_MOST_STEPS, _MOST_TIMED_STEPS, _MOST_BYTES = 20_000, 200_000, 2**28
_MOST_UPDATES, _MOST_TIMED_UPDATES = 2000, 8000
_UPDATES_FOR_EACH_SECOND = 16
"""In each round, for a run's `time`. A small network's updates then take about a twentieth of
it."""
_SAME_NUMBER = 0.1
"""Where bounds are ±1."""
_UNUSUAL_SHARES = (0.5, 0.1)
"""An action is unusual, or rare, if the rule takes it in less than these shares of the steps."""
_LEAST_CASES, _ENOUGH_CASES = 3, 10


class Clone(NamedTuple):
    policy: Policy
    steps: Rollout
    """All that was played, with the actions that were really taken."""
    agreement: float
    """How often it chose as the rule did on new steps: on all, or on those of the rule's unusual or
    rare actions, whichever is lowest."""


def steps_for(total: int, policy: Policy, most: int = _MOST_STEPS) -> int:
    """How many of a run's steps go to cloning: an eighth, and up to a quarter of a short run."""
    encoder = network_of(policy).encoder
    size = sum(x.nbytes for x in leaves(encoder.example_observation()))
    return min(max(total // 8, min(total // 4, 2000)), most, _MOST_BYTES // (3 * size))


def clone_rule(
    rule: Player,
    explorer: Policy,
    pool: Pool,
    observations: Observations,
    options: RunOptions,
    name: str,
    affordable: float,
    feeds_replay: bool,
) -> Clone:
    """`explorer` is an agent's first policy, as it explores. `pool` has just been reset.

    The run's time allows `affordable` steps. If the steps are to feed a replay, they all explore.
    """
    policy, rng, rounds = narrowed(explorer), random_stream(options.seed, Stream.CLONING), []
    most = _MOST_STEPS if options.time is None else _MOST_TIMED_STEPS
    steps_in_all = min(steps_for(options.steps, policy, most), affordable)
    length = max(1, int(steps_in_all) // (len(RULE_SHARES) * pool.size))
    teacher = _Teacher(rule, pool, network_of(policy).head, feeds_replay)
    memory = policy.network.initial_memory(pool.size) | {_UNDER_WAY: np.zeros(pool.size, bool)}
    fit_to, updates = jit(in_32_bits(fit)), min(length * pool.size, _MOST_UPDATES)
    if options.time is not None:
        updates = int(
            min(length * pool.size, _MOST_TIMED_UPDATES, _UPDATES_FOR_EACH_SECOND * options.time)
        )
    for number, share in enumerate(RULE_SHARES, 1):
        explores = feeds_replay or number <= _EXPLORING_ROUNDS
        act = teacher.beside(stepper(policy, observations, explores), share, explores)
        order = Order(Position(observations, memory), length, lambda _: f"of {name}, in cloning")
        steps, (observations, memory) = collect(pool, policy, order, rng, act)
        rounds.append(without_failed_steps(steps, observations.obs))
        lesson = teacher.lesson(rounds, updates * (2 if number == len(RULE_SHARES) else 1))
        params = fit_to(explorer, policy, lesson, key_bits(rng))
        policy = on_host(policy.with_params(**params), 0)
    teacher.warn_of_range()
    return Clone(policy, _joined(rounds), teacher.agreement(rounds, policy))


_UNDER_WAY = "under_way"
"""In the memory, which is cleared when an episode ends."""


class _Teacher:
    """The rule, which labels each step. One that has state follows the first environment alone."""

    def __init__(self, rule: Player, pool: Pool, head: Head, feeds_replay: bool) -> None:
        self._feeds_replay = feeds_replay
        self._spaces, self._head, self._size = pool.spaces, head, pool.size
        self._count = 1 if rule.has_state else pool.size
        self._rows = np.arange(pool.size) < self._count
        self._turns = rule.begin(pool.spaces, self._rows, pool.given)
        self._farthest = 0.0

    def beside(self, learner: Stepper, share: float, explores: bool) -> Stepper:
        """A player that takes the rule's action with the chance `share`, and always notes it."""

        def step(
            obs: Tree, mask: Array | None, memory: Tree, rng: np.random.Generator | None
        ) -> tuple[Proposal, Tree]:
            assert rng is not None
            earlier = {k: x for k, x in memory.items() if k != _UNDER_WAY}
            own, later = learner(obs, mask, earlier, rng if explores else None)
            action, label = self._label(Observations(obs, mask), ~memory[_UNDER_WAY], rng)
            taken = where(rng.random(self._size) < share, (action, label), (own.action, own.sample))
            action, sample = tree_map(lambda x, y: y.astype(x.dtype), own[:2], taken)
            kept = own.extras if self._feeds_replay else {}  # Only an exploring round has these.
            extras = kept | {"label": label, "outputs": own.outputs}
            proposal = Proposal(action, sample, own.outputs, extras)
            return proposal, {**later, _UNDER_WAY: np.ones(self._size, bool)}

        return step

    def _label(
        self, seen: Observations, is_first: np.ndarray, rng: np.random.Generator
    ) -> tuple[Tree, Tree]:
        """The rule's actions, and the samples that stand for them."""
        self._turns.restart(is_first)
        actions = self._turns.act(*seen, self._rows, rng).action
        stored = read(self._spaces.action, actions, (self._size,))
        label = samples_of(
            self._head, tree_map(self._within_bounds, self._head.spaces.action, stored)
        )
        return self._head.decode(label), label

    def _within_bounds(self, leaf: object, stored: Array) -> Array:
        if not isinstance(leaf, Box):
            return stored
        if isinstance(self._head, SquashedHead):
            centre, radius = (x.reshape(leaf.shape) for x in leaf.scaling[:2])
            distances = abs(stored - centre)
            beyond = distances[~leaf.bounded & (distances > self._head.action_range * radius)]
            self._farthest = max(self._farthest, float(beyond.max(initial=0)))
        return leaf.convert(np.clip(leaf.restore(stored), leaf.low, leaf.high))

    def lesson(self, rounds: list[Rollout], updates: int) -> Lesson:
        """Always as large as all the rounds, so that the fitting is compiled once."""
        blank = rounds[0]._replace(valid=np.zeros_like(rounds[0].valid))
        spare = [blank] * (len(RULE_SHARES) - len(rounds))
        steps = tree_map(lambda x: x[:, : self._count], _joined(rounds + spare))
        decision = steps.decision._replace(sample=steps.decision.extras["label"], extras={})
        filled = np.int32(len(rounds[0].valid) * len(rounds))
        return Lesson(steps._replace(decision=decision), filled, np.int32(updates))

    def agreement(self, rounds: list[Rollout], policy: Policy) -> float:
        """Of the clones that played the rounds, which had not yet learned from them.

        The last round counts, and earlier steps only where it has too few cases.
        """
        played = tree_map(lambda x: x[:, : self._count], _joined(rounds[1:]))
        steps, head = tree_map(lambda x: x[played.valid], played), self._head
        if not len(steps.valid):
            return 0.0
        best = head.apply(policy.params, steps.decision.extras["outputs"], steps.mask).mode()
        chosen, wanted = head.flatten(best), head.flatten(steps.decision.extras["label"])
        return least_agreement(chosen, wanted, int(rounds[-1].valid[:, : self._count].sum()))

    def warn_of_range(self) -> None:
        if self._farthest:
            warn(
                f"The rule's actions reach {self._farthest:.3g}, which is further than this "
                "agent goes with an action that has no bounds. Give the action space its "
                f"real bounds, or set action_range={math.ceil(self._farthest)}."
            )


def least_agreement(chosen: np.ndarray, wanted: np.ndarray, latest: int) -> float:
    """As `Clone.agreement`, of `[steps, size]` flat actions. The last round has `latest` steps."""
    agrees = (abs(chosen - wanted) <= _SAME_NUMBER).all(axis=1)
    shares = np.ones(len(wanted))
    for column in np.round(wanted / (2 * _SAME_NUMBER)).T:
        _, values, counts = np.unique(column, return_inverse=True, return_counts=True)
        shares = np.minimum(shares, counts[values] / len(column))
    found = [agrees[-max(latest, _ENOUGH_CASES) :].mean()]
    for share in _UNUSUAL_SHARES:
        cases = np.flatnonzero(shares < share)
        if len(cases) >= _LEAST_CASES:
            count = max((cases >= len(agrees) - latest).sum(), _ENOUGH_CASES)
            found.append(agrees[cases[-count:]].mean())
    return float(min(found))


def _joined(rounds: list[Rollout]) -> Rollout:
    return tree_map(lambda *parts: np.concatenate(parts), *rounds)
