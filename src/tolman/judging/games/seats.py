"""Acting for all the players of a pool of games. Each row is one player in one game."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np

from tolman.envs.games.game import View
from tolman.envs.pools.pool import Observations
from tolman.envs.spaces import require_same_spaces
from tolman.judging.players import PolicyPlayer, PolicyTurns, find_player
from tolman.runtime.errors import SpaceError, TolmanError
from tolman.runtime.player import Given, Player, Turns, random_actions
from tolman.runtime.policy import Policy
from tolman.runtime.policy_map import IDENTITY, PolicyMap, with_identity
from tolman.runtime.spaces import Spaces
from tolman.runtime.spaces.offsets import rebased, same_offsets, with_offsets_of
from tolman.runtime.trees import Tree, tree_map

T = TypeVar("T", bound=Turns)


class SeatRows:
    """Some players with equal spaces, each in some of the games.

    Their observations get the offsets of the space `observed`, if that is given.
    """

    def __init__(
        self, every: Mapping[str, Spaces], games: Mapping[str, np.ndarray], observed: Tree = None
    ) -> None:
        self.games, self.spaces = games, every[next(iter(games))]
        spaces = {player: every[player].observation for player in games}
        pairs = {player: (x, with_offsets_of(observed, x)) for player, x in spaces.items()}
        self._rebasing = {player: x for player, x in pairs.items() if not same_offsets(*x)}
        seats = {player: seat for seat, player in enumerate(every)}
        edges = np.cumsum([0, *(x.options for x in every.values())])
        self._options = {x: slice(edges[seats[x]], edges[seats[x] + 1]) for x in games}
        self.game = np.concatenate(list(games.values()))
        self.seat = np.concatenate([np.full(len(x), seats[name]) for name, x in games.items()])

    def __len__(self) -> int:
        return len(self.game)

    def of(self, by_seat: np.ndarray) -> np.ndarray:
        """From `[..., games, players]` to `[..., rows]`."""
        return by_seat[..., self.game, self.seat]

    def observations(self, view: View, mask: np.ndarray | None, axis: int = 0) -> Observations:
        """The rows' own. `axis` is the one that runs over the games."""

        def joined(*parts: np.ndarray) -> np.ndarray:
            pairs = zip(parts, self.games.values(), strict=True)
            return np.concatenate([part.take(games, axis) for part, games in pairs], axis)

        seen = view.obs | {x: rebased(view.obs[x], *pair) for x, pair in self._rebasing.items()}
        obs = tree_map(joined, *(seen[player] for player in self.games))
        if mask is None or not self.spaces.masked:
            return Observations(obs, None)
        return Observations(obs, joined(*(mask[..., x] for x in self._options.values())))

    def put(self, joint: dict[str, Tree], actions: Tree) -> None:
        """Write the rows' actions into those of the whole pool."""
        first = 0
        for player, games in self.games.items():
            own, first = slice(first, first + len(games)), first + len(games)
            tree_map(lambda x, new: x.__setitem__(games, new[own]), joint[player], actions)  # noqa: B023


class Seats(Generic[T]):
    """One player's turns in some rows. With an `identity`, each row is told whom it plays."""

    def __init__(
        self, rows: SeatRows, turns: T, identity: tuple[np.ndarray, bool] | None = None
    ) -> None:
        self.rows, self.turns, self._identity = rows, turns, identity

    def observations(self, view: View, mask: np.ndarray | None, axis: int = 0) -> Observations:
        obs, mask = self.rows.observations(view, mask, axis)
        if self._identity is not None:
            numbers, is_dictionary = self._identity
            numbers = np.broadcast_to(numbers, (*view.acting.shape[:axis], len(numbers))).copy()
            obs = with_identity(obs, numbers, is_dictionary)
        return Observations(obs, mask)

    def act(self, view: View, mask: np.ndarray | None, rng: np.random.Generator) -> Tree:
        self.seen = self.observations(view, mask)
        try:
            self.proposal = self.turns.act(*self.seen, self.rows.of(view.acting), rng)
        except SpaceError as error:
            raise error.at(f"for the player {next(iter(self.rows.games))!r}") from None
        return self.proposal.action


