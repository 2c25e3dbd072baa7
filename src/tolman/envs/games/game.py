"""A game as one Gymnasium environment, so that pools, workers, resume and videos serve it too.

Its action has a part for every player, and those of players who are not to move are ignored. Its
observation is a `View` of all the players, already checked and in the form that experience holds.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from tolman.envs.pools.validation import read_reward, read_tracked
from tolman.envs.spaces import convert_spaces
from tolman.runtime.errors import SpaceError, TolmanError
from tolman.runtime.masks import allowed_actions
from tolman.runtime.model.encoders import zero_observations
from tolman.runtime.spaces import Choice, RowChoice, Spaces, read
from tolman.runtime.spaces.offsets import with_offsets_of
from tolman.runtime.trees import Tree, leaves, tree_map

PettingZooEnv = Any
"""A `ParallelEnv` or an `AECEnv`. Tolman does not import PettingZoo."""

REWARD_OF = "reward of "
"""With a player's name after it, the `info` key of what that player was paid in this step.

Unlike a `View`'s reward it never waits for a turn, so a game that is cut short owes nothing.
"""
STATE_OFFSET = "tolman.state_offset"
"""The attribute that sets what is taken from `state()` before it is rounded to `float32`."""
_MOST_PLAYERS = 1024


class View(NamedTuple):
    """A game after one step. The flags and the reward have an entry for each player."""

    obs: dict[str, Tree]
    """What each player last saw."""
    acting: np.ndarray
    reward: np.ndarray
    """In turns, a player gets all that it earned since its last move when it is next called."""
    terminated: np.ndarray
    truncated: np.ndarray
    state: np.ndarray | None


@dataclass(frozen=True)
class ViewSpace:
    """What stands for the space of a `View`. The game has checked each part of one."""

    size: int
    is_image: bool
    stored_dtype = np.float32

    @property
    def shape(self) -> tuple[int]:
        return (self.size,)

    def read(self, view: View, *_: object) -> View:
        return view


class Game(gymnasium.Env[View, dict[str, Any]], ABC):
    takes_turns: bool
    _from_reset: tuple[np.ndarray, np.ndarray] | None

    def __init__(self, env: PettingZooEnv, ignore_keys: Sequence[str], reads_state: bool) -> None:
        ids = list(getattr(env, "possible_agents", ()))
        if not 0 < len(ids) <= _MOST_PLAYERS:
            raise TolmanError(
                f"The game has {len(ids):,} possible_agents. Set that attribute in its "
                f"constructor, to a list of all its players: from 1 to {_MOST_PLAYERS:,}."
            )
        self.game, self._ids, self._reads_state = env, ids, reads_state
        self._pettingzoo = getattr(env, "unwrapped", env)
        self.players = [str(x) for x in ids]
        self._seats = {player: seat for seat, player in enumerate(ids)}
        given = [(env.observation_space(x), env.action_space(x)) for x in ids]
        whole: list[Any] = [gymnasium.spaces.Tuple(x) for x in zip(*given, strict=True)]
        self.observation_space, self.action_space = whole
        self._spaces = [_converted(*x, ignore_keys) for x in zip(self.players, given, strict=True)]
        blanks = (zero_observations(x.observation) for x in self._spaces)
        self._unseen = dict(zip(self.players, blanks, strict=True))
        self._all_allowed = [np.ones(x.options, bool) for x in self._spaces]
        self.metadata = getattr(env, "metadata", {})
        self._gives_masks: bool | None = None
        self._state_offset: np.ndarray | None = None
        for name in ("get_state", "set_state"):
            if hook := getattr(self._pettingzoo, name, None):
                setattr(self, name, hook)

    @property
    def player_spaces(self) -> dict[str, Spaces]:
        """Whether they are masked is known only after `reset`."""
        masked = (x.with_masks(bool(self._gives_masks and x.options)) for x in self._spaces)
        return dict(zip(self.players, masked, strict=True))

    @property
    def spaces(self) -> Spaces:
        """Those of the whole game. Its mask is the players' masks, one after another."""
        seen = [leaf for x in self._spaces for leaf in leaves(x.observation)]
        view = ViewSpace(sum(x.size for x in seen), any(x.is_image for x in seen))
        actions = {name: x.action for name, x in self.player_spaces.items()}
        return Spaces(view, tree_map(_without_rows, actions))

    def use_offsets(self, offsets: Mapping[str, Tree]) -> None:
        """Read each player's observations with the offsets of its space among these."""
        self._spaces = [
            replace(x, observation=with_offsets_of(offsets.get(player), x.observation))
            for player, x in zip(self.players, self._spaces, strict=True)
        ]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[View, dict[str, Any]]:
        self._obs, self.given = {**self._unseen}, dict[str, Any]()
        self._finished: set[Hashable] = set()
        self._owed = np.zeros(len(self._ids))
        self._blank_step()
        self._begin(self.game.reset(seed=seed, options=options))
        self._from_reset = self._reward, self._paid
        if not self._acting.any():
            raise SpaceError("No player is to move after reset", "Set agents in reset.")
        return self._view(), self._info()

    def step(self, action: dict[str, Any]) -> tuple[View, float, bool, bool, dict[str, Any]]:
        seats = self._acting.nonzero()[0].tolist()
        self._blank_step()
        self._play({self._ids[seat]: action[self.players[seat]] for seat in seats})
        if self._from_reset is not None:  # A reset has no reward, so the first step gives it.
            self._reward += self._from_reset[0]
            self._paid += self._from_reset[1]
            self._from_reset = None
        if not self._acting.any():  # Only a player that never joined can still be owed anything.
            self._reward += self._owed
        reward = float(self._reward.sum()) / len(self._ids)
        return self._view(), reward, not self._acting.any(), False, self._info()

    def render(self) -> Any:
        return self.game.render()

    def close(self) -> None:
        getattr(self.game, "close", lambda: None)()

    def has_wrapper_attr(self, name: str) -> bool:
        return name == STATE_OFFSET or hasattr(self._pettingzoo, name)

    def set_wrapper_attr(self, name: str, value: object, *, force: bool = True) -> bool:
        if name == STATE_OFFSET:
            self._state_offset = np.asarray(value)
        else:
            setattr(self._pettingzoo, name, value)
        return True

    @abstractmethod
    def _begin(self, result: object) -> None:
        """Call `_called` for each player that is to move after `reset`, which gave `result`."""

    @abstractmethod
    def _play(self, actions: dict[Hashable, Any]) -> None:
        """Step the game, `_pay` its rewards, and call `_called` for each player that has ended or
        is to move."""

    def _find_masks(self, infos: Sequence[object]) -> None:
        if self._gives_masks is None:
            in_info = any(isinstance(x, Mapping) and "action_mask" in x for x in infos)
            self._gives_masks = in_info or any(x.mask_in_observation for x in self._spaces)

    def _pay(self, rewards: Mapping[Hashable, object]) -> None:
        """Each player is owed its reward until it is next called."""
        for player, given in rewards.items():
            if not (reward := reward_of(player, given)):
                continue
            if player not in self._seats:
                cure = "Add it to the rewards of the players that earned it."
                raise SpaceError(
                    f"A reward of {reward:g} is for {player!r}, which is no player", cure
                )
            if player in self._finished:
                cure = (
                    "It cannot learn from that. Keep it in agents, with no termination or "
                    "truncation, until its last reward, or give it no reward once it has finished."
                )
                raise SpaceError(
                    f"The player {player!r} had finished, and is paid {reward:g}", cure
                )
            self._paid[self._seats[player]] += reward
            self._owed[self._seats[player]] += reward

    def _called(
        self, player: Hashable, obs: Any, terminated: bool, truncated: bool, info: Any
    ) -> None:
        """Take what the game says to one player. One that has terminated may have no `obs`."""
        seat = self._seat(player)
        name, spaces = self.players[seat], self._spaces[seat]
        self._reward[seat], self._owed[seat] = self._owed[seat], 0
        try:
            if not (terminated and obs is None):
                self._obs[name], self.given[name] = read(spaces.observation, obs), obs
            if terminated or truncated:
                self._finished.add(player)
                (self._terminated if terminated else self._truncated)[seat] = True
            else:
                self._acting[seat] = True
                self._read_mask(seat, obs, info)
        except SpaceError as error:
            raise error.at(f"for the player {player!r}") from None
        self._infos.append(info)

    def _seat(self, player: Hashable) -> int:
        if player not in self._seats:
            raise SpaceError(f"The player {player!r} is not in possible_agents", "List it there.")
        if player in self._finished:
            cure = (
                "Remove a finished player from agents. A player that comes back needs a new name."
            )
            raise SpaceError(f"The player {player!r} had finished, and has returned", cure)
        return self._seats[player]

    def _read_mask(self, seat: int, obs: Any, info: Any) -> None:
        spaces = self._spaces[seat]
        mask = info.get("action_mask") if isinstance(info, Mapping) else None
        mask = obs["action_mask"] if mask is None and spaces.mask_in_observation else mask
        if spaces.options and (mask is not None) != bool(self._gives_masks):
            cure = "Give one to every player that is to move, from the first reset on."
            raise SpaceError(f"The action mask {'is missing' if mask is None else 'is new'}", cure)
        if spaces.options and (mask is not None or spaces.picks):
            self._masks[seat] = allowed_actions(spaces, mask, self._obs[self.players[seat]])

    def _blank_step(self) -> None:
        count = len(self._ids)
        self._acting, self._terminated, self._truncated = np.zeros((3, count), bool)
        self._reward, self._paid = np.zeros(count), np.zeros(count)
        self._masks: dict[int, np.ndarray] = {}
        self._infos: list[object] = []

    def _view(self) -> View:
        state = None
        if self._reads_state:
            state = np.asarray(self.game.state()).ravel()
            if self._state_offset is not None:
                state = state - self._state_offset
            state = state.astype(np.float32)
            if not np.isfinite(state).all():
                raise SpaceError("state() is NaN or infinite", "It must be finite.")
        flags = self._terminated, self._truncated
        return View({**self._obs}, self._acting, self._reward, *flags, state)

    def _info(self) -> dict[str, Any]:
        info = _Info(infos=self._infos, reward=self._paid, players=self.players)
        if any(x.picks or (self._gives_masks and x.options) for x in self._spaces):
            masks = [self._masks.get(*pair) for pair in enumerate(self._all_allowed)]
            info["action_mask"] = np.concatenate(masks)
        return info


class _Info(dict[str, Any]):
    """A tracked key is the mean over the players whose own `info` has it in this step."""

    def get(self, key: str, default: object = None) -> object:
        if key.startswith("tolman."):  # One of Tolman's own wrappers has added it.
            return super().get(key, default)
        if key.startswith(REWARD_OF):
            return self["reward"][self["players"].index(key.removeprefix(REWARD_OF))]
        infos = (x for x in self["infos"] if isinstance(x, Mapping) and key in x)
        values = [read_tracked(info, key) for info in infos]
        return fmean(values) if values else default


def reward_of(player: Hashable, given: object) -> float:
    try:
        return read_reward(given)
    except SpaceError as error:
        raise error.at(f"for the player {player!r}") from None


def _converted(player: str, given: tuple[Any, Any], ignore_keys: Sequence[str]) -> Spaces:
    try:
        return convert_spaces(*given, ignore_keys)
    except TolmanError as error:
        raise TolmanError(f"For the player {player!r}: {error}") from None


def _without_rows(leaf: Any) -> Any:
    return Choice(leaf.counts, leaf.start) if isinstance(leaf, RowChoice) else leaf
