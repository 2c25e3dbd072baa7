"""Gymnasium environments stepped one after another, in this process."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from tolman.envs import normalising
from tolman.envs.factories import GymEnv, require_distinct
from tolman.envs.pools.pool import InexactRestore, Observations, StepResult, Transitions
from tolman.envs.pools.seeded_env import SeededEnv
from tolman.envs.pools.step_table import StepTable
from tolman.envs.pools.validation import for_each_env
from tolman.runtime.errors import SpaceError
from tolman.runtime.spaces import Spaces
from tolman.runtime.spaces.nests import members
from tolman.runtime.trees import Tree, leaves, stack, tree_map


class SerialPool:
    """A `Pool` of the environments `indices`, out of `total` that may be spread over processes.

    Each `paired` neighbours play the same seeds.
    """

    def __init__(
        self,
        make: Callable[[], GymEnv],
        spaces: Spaces,
        indices: range,
        total: int,
        tracked: Sequence[str],
        borrowed: bool = False,
        paired: int = 1,
    ) -> None:
        self.size, self.spaces, self.indices = len(indices), spaces, indices
        self._table = table = StepTable(spaces, self.size, tracked)
        self._envs = [SeededEnv(make(), spaces, total, table, row) for row in range(self.size)]
        require_distinct([env.env for env in self._envs])
        self._offsets = [index // paired for index in indices]
        self._borrowed, self._frozen = borrowed, ExitStack()
        self._actions: list[Tree] = []
        self._begun: list[int] = []
        """The rows that have begun an episode at the latest step."""

    def reset(self, seed: int, evaluating: int = 0) -> Observations:
        self._evaluating = bool(evaluating)
        rows = range(self.size)
        self._idle = [row for row in rows if evaluating and self.indices[row] >= evaluating]
        self._playing = [(row, self._envs[row]) for row in rows if row not in self._idle]
        self._each(lambda env, row: env.reset(seed + self._offsets[row], self._evaluating))
        self.spaces = self._envs[0].spaces
        self._each(lambda env, _: _require_same_masking(env.spaces, self.spaces))
        return self._start()

    def step(self, actions: Tree) -> StepResult:
        time = self._table.add_step(self._idle)
        each = members(self.spaces.action, actions, self.size)
        ended: list[int] = []
        try:
            for row, env in self._playing:
                if env.step(each[row], time):
                    ended.append(row)
                    if not self._evaluating:
                        env.next_episode(time)
        except SpaceError as error:
            raise error.at(f"in environment {self.indices[row]}") from None
        if not self._evaluating:
            self._actions.append(actions)
            self._begun = ended
        elif ended:
            self._idle += ended
            self._playing = [(row, env) for row, env in self._playing if row not in ended]
        ends = None
        if ended:
            ends = np.zeros(self.size, bool)
            ends[ended] = True
        return StepResult(self._table.observations(self.spaces.masked, self._begun), ends)

    def given(self, row: int) -> Tree:
        return self._envs[row].given()

    def take_transitions(self) -> Transitions:
        self.keep(transitions := self.transitions())
        return transitions

    def transitions(self) -> Transitions:
        """The first half of `take_transitions`, which changes nothing."""
        return self._table.transitions(self.spaces.masked)

    def keep(self, transitions: Transitions) -> None:
        """The second half. From now on, a snapshot has these steps."""
        if self._actions:
            actions = leaves(stack(self._actions), like=self.spaces.action)
            for row, env in enumerate(self._envs):
                env.keep([x[:, row] for x in actions], transitions.outcome.reward[:, row])
        self._kept = self._table.observations(self.spaces.masked, self._begun)
        self._table.forget_steps(self._kept)
        self._actions = []

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        self._each(lambda env, _: env.set_attributes(attributes))

    def observation_statistics(self) -> normalising.Statistics:
        return normalising.observation_statistics(self._envs[0].env)

    def freeze_statistics(self, statistics: normalising.Statistics) -> None:
        self._frozen.close()
        for env in self._envs:
            self._frozen.enter_context(normalising.frozen(env.env, statistics))

    def snapshot(self) -> Tree:
        return self._each(lambda env, row: env.snapshot(tree_map(lambda x: x[row], self._kept)))

    def restore(self, snapshot: Tree) -> Observations:
        failures = []
        for env, stored in zip(self._envs, snapshot, strict=True):
            try:
                env.restore(stored)
            except InexactRestore as error:  # The others still get back what outlives a reset.
                failures.append(error)
        if failures:
            raise failures[0]
        return self._start()

    def close(self) -> None:
        self._frozen.close()
        if not self._borrowed:
            self._each(lambda env, _: env.env.close())

    def _start(self) -> Observations:
        """Go on from what the environments have shown at a reset or a restore."""
        self._table.forget_steps()
        self._actions, self._begun = [], []
        self._kept = self._table.observations(self.spaces.masked)
        return self._table.observations(self.spaces.masked)

    def _each(self, call: Callable[[SeededEnv, int], Any]) -> list[Any]:
        return for_each_env(self.indices, lambda row: call(self._envs[row], row))


def _require_same_masking(spaces: Spaces, first: Spaces) -> None:
    if spaces.masked != first.masked:
        problem = "Only some copies gave an action mask at their reset, as shown"
        raise SpaceError(problem, "Give a mask at every reset, even if it allows every action.")
