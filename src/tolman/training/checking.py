"""Trying an environment with random actions, to say what training would meet.

A warning says that something is wrong. A note says something that a correct environment may do.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tolman.agents import AGENTS
from tolman.agents.complete import complete
from tolman.core.records import Outcome
from tolman.envs.adapters.goal_check import RewardCheck
from tolman.envs.adapters.goal_task import has_goals, with_goals
from tolman.envs.checker import gymnasium_complaints
from tolman.envs.games.trial import TRIAL_STEPS, try_game
from tolman.envs.independence import try_copies
from tolman.envs.offsets import probe_offsets
from tolman.envs.playing import Play
from tolman.envs.source import EnvSource, require_known_arguments
from tolman.envs.types import EnvLike, WrapperLike
from tolman.envs.watching import MOST_STEPS, with_watched_wrappers
from tolman.judging.games.roster import Roster, listed
from tolman.judging.options import PATIENCE
from tolman.ops.draws import as_key, key_bits
from tolman.runtime.errors import TolmanError
from tolman.runtime.player import RandomPlayer
from tolman.runtime.redaction import hiding_secrets
from tolman.runtime.spaces import Box, Spaces
from tolman.runtime.trees import Tree, leaves, merge_steps, named_leaves, tree_map
from tolman.training.loops.loop import first_state
from tolman.training.settings.presets import build_preset, make_agent
from tolman.training.tasks.copies import SEPARATE_MEMBERS, sharing_warning, state_warnings

STEPS = 2000
SECONDS = 5.0
_REPEATED_STEPS = 200
_TRIAL_LENGTH = 32
_STRIDE = 200


class _RandomSteps(NamedTuple):
    """`[T, N]` random steps."""

    obs: Tree
    outcome: Outcome
    valid: np.ndarray
    spaces: Spaces
    seconds: float
    """The time that the environment took."""
    never_ends: bool
    """Whether the first episode was followed to where evaluation gives up, and had not ended."""


@hiding_secrets()
def check_up(
    env: EnvLike,
    env_args: Mapping[str, Any] | None = None,
    wrappers: Sequence[WrapperLike] = (),
    ignore_keys: Sequence[str] = (),
) -> dict[str, Any]:
    """Facts about an environment, `notes` and `warnings`. What would stop training is raised."""
    require_known_arguments(env, env_args)
    with closing(EnvSource.of(env, env_args, wrappers, ignore_keys=ignore_keys)) as source:
        source = with_watched_wrappers(source, MOST_STEPS, SECONDS)
        report = _check_game(source) if source.players else _check_simulator(source)
    if names := ", ".join(source.transforming_wrappers):
        report["notes"].append(f"Wherever the policy acts, it will need these wrappers: {names}.")
    return report


def _check_simulator(source: EnvSource) -> dict[str, Any]:
    source = probe_offsets(source)
    play = _play(source, STEPS, waits_for_end=True)
    speed, rewards = int(play.valid.sum()) / play.seconds, play.outcome.reward[play.valid]
    findings = try_copies(source, int(min(_TRIAL_LENGTH, max(4, speed))))
    repeats = _repeats(source, play)
    warnings = [
        *_episode_warnings(source, play),
        *_scale_warnings(play),
        *_goal_warnings(source, play),
        *_copy_warnings(replace(source, findings=findings), repeats),
        *(f"Gymnasium's checker: {text}" for text in gymnasium_complaints(source)),
    ]
    return {
        "environment": source.name,
        "loop": "compiled" if source.kind == "jax" else "host",
        "observation": _described(play.spaces.observation),
        "action": _described(play.spaces.action),
        "masks": play.spaces.masked,
        "steps_per_second": round(speed),
        "episodes_ended": int(play.outcome.done.sum()),
        "rewards": f"{rewards.min():.4g} to {rewards.max():.4g}",
        "seeding_repeats": repeats,
        "agents": [name for name in AGENTS if fits(name, source, play.spaces)],
        "notes": list(_notes(play)),
        "warnings": warnings,
    }


def _check_game(source: EnvSource) -> dict[str, Any]:
    """A game that breaks PettingZoo's rules raises an error."""
    began = time.perf_counter()
    trial = try_game(source)
    roster = Roster.of(trial, {}, trial.teams)
    seconds, findings = time.perf_counter() - began, try_copies(source, _TRIAL_LENGTH)
    notes = []
    if not trial.episodes:
        notes.append(f"The first game lasted more than {TRIAL_STEPS:,} steps.")
    if trial.teams_are_guessed:
        notes.append("Random moves earned too few rewards, so the teams are a guess.")
    return {
        "environment": source.name,
        "game": "turn-based" if trial.takes_turns else "parallel",
        "teams": [listed(side) for side in roster.sides.values()],
        "observation": _described_by_player(roster, "observation"),
        "action": _described_by_player(roster, "action"),
        "masks": any(x.masked for x in trial.spaces.values()),
        "state": f"{trial.state_size} numbers" if trial.state_size else "none",
        "steps_per_second": round(trial.steps / seconds),
        "episodes_ended": trial.episodes,
        "rewards": f"{trial.rewards.min():.4g} to {trial.rewards.max():.4g}",
        "seeding_repeats": findings.repeats,
        "agents": [name for name in AGENTS if name != "hiro" and _fits_game(name, roster)],
        "notes": notes,
        "warnings": list(_copy_warnings(replace(source, findings=findings), findings.repeats)),
    }