class Seating:
    """Everyone who plays a pool of games.

    The policies act at every step, so that learning finds arrays of one shape. The others are asked
    only if one of their rows is to move.
    """

    def __init__(self, every: Mapping[str, Spaces], size: int, seats: Sequence[Seats[Any]]):
        rng, self._seats = np.random.default_rng(0), seats
        self._blank = {player: random_actions(x, None, size, rng) for player, x in every.items()}
        self.of_policies = [x for x in seats if isinstance(x.turns, PolicyTurns)]

    def act(self, view: View, mask: np.ndarray | None, rng: np.random.Generator) -> Tree:
        joint = tree_map(np.copy, self._blank)
        for seats in self._seats:
            if seats in self.of_policies or seats.rows.of(view.acting).any():
                seats.rows.put(joint, seats.act(view, mask, rng))
        return joint

    def restart(self, ends: np.ndarray | None) -> None:
        if ends is not None and ends.any():
            for seats in self._seats:
                seats.turns.restart(ends[seats.rows.game])


def fixed_players(options: Mapping[str, object]) -> dict[str, Player]:
    """A player that is given for several seats is copied for each."""
    players = {}
    for name, option in options.items():
        same = [x for x in options.values() if x is option or (type(x) is str and x == option)]
        player = find_player(option, in_game=True)
        players[name] = player.copy() if len(same) > 1 else player
    return players


def seated(
    player: Player, every: Mapping[str, Spaces], games: Mapping[str, np.ndarray], given: Given
) -> list[Seats[Any]]:
    """`player`, in the place of each of the players in `games`, in those games."""
    if isinstance(player, PolicyPlayer) and isinstance(player.trained, PolicyMap):
        return list(seated_policies(player.trained, every, games, player.explores).values())
    found = []
    for name, numbers in games.items():
        if player.policy is not None:
            _require_fit(player.policy, every[name], name, None)
        rows, own = SeatRows(every, {name: numbers}), player.copy() if len(games) > 1 else player
        seen = partial(_given_to, name, numbers, given)
        found.append(Seats(rows, own.begin(rows.spaces, np.ones(len(rows), bool), seen)))
    return found


def _given_to(player: str, games: np.ndarray, given: Given, row: int) -> Tree:
    return given(int(games[row]))[player]


def seated_policies(
    policies: PolicyMap,
    every: Mapping[str, Spaces],
    games: Mapping[str, np.ndarray],
    explores: bool,
) -> dict[str, Seats[PolicyTurns]]:
    """By the policies' names. A policy that is the only one may also take the seats of others."""
    is_alone = len(policies.policies) == 1 and not policies.identified
    names = {player: policies.name_for(None if is_alone else player) for player in games}
    found = {}
    for name in dict.fromkeys(names.values()):
        own, policy = {x: games[x] for x in games if names[x] == name}, policies.policies[name]
        identity = None
        if name in policies.identified:
            numbers = [np.full(len(x), policies.number_of(player)) for player, x in own.items()]
            identity = np.concatenate(numbers).astype(np.int32), policies.identified[name]
        for player in own:
            _require_fit(policy, every[player], player, policies.identified.get(name))
        rows = SeatRows(every, own, policies.own_spaces(name).observation)
        found[name] = Seats(rows, PolicyTurns(policy, len(rows), explores), identity)
    return found


def _require_fit(policy: Policy, spaces: Spaces, player: str, is_dictionary: bool | None) -> None:
    trained = policy.network.spaces
    if is_dictionary is not None:
        if is_dictionary != isinstance(spaces.observation, dict):
            raise TolmanError(f"The policy of {player!r} was trained on other observations.")
        seen = with_identity(spaces.observation, trained.observation[IDENTITY], is_dictionary)
        spaces = Spaces(seen, spaces.action)
    require_same_spaces(trained, spaces, f"the player {player!r}")
