"""Gymnasium environments stepped one after another, in this process."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from tolman.core.records import Outcome
from tolman.envs.making import require_distinct
from tolman.envs.pools.pool import Record, Step, View
from tolman.envs.pools.readings import for_each
from tolman.envs.pools.seeded_env import Row, Slot
from tolman.runtime.errors import SpaceError
from tolman.runtime.spaces import all_finite, read
from tolman.runtime.trees import Tree, split_steps, stack


class Group:
    """A `Pool` of the environments `numbers`, out of `total` that may be spread over processes."""

    def __init__(
        self, make: Callable[[], gymnasium.Env[Any, Any]], numbers: range, total: int,
        tracked: Sequence[str], borrowed: bool = False,
    ) -> None:  # fmt: skip
        self._slots = [Slot(make(), total, tracked) for _ in numbers]
        require_distinct([slot.env for slot in self._slots])
        self._numbers, self._tracked, self._borrowed = numbers, tracked, borrowed
        self.size, self.spaces = len(numbers), self._slots[0].spaces

    def start(self, seed: int, once: bool = False) -> View:
        self._once, self._playing = once, [True] * self.size
        self._rows: list[Row] = []
        self._each(lambda slot, row: slot.start(seed + self._numbers[row], once))
        self.spaces = self._slots[0].spaces
        return self._view()

    def step(self, actions: Tree) -> Step:
        ends, row = None, 0
        try:
            for row, slot in enumerate(self._slots):
                result = slot.step(actions, row) if self._playing[row] else slot.idle()
                self._rows.append(result)
                if result[3] or result[4]:
                    ends = np.zeros(self.size, bool) if ends is None else ends
                    ends[row], self._playing[row] = True, not self._once
                    if not self._once:
                        slot.next_episode()
        except SpaceError as error:
            raise error.at(f"in environment {self._numbers[row]}") from None
        return Step(self._view(), ends)

    def drain(self) -> Record:
        obs, masks, rewards, terminated, truncated, tracked, valid = zip(*self._rows, strict=True)
        for slot in self._slots:
            slot.mark()
        blank, self._rows = [np.nan] * len(self._tracked), []
        values = np.array([row or blank for row in tracked]).T
        outcome = Outcome(
            stack(obs), stack(masks), np.array(rewards), np.array(terminated), np.array(truncated),
            dict(zip(self._tracked, values, strict=True)),
        )  # fmt: skip
        return split_steps(Record(outcome, np.array(valid)), (-1, self.size))

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        self._each(lambda slot, _: slot.set_attributes(attributes))

    def snapshot(self) -> Tree:
        return [slot.snapshot() for slot in self._slots]

    def restore(self, snapshot: Tree) -> View:
        self._each(lambda slot, row: slot.restore(snapshot[row]))
        return self._view()

    def close(self) -> None:
        if not self._borrowed:
            self._each(lambda slot, _: slot.env.close())

    def _view(self) -> View:
        obs = stack([slot.obs for slot in self._slots])
        if type(obs) is np.ndarray and obs.dtype == np.float32 and not all_finite(obs):
            self._each(lambda slot, _: read(self.spaces.observation, slot.obs))
        return View(obs, np.array([x.mask for x in self._slots]) if self.spaces.masked else None)

    def _each(self, call: Callable[[Slot, int], Any]) -> list[Any]:
        return for_each(self._numbers, lambda row: call(self._slots[row], row))
