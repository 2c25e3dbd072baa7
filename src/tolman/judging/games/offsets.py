"""A game reads each player's observations with the offsets of the policy that plays it."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from tolman.envs.source import EnvSource
from tolman.judging.games.roster import Roster
from tolman.judging.games.seats import fixed_players
from tolman.judging.players import PolicyPlayer
from tolman.runtime.player import Player
from tolman.runtime.spaces import Spaces
from tolman.runtime.spaces.offsets import with_offsets_of
from tolman.runtime.trees import Tree


def observed_by(player: Player, seats: Iterable[str]) -> dict[str, Tree]:
    """The observation space of its policy for each of those seats that it has one for."""
    return {seat: x.observation for seat, x in _spaces_of(player, seats).items()}


def taken_by(player: Player, seats: Iterable[str]) -> dict[str, Tree]:
    """As `observed_by`, for the action space."""
    return {seat: x.action for seat, x in _spaces_of(player, seats).items()}


def _spaces_of(player: Player, seats: Iterable[str]) -> dict[str, Spaces]:
    if not isinstance(player, PolicyPlayer):
        return {}
    return {seat: x for seat in seats if (x := player.trained.spaces_for(seat))}


def with_seat_offsets(
    source: EnvSource, roster: Roster, observed: Mapping[str, Tree]
) -> tuple[EnvSource, Roster]:
    """With the offsets of the `observed` spaces, and those of any fixed player's policy."""
    offsets = {**observed}
    for seat, player in fixed_players(roster.fixed).items():
        offsets |= observed_by(player, [seat])
    spaces = {
        seat: replace(x, observation=with_offsets_of(offsets.get(seat), x.observation))
        for seat, x in roster.trial.spaces.items()
    }
    trial = roster.trial._replace(spaces=spaces)
    return source.with_offsets_of(offsets), replace(roster, trial=trial)
