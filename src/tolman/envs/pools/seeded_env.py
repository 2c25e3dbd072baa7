"""One Gymnasium environment, seeded episode by episode so that it can be restored."""

import operator
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np

from tolman.core.plain import from_plain
from tolman.core.random_streams import SEEDS
from tolman.envs.adapters.atari import seed_next_reset
from tolman.envs.factories import GymEnv
from tolman.envs.games.game import Game
from tolman.envs.inspection import find_attribute, layers_of
from tolman.envs.pools import validation
from tolman.envs.pools.pool import EVALUATION_OPTIONS, InexactRestore
from tolman.envs.pools.state_hooks import StateHooks
from tolman.envs.pools.step_table import START, StepTable
from tolman.runtime.errors import SpaceError, TolmanError, suggest
from tolman.runtime.spaces import Spaces
from tolman.runtime.spaces.nests import members
from tolman.runtime.trees import Tree, leaves, unflatten

REPLAY_LIMIT = 100_000
"""The longest episode whose actions are kept for a restore."""


@dataclass
class _SeededEpisode:
    """What it takes to play an episode again, and to know that it came out the same."""

    seed: int
    attributes: dict[str, Any]
    states: list[Any]
    """What the `StateHooks` gave just before the reset."""
    since: int = 0
    """How many steps of the present rollout came before it."""
    length: int = 0
    reward: float = 0.0
    actions: list[list[np.ndarray]] = field(default_factory=list)
    """For each stretch of steps, one array for each leaf of the action space."""

    def extend(self, actions: Sequence[np.ndarray], rewards: np.ndarray, until: int) -> None:
        """Add its part of a rollout. `sum` would not add in the same way in every Python."""
        steps, self.since = slice(self.since, until), 0
        if earned := rewards[steps].tolist():
            self.length += len(earned)
            self.reward = reduce(operator.add, earned, self.reward)
            self.actions.append([x[steps] for x in actions])
        if self.length > REPLAY_LIMIT:
            self.actions = []

    def pack(self) -> Tree:
        columns = [np.concatenate(x) for x in zip(*self.actions, strict=True)]
        self.actions = [columns] if columns else []
        start = {"seed": self.seed, "attributes": self.attributes, "states": self.states}
        return {**start, "actions": columns, "length": self.length, "reward": self.reward}