def _described_by_player(roster: Roster, part: str) -> dict[str, str]:
    return {
        f"{listed(members)}: {path}".strip(): str(leaf)
        for name, members in roster.members.items()
        for path, leaf in named_leaves(getattr(roster.spaces(name), part))
    }


def _fits_game(name: str, roster: Roster) -> bool:
    key = as_key(key_bits(np.random.default_rng(0)))
    try:
        for policy in roster.members:
            complete(make_agent(name, {})).init(key, roster.spaces(policy))
    except TolmanError:
        return False
    return True


def _copy_warnings(source: EnvSource, repeats: bool) -> Iterator[str]:
    yield from state_warnings(source)
    if source.findings and source.findings.shares_simulator:
        cure = "Train with workers, or it will use one copy."
        yield f"{sharing_warning(source)} {SEPARATE_MEMBERS if source.kind == 'vector' else cure}"
    if not repeats:
        yield (
            "The same seed and actions gave different results, so runs will not repeat or resume "
            "exactly. Draw random numbers only from a generator that reset makes from its seed. "
            "In Gymnasium, call super().reset(seed=seed), and draw from self.np_random."
        )


def _play(source: EnvSource, steps: int, waits_for_end: bool = False) -> _RandomSteps:
    """Random allowed actions, from seed 0. Steps past `steps` only look for an episode's end."""
    # Gymnasium's own tasks all have ends, though random actions may not find them.
    is_known = source.recipe.spec is not None and source.is_known_independent
    most, parts = _patience(source) if waits_for_end and not is_known else 0, []
    with closing(source.open_pool(1)) as pool:
        play = Play(pool, RandomPlayer(), 0, f"of {source.name}")
        while play.time < steps and play.seconds < SECONDS:
            parts.append(play.keep(1)[1:])
        seen, _, outcome, valid = tree_map(lambda *pieces: np.concatenate(pieces), *parts)
        seconds, has_ended = play.seconds, outcome.done.any()
        while not has_ended and play.time < most and play.seconds < SECONDS:
            has_ended = play.run(_STRIDE).outcome.done.any()
    never_ends = not has_ended and 0 < most <= play.time
    return _RandomSteps(seen.obs, outcome, valid, pool.spaces, max(seconds, 1e-9), never_ends)


def _patience(source: EnvSource) -> int:
    return max(PATIENCE, 2 * (source.time_limit or 0))


def _repeats(source: EnvSource, first: _RandomSteps) -> bool:
    second = _play(source, min(len(first.valid), _REPEATED_STEPS))
    length = min(len(first.valid), len(second.valid))
    # What `info` reports may be a timing, and changes nothing that is learned.
    pairs = (leaves(play.outcome._replace(tracked=None)) for play in (first, second))
    return all(np.array_equal(a[:length], b[:length]) for a, b in zip(*pairs, strict=True))


def _described(space: Tree) -> dict[str, str]:
    return {
        path: f"{leaf}{', an image' if leaf.is_image else ''}" for path, leaf in named_leaves(space)
    }


def fits(name: str, source: EnvSource, spaces: Spaces) -> bool:
    try:
        agent = complete(build_preset(name, source, {}))
        first_state(agent, source, 0, spaces)
    except TolmanError:
        return False
    return True


def _constant_reward(play: _RandomSteps) -> str | None:
    rewards = play.outcome.reward[play.valid]
    if np.ptp(rewards) or play.outcome.terminated.any():
        return None
    return f"Every reward was {rewards[0]:g}, so random actions gave nothing to learn from."


def _notes(play: _RandomSteps) -> Iterator[str]:
    if not play.never_ends and (constant := _constant_reward(play)):
        yield f"{constant} Learning may need many steps, or a reward for progress."
    if not play.never_ends and not play.outcome.done.any():
        yield f"The first episode lasted more than {len(play.valid):,} steps."


def _episode_warnings(source: EnvSource, play: _RandomSteps) -> Iterator[str]:
    if play.never_ends:
        yield (
            f"No episode ended in {_patience(source):,} steps, and one that never ends has no "
            "return. Report a time limit as truncated, or train with --eval-max-steps."
        )
        yield from filter(None, [_constant_reward(play)])


def _goal_warnings(source: EnvSource, play: _RandomSteps) -> Iterator[str]:
    if has_goals(source):
        try:
            check = RewardCheck(with_goals(play.spaces, source).goals, source.name)
            check(play.obs, play.outcome, play.valid)
        except TolmanError as error:
            yield str(error)


def _scale_warnings(play: _RandomSteps) -> Iterator[str]:
    spaces = play.spaces
    stored = leaves(merge_steps(play.outcome.next_obs), like=spaces.observation)
    for (path, leaf), seen in zip(named_leaves(spaces.observation), stored, strict=True):
        if isinstance(leaf, Box) and not leaf.is_image:
            yield from _column_warnings(f"Observation{path}", leaf, seen)


def _column_warnings(name: str, leaf: Box, stored: np.ndarray) -> Iterator[str]:
    seen = leaf.restore(stored)
    slack = 1e-6 * np.abs(stored)
    if (outside := ((seen + slack < leaf.low) | (seen - slack > leaf.high)).any(axis=0)).any():
        yield f"{name}{_places(outside)} went outside the bounds of its space, and is not clipped."


def _places(flags: np.ndarray) -> str:
    places = [str(index.tolist()) for index in np.argwhere(flags)] if flags.ndim else [""]
    return ", ".join(places[:4]) + (f" and {len(places) - 4} more" if places[4:] else "")
