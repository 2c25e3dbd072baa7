"""What a few games of random moves show: the players' spaces, their teams and the state."""

from collections.abc import Sequence
from contextlib import closing, suppress
from typing import NamedTuple

import numpy as np

from tolman.envs.games.game import REWARD_OF, Game, View
from tolman.envs.games.teams import RandomGame, find_teams
from tolman.envs.playing import Play
from tolman.envs.source import EnvSource
from tolman.runtime.model.network import Proposal
from tolman.runtime.player import Given, Player, RandomPlayer, Turns
from tolman.runtime.spaces import Box, Spaces
from tolman.runtime.spaces.offsets import with_offsets
from tolman.runtime.trees import Tree, leaves, tree_map

TRIAL_STEPS = 1000
"""The usual length of a trial, and the longest that one game of it may last."""
_MOST_ROUNDS, _MOST_STEPS = 5000, 20_000
_LEAST_GAMES = 16


class GameTrial(NamedTuple):
    spaces: dict[str, Spaces]
    """Each player's, in the order of their seats."""
    takes_turns: bool
    teams: dict[str, str]
    """Each player's team."""
    teams_are_guessed: bool
    state_size: int
    """How many numbers `state()` gives, or 0 if there is none."""
    state_is_seen: bool
    """Whether the state is just the players' observations, one after another."""
    steps: int
    episodes: int
    rewards: np.ndarray
    """`[steps, players]`."""
    state_offset: np.ndarray | None
    """What keeps the changes of the state's large readings, if it has any."""


def try_game(source: EnvSource, least: int = TRIAL_STEPS, most: int = _MOST_STEPS) -> GameTrial:
    """At `least` so many steps, and up to `most` until the teams are settled.

    The seeds are always the same, so that a game is always read alike.
    """
    game: Game = source.stock.first
    keys, player = [f"{REWARD_OF}{x}" for x in game.players], _OwnDraws()
    round_length = len(game.players) if game.takes_turns else 1
    most = min(most, _MOST_ROUNDS * round_length)
    games: list[RandomGame] = []
    paid, states, steps, next_look = [], [], 0, least
    with closing(source), closing(source.open_pool(1, keys)) as pool:
        while True:
            play = Play(pool, player, len(games) // 2, f"of {source.name}")
            states.append(_state(game))
            if not games:
                state, seen = states[0], _joined(play.observations.obs)
            rewards, has_ended = _play_game(play, keys, min(TRIAL_STEPS, most - steps))
            rounds = np.add.reduceat(rewards, np.arange(0, len(rewards), round_length))
            games.append(RandomGame(rounds, has_ended))
            paid.append(rewards)
            states.append(_state(game))
            steps += len(rewards)
            is_due = steps >= next_look and (len(games) >= _LEAST_GAMES or steps >= TRIAL_STEPS)
            if is_due or steps >= most:
                teams, next_look = find_teams(game.players, games, game.takes_turns), 2 * steps
                if teams.is_settled or steps >= most:
                    break
    rewards, names = np.concatenate(paid), teams.names
    if not rewards.any() and _is_board_game(game):
        names = {x: x for x in game.players}
    return GameTrial(
        game.player_spaces,
        game.takes_turns,
        names,
        teams.is_guess,
        state.size,
        state.shape == seen.shape and np.allclose(state, seen),
        steps,
        sum(x.has_ended for x in games),
        rewards,
        _offset([x for x in states if x.shape == state.shape]),
    )


class _OwnDraws(Player):
    """Random moves that do not follow a game's seed, so that two games of one seed differ."""

    def __init__(self) -> None:
        self._rng = np.random.default_rng(0)

    def begin(self, spaces: Spaces, rows: np.ndarray, given: Given) -> Turns:
        self._turns = RandomPlayer().begin(spaces, rows, given)
        return self

    def act(
        self, obs: Tree, mask: np.ndarray | None, acting: np.ndarray, rng: np.random.Generator
    ) -> Proposal:
        return self._turns.act(obs, mask, acting, self._rng)

    def restart(self, ends: np.ndarray) -> None:
        pass


def _play_game(play: Play, keys: Sequence[str], most: int) -> tuple[np.ndarray, bool]:
    """The `[steps, players]` rewards of one game, and whether it ended within `most` steps."""
    rewards, has_ended = [], False
    while play.time < most and not has_ended:
        outcome = play.run(1).outcome
        assert outcome.tracked is not None
        rewards.append([outcome.tracked[key].item() for key in keys])
        has_ended = outcome.done.item()
    return np.array(rewards), has_ended


def _is_board_game(game: Game) -> bool:
    """Two players who take turns at legal moves are nearly always opponents."""
    is_masked = all(x.masked for x in game.player_spaces.values())
    return game.takes_turns and len(game.players) == 2 and is_masked


def _state(game: Game) -> np.ndarray:
    with suppress(Exception):  # A game that has ended may have no state.
        state = np.array(game.game.state()).ravel()
        if np.isfinite(state.astype(np.float32)).all():
            return state if state.dtype.kind in "if" else state.astype(float)
    return np.zeros(0)


def _offset(states: Sequence[np.ndarray]) -> np.ndarray | None:
    samples = np.array(states)
    if not samples.size:
        return None
    space: Box = with_offsets(Box(samples.min(axis=0), samples.max(axis=0)), samples)
    return space.offset


def _joined(view: View) -> np.ndarray:
    return np.concatenate(leaves(tree_map(np.ravel, view.obs)))