class SeededEnv:
    """An environment that gets a new seed for each episode, and puts what it gives in its `row`.

    Each episode's seed is `stride` more than the last one's, so no later one in a pool repeats it.
    """

    def __init__(
        self, env: GymEnv, spaces: Spaces, stride: int, table: StepTable, row: int
    ) -> None:
        self.env, self.spaces, self._stride, self._table, self._row = (
            env,
            spaces,
            stride,
            table,
            row,
        )
        self._attributes: dict[str, Any] = {}
        self._options: dict[str, Any] = {}
        self._find_mask: validation.MaskGetter | None = None
        # The last two, because one that has just begun proves nothing.
        self._episodes: list[_SeededEpisode] = []
        self._hooks = StateHooks(env)

    def reset(self, seed: int, evaluating: bool = False) -> None:
        self._episodes = []
        seed_next_reset(self.env)
        options = find_attribute(layers_of(self.env), EVALUATION_OPTIONS) if evaluating else None
        self._options = {"options": options} if isinstance(options, Mapping) else {}
        self._begin(_SeededEpisode(seed % SEEDS, self._attributes, self._hooks.get()))
        self._kept = self._episodes

    def next_episode(self, time: int) -> None:
        seed = (self._episodes[-1].seed + self._stride) % SEEDS
        self._begin(_SeededEpisode(seed, self._attributes, self._hooks.get(), since=time))

    def step(self, action: Tree, time: int) -> bool:
        """Take the step of that `time`, and say whether it ended the episode."""
        result: Any = self.env.step(action)
        if not self._table.takes_step(result, time, self._row):
            result = self._table.put_step(result, time, self._row)
        self._given, _, terminated, truncated, info = result
        ended = bool(terminated or truncated)
        if info or self.spaces.masked:
            self._put_mask(info, time, ended)
            if validation.BEFORE_FIRST_STEP in info:
                self._table.add_amounts(info[validation.BEFORE_FIRST_STEP], time, self._row)
        return ended

    def given(self) -> Tree:
        """The latest observation as the environment gave it or, in a game, each player's."""
        game = self.env.unwrapped
        return game.given if isinstance(game, Game) else self._given

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        """Have these, in their plain form, set at the next reset."""
        for name in attributes:
            if not self.env.has_wrapper_attr(name):
                nearest = suggest(name, (x for x in vars(self.env.unwrapped) if x[0] != "_"))
                raise TolmanError(f"set_env: the environment has no attribute {name!r}. {nearest}")
        self._attributes = {**self._attributes, **attributes}

    def keep(self, actions: Sequence[np.ndarray], rewards: np.ndarray) -> None:
        """Add its own steps of a finished rollout to what `snapshot` describes."""
        ends = [*(x.since for x in self._episodes[1:]), len(rewards)]
        for episode, until in zip(self._episodes, ends, strict=True):
            episode.extend(actions, rewards, until)
        self._kept = self._episodes

    def snapshot(self, observed: Tree) -> Tree:
        """`observed` is what the last step that was kept led to."""
        episodes = [x.pack() for x in self._kept]
        return {"episodes": episodes, "attributes": self._attributes, "digest": _digest(observed)}

    def restore(self, snapshot: Tree) -> None:
        self._attributes = {**snapshot["attributes"]}
        try:
            for stored in snapshot["episodes"]:
                self._replay(stored)
            if (
                _digest(self._table.shown(START, self._row, self.spaces.masked))
                != snapshot["digest"]
            ):
                raise InexactRestore("the same seed and actions gave another observation")
        except InexactRestore as error:
            hint = f", and {self._hooks.problem}" if self._hooks.problem else ""
            raise InexactRestore(f"{error}{hint}") from None
        except Exception as error:  # An episode that strays may meet an action that it forbids.
            raise InexactRestore(f"the same seed and actions raised {error!r:.100}") from error
        self._kept = self._episodes = self._episodes[-len(snapshot["episodes"]) :]

    def _replay(self, stored: Tree) -> None:
        # Format 1 has the state of the outermost layer alone.
        states = stored["states"] if "states" in stored else [stored["state"]]
        self._hooks.set(states)
        if (length := stored["length"]) > REPLAY_LIMIT:
            raise InexactRestore(f"an episode ran for more than {REPLAY_LIMIT:,} steps")
        self._begin(episode := _SeededEpisode(stored["seed"], stored["attributes"], states))
        space, rewards = self.spaces.action, np.zeros(length)
        actions = members(space, unflatten(space, stored["actions"]), length) if length else []
        for taken in range(length):
            if self.step(actions[taken], START) and taken + 1 < length:
                raise InexactRestore("the same seed and actions ended an episode sooner")
            rewards[taken] = self._table.reward(START, self._row)
        episode.extend(stored["actions"], rewards, length)
        if episode.reward != stored["reward"]:
            raise InexactRestore("the same seed and actions gave other rewards")

    def _begin(self, episode: _SeededEpisode) -> None:
        for name, value in episode.attributes.items():
            self.env.set_wrapper_attr(name, from_plain(value))
        self._given, info = validation.unpack_reset(self._reset(episode.seed))
        if not self._episodes and self.spaces.options:
            method = validation.mask_method(layers_of(self.env))
            self._find_mask = validation.mask_getter(self._given, info, method)
            self.spaces = self.spaces.with_masks(self._find_mask is not None)
        self._episodes = [*self._episodes[-1:], episode]
        self._table.put_observation(self._given, START, self._row)
        self._put_mask(info, START, ended=False)

    def _reset(self, seed: int) -> Any:
        try:
            return self.env.reset(seed=seed, **self._options)
        except TypeError as error:
            if "reset() got an unexpected keyword" not in str(error):
                raise
            cure = "Define it as reset(self, *, seed=None, options=None), as Gymnasium does."
            raise SpaceError(str(error), cure) from None

    def _put_mask(self, info: Mapping[str, Any], time: int, ended: bool) -> None:
        """No action follows an episode's end, so then any mask will do."""
        if (find := self._find_mask) is None and self.spaces.options:
            validation.refuse_late_mask(info)
        if self.spaces.masked:
            try:
                self._table.put_mask(find and find(self._given, info), time, self._row)
            except SpaceError:
                if not ended:
                    raise
                self._table.put_mask(None, time, self._row)


def _digest(observed: Tree) -> int:
    return zlib.crc32(b"".join(x.tobytes() for x in leaves(observed)))
