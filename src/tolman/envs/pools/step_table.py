"""The arrays in which a pool holds its environments' steps, until their transitions are taken."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from tolman.core.limits import Summed
from tolman.core.records import Outcome
from tolman.envs.pools import validation
from tolman.envs.pools.pool import Observations, Transitions
from tolman.kernels import reading
from tolman.runtime.masks import allowed_actions
from tolman.runtime.spaces import Spaces, read
from tolman.runtime.trees import Tree, leaves, tree_map, unflatten

START = 0
"""The time under which each row has the first observation of its latest episode."""


class StepTable:
    """Arrays of `[time, row, ...]`. Each value is checked and copied as soon as it is put.

    So an environment may reuse its arrays, and may even share them with another. Steps have the
    times from 1 on. The compiled readers take the usual values, and Python reads the rest.
    """

    def __init__(self, spaces: Spaces, size: int, tracked: Sequence[str]) -> None:
        self._spaces, self._size, self._tracked_keys = spaces, size, tracked
        self.time = START
        """That of the latest step."""
        self._example: Tree = None
        """The first observation, which gives the arrays their shapes. A game's space does not."""

    def add_step(self, idle: Sequence[int]) -> int:
        """The time of a new step. The rows that are `idle` keep their observations."""
        self.time = time = self.time + 1
        if time == len(self._valid):
            held = leaves((self._outcome, self._valid))
            self._make_room(2 * time - 1)
            for old, new in zip(held, leaves((self._outcome, self._valid)), strict=True):
                new[:time] = old
        if idle:
            for column in self._shown:
                column[time] = column[time - 1]
            self._valid[time, idle] = False
        return time

    def put_step(self, result: object, time: int, row: int) -> tuple[Any, Any, Any, Any, Any]:
        """All but the mask, of a result that `takes_step` has declined. It is given back."""
        obs, reward, terminated, truncated, info = parts = validation.unpack_step(result)
        outcome = self._outcome
        outcome.reward[time, row] = validation.read_reward(reward)
        outcome.terminated[time, row] = bool(terminated)
        outcome.truncated[time, row] = bool(truncated)
        self.put_observation(obs, time, row)
        if info:
            for key, column in self._tracked.items():
                column[time, row] = validation.read_tracked(info, key)
        return parts

    def add_amounts(self, info: Mapping[str, Any], time: int, row: int) -> None:
        """Add to a step's tracked sums. A reading, such as a temperature, is left as it is."""
        for key, column in self._tracked.items():
            if isinstance(key, Summed) and not math.isnan(x := validation.read_tracked(info, key)):
                column[time, row] = x if math.isnan(column[time, row]) else x + column[time, row]

    def put_observation(self, obs: object, time: int, row: int) -> None:
        if self._example is None:
            self._example = read(self._spaces.observation, obs)
            self._nested = _nesting(self._example)
            self._make_room(2)
        if not self._takes_observation(obs, time, row):
            stored = leaves(read(self._spaces.observation, obs))
            for column, value in zip(self._shown, stored, strict=False):
                column[time, row] = value

    def put_mask(self, mask: object, time: int, row: int) -> None:
        """That of the observation which was put there. `None` allows all that a `Pick` can."""
        if not self._takes_mask(mask, time, row):
            obs = self.shown(time, row, masked=False).obs if self._spaces.picks else None
            self._masks[time, row] = allowed_actions(self._spaces, mask, obs)

    def reward(self, time: int, row: int) -> float:
        return float(self._outcome.reward[time, row])

    def shown(self, time: int, row: int, masked: bool) -> Observations:
        columns = Observations(self._outcome.next_obs, self._masks if masked else None)
        return tree_map(lambda x: x[time, row], columns)

    def observations(self, masked: bool, begun: Sequence[int] = ()) -> Observations:
        """The latest ones. The rows that have `begun` an episode show its first."""
        time, columns = self.time, self._shown if masked else self._shown[:-1]
        latest = [column[time].copy() for column in columns]
        if begun:
            for values, column in zip(latest, columns, strict=True):
                values[begun] = column[START, begun]
        mask = latest.pop() if masked else None
        return Observations(self._nested(latest), mask)

    def transitions(self, masked: bool) -> Transitions:
        outcome = self._outcome if masked else self._outcome._replace(next_mask=None)
        steps = slice(START + 1, self.time + 1)
        return tree_map(lambda x: x[steps].copy(), Transitions(outcome, self._valid))

    def forget_steps(self, latest: Observations | None = None) -> None:
        """The next step has the time 1 again, and follows the `latest` observations."""
        for column, values in zip(self._shown, leaves(latest), strict=False):
            column[START] = values
        self._blank(self.time + 1)
        self.time = START

    def _make_room(self, times: int) -> None:
        spaces, shape = self._spaces, (times, self._size)
        obs = tree_map(lambda x: np.zeros((*shape, *x.shape), x.dtype), self._example)
        self._masks, self._valid = np.ones((*shape, spaces.options), bool), np.empty(shape, bool)
        self._tracked = {key: np.empty(shape) for key in self._tracked_keys}
        reward, terminated, truncated = (np.empty(shape, kind) for kind in (float, bool, bool))
        self._outcome = Outcome(obs, self._masks, reward, terminated, truncated, self._tracked)
        self._shown = [*leaves(obs), self._masks]
        self._blank(times)
        form = reading.member_form(spaces.observation, obs)
        rest = reading.finite(reward), reading.flags(terminated), reading.flags(truncated)
        step = form and reading.Items([form, *rest, _info_form(self._tracked)])
        self.takes_step = reading.reader(step)
        """It puts all but the mask of a usual result of `step`, and says whether it did."""
        self._takes_observation = reading.reader(form)
        self._takes_mask = reading.reader(reading.mask_form(spaces, self._masks))

    def _blank(self, times: int) -> None:
        """What a row holds where it is idle, or where its `info` has no such key."""
        outcome = self._outcome
        for column in (outcome.reward, outcome.terminated, outcome.truncated):
            column[:times] = 0
        for column in self._tracked.values():
            column[:times] = np.nan
        self._valid[:times] = True


def _nesting(like: Tree) -> Callable[[list[np.ndarray]], Tree]:
    """As `unflatten`, but several times quicker for one array or one dictionary of arrays."""
    if isinstance(like, np.ndarray):
        return itemgetter(0)
    if isinstance(like, dict) and all(isinstance(part, np.ndarray) for part in like.values()):
        return lambda parts: dict(zip(like, parts, strict=False))
    return partial(unflatten, like)


def _info_form(tracked: Mapping[str, np.ndarray]) -> reading.Form:
    """A later key is stored over an earlier one."""
    parts = list(tracked.items())
    if validation.SUCCESS in tracked:
        parts.insert(0, (validation.IS_SUCCESS, tracked[validation.SUCCESS]))
    return reading.Keys([(key, reading.finite(x)) for key, x in parts], needs_all=False)
