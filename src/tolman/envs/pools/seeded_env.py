"""One Gymnasium environment, seeded episode by episode so that it can be restored."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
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
from tolman.envs.pools.validation import FLOAT32_MAX
from tolman.runtime.errors import SpaceError, TolmanError, suggest
from tolman.runtime.spaces import Box, Choice, Spaces, member, read
from tolman.runtime.trees import Tree, leaves, tree_map, unflatten

REPLAY_LIMIT = 100_000
"""The longest episode whose actions are kept for a restore."""


StepRow = tuple[Tree, np.ndarray | None, float, bool, bool, list[float] | None, bool]
"""The fields of an `Outcome`, and whether the step is valid. A plain tuple is quickest."""


@dataclass
class _SeededEpisode:
    """What it takes to play an episode again, and to know that it came out the same."""

    seed: int
    attributes: dict[str, Any]
    states: list[Any]
    """What the `StateHooks` gave just before the reset."""
    actions: list[tuple[Tree, int]] = field(default_factory=list)
    length: int = 0
    reward: float = 0.0
    columns: list[np.ndarray] = field(default_factory=list)
    """The actions before those in `actions`, as one array for each leaf of the action space."""


class SeededEnv:
    """An environment that gets a new seed for each episode, and records the actions since.

    Each episode's seed is `stride` more than the last one's, so no later one in a pool repeats it.
    """

    def __init__(self, env: GymEnv, spaces: Spaces, stride: int, tracked: Sequence[str]) -> None:
        self.env, self.spaces, self._stride, self._tracked = env, spaces, stride, tracked
        self.mask: np.ndarray | None = None
        self._attributes: dict[str, Any] = {}
        self._options: dict[str, Any] = {}
        self._find_mask: validation.MaskGetter | None = None
        self._episodes: list[
            _SeededEpisode
        ] = []  # The last two: one that has just begun proves nothing.
        self._hooks = StateHooks(env)

    def reset(self, seed: int, evaluating: bool = False) -> None:
        self._episodes = []
        seed_next_reset(self.env)
        options = find_attribute(layers_of(self.env), EVALUATION_OPTIONS) if evaluating else None
        self._options = {"options": options} if isinstance(options, Mapping) else {}
        self._begin(_SeededEpisode(seed % SEEDS, self._attributes, self._hooks.get()))
        space, action = self.spaces.observation, self.spaces.action
        is_plain = isinstance(space, Box) and not space.is_image and not self.spaces.masked
        is_plain = is_plain and space.offset is None
        self._plain_shape = space.shape if is_plain else None
        self._is_discrete = isinstance(action, Choice) and not action.shape
        self.mark_snapshot_point()

    def next_episode(self) -> None:
        seed = (self._episodes[-1].seed + self._stride) % SEEDS
        self._begin(_SeededEpisode(seed, self._attributes, self._hooks.get()))

    def step(self, actions: Tree, row: int) -> StepRow:
        """Take one row of a batch of actions.

        This runs once for each step of a run, so the usual case of each check is made in line.
        """
        action = actions[row] if self._is_discrete else member(self.spaces.action, actions, row)
        result = self.env.step(action)
        if type(result) is not tuple or len(result) != 5 or type(result[4]) is not dict:
            result = validation.unpack_step(result)
        obs, reward, terminated, truncated, info = result
        if type(reward) is not float or not -FLOAT32_MAX <= reward <= FLOAT32_MAX:
            reward = validation.read_reward(reward)
        terminated, truncated = bool(terminated), bool(truncated)
        is_plain = type(obs) is np.ndarray and obs.shape == self._plain_shape
        if is_plain and not (terminated or truncated or "action_mask" in info):
            # The pool checks that the whole batch is finite.
            self.obs, self._given = obs.astype(np.float32), obs
        else:
            self._observe(obs, info, ended=terminated or truncated)
        episode = self._episodes[-1]
        episode.length += 1
        episode.reward += reward
        if episode.length <= REPLAY_LIMIT:
            episode.actions.append((actions, row))
        tracked = [validation.read_tracked(info, x) for x in self._tracked] if info else None
        return self.obs, self.mask, reward, terminated, truncated, tracked, True

    def given(self) -> Tree:
        """The latest observation as the environment gave it or, in a game, each player's."""
        game = self.env.unwrapped
        return game.given if isinstance(game, Game) else self._given

    def idle(self) -> StepRow:
        """A step that did not happen."""
        return self.obs, self.mask, 0.0, False, False, None, False

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        """Have these, in their plain form, set at the next reset."""
        for name in attributes:
            if not self.env.has_wrapper_attr(name):
                nearest = suggest(name, (x for x in vars(self.env.unwrapped) if x[0] != "_"))
                raise TolmanError(f"set_env: the environment has no attribute {name!r}. {nearest}")
        self._attributes = {**self._attributes, **attributes}

    def mark_snapshot_point(self) -> None:
        """Note the point that `snapshot` describes. An episode only grows, so nothing is copied."""
        latest = self._episodes[-1]
        self._snapshot_point = self._episodes, latest.length, latest.reward, (self.obs, self.mask)

    def snapshot(self) -> Tree:
        (*earlier, latest), length, reward, observed = self._snapshot_point
        episodes = [self._pack(x, x.length, x.reward) for x in earlier]
        episodes.append(self._pack(latest, length, reward))
        return {"episodes": episodes, "attributes": self._attributes, "digest": _digest(observed)}

    def _pack(self, episode: _SeededEpisode, length: int, reward: float) -> Tree:
        """The first `length` steps of `episode`. Each action is moved into `columns` only once."""
        if length > REPLAY_LIMIT:
            episode.actions, episode.columns = [], []
        elif new := episode.actions[: length - sum(map(len, episode.columns[:1]))]:
            batches, rows = zip(*new, strict=True)
            taken = tree_map(
                lambda _, *each: np.array([x[row] for x, row in zip(each, rows, strict=True)]),
                self.spaces.action, *batches,
            )  # fmt: skip
            parts = filter(None, [episode.columns, leaves(taken)])
            episode.columns = [np.concatenate(x) for x in zip(*parts, strict=True)]
            del episode.actions[: len(new)]
        stored = {**vars(episode), "length": length, "reward": reward}
        stored["actions"] = stored.pop("columns")
        return stored

    def restore(self, snapshot: Tree) -> None:
        self._attributes = {**snapshot["attributes"]}
        try:
            for stored in snapshot["episodes"]:
                self._replay(stored)
            if _digest((self.obs, self.mask)) != snapshot["digest"]:
                raise InexactRestore("the same seed and actions gave another observation")
        except InexactRestore as error:
            hint = f", and {self._hooks.problem}" if self._hooks.problem else ""
            raise InexactRestore(f"{error}{hint}") from None
        except Exception as error:  # An episode that strays may meet an action that it forbids.
            raise InexactRestore(f"the same seed and actions raised {error!r:.100}") from error
        self._episodes = self._episodes[-len(snapshot["episodes"]) :]
        self.mark_snapshot_point()

    def _replay(self, stored: Tree) -> None:
        # Format 1 has the state of the outermost layer alone.
        states = stored["states"] if "states" in stored else [stored["state"]]
        self._hooks.set(states)
        if stored["length"] > REPLAY_LIMIT:
            raise InexactRestore(f"an episode ran for more than {REPLAY_LIMIT:,} steps")
        self._begin(_SeededEpisode(stored["seed"], stored["attributes"], states))
        for row in range(stored["length"]):
            ended = any(self.step(unflatten(self.spaces.action, stored["actions"]), row)[3:5])
            if ended and row + 1 < stored["length"]:
                raise InexactRestore("the same seed and actions ended an episode sooner")
        if self._episodes[-1].reward != stored["reward"]:
            raise InexactRestore("the same seed and actions gave other rewards")

    def _begin(self, episode: _SeededEpisode) -> None:
        for name, value in episode.attributes.items():
            self.env.set_wrapper_attr(name, from_plain(value))
        obs, info = validation.unpack_reset(self._reset(episode.seed))
        if not self._episodes and self.spaces.options:
            method = validation.mask_method(layers_of(self.env))
            self._find_mask = validation.mask_getter(obs, info, method)
            self.spaces = self.spaces.with_masks(self._find_mask is not None)
        self._episodes = [*self._episodes[-1:], episode]
        self._observe(obs, info, ended=False)

    def _reset(self, seed: int) -> Any:
        try:
            return self.env.reset(seed=seed, **self._options)
        except TypeError as error:
            if "reset() got an unexpected keyword" not in str(error):
                raise
            cure = "Define it as reset(self, *, seed=None, options=None), as Gymnasium does."
            raise SpaceError(str(error), cure) from None

    def _observe(self, obs: Any, info: Mapping[str, Any], ended: bool) -> None:
        self.obs, self._given = read(self.spaces.observation, obs), obs
        if (find := self._find_mask) is None and info and self.spaces.options:
            validation.refuse_late_mask(info)
        if self.spaces.masked:
            self.mask = validation.checked_mask(
                self.spaces, lambda: find and find(obs, info), ended, self.obs
            )


def _digest(observed: Tree) -> int:
    return zlib.crc32(b"".join(x.tobytes() for x in leaves(observed)))
