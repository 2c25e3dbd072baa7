"""What `auto` chooses for a game."""

from typing import Any

from tolman.auto.plan import Part, Plan
from tolman.auto.simulator import is_discrete
from tolman.core.schedules import Schedule
from tolman.envs.source import EnvSource
from tolman.judging.games.roster import Roster
from tolman.training.settings import presets

MANY_MOVES = 100_000
"""DQN is far ahead in a shorter run on a board game. In longer ones, PPO learns as much, sooner."""
_WIDE = 64
"""A player that sees more numbers than this gets wider layers."""


def plans_for_game(source: EnvSource, roster: Roster, steps: int) -> list[Plan]:
    """The favourite first."""
    ppo = _ppo(source, roster)
    memory = {"memory": "gru", "memory_size": 32}
    recurrent = ppo.with_part(memory, "It has a memory.", "PPO with a memory")
    if not is_discrete(source.spaces):
        return [ppo, recurrent]
    reason = f"auto chose DQN, whose replay makes the most of {steps:,} moves."
    dqn = Plan("dqn", reason, [Part(presets.defaults_for("dqn", source))], label="DQN")
    if not (roster.is_contest and roster.trial.takes_turns):
        return [ppo, recurrent, dqn]
    return [dqn, ppo, recurrent] if steps < MANY_MOVES else [ppo, dqn, recurrent]


def _ppo(source: EnvSource, roster: Roster) -> Plan:
    trial = roster.trial
    moves = trial.steps / max(trial.episodes, 1) / (len(trial.spaces) if trial.takes_turns else 1)
    is_wide = source.spaces.observation.size / len(trial.spaces) > _WIDE
    chosen: dict[str, Any] = {
        "num_envs": 16,
        "rollout_steps": 64 if roster.is_contest else 32,
        "activation": "relu",
        "hidden": (256, 256) if is_wide else (128, 128),
        "epochs": 4 if roster.is_contest else 8,
        "gamma": round(1 - 1 / min(max(2 * moves, 20), 100), 3),
        "gae_lambda": 0.8,
    }
    parts = [Part(chosen)]
    if roster.is_contest:
        reason = "It stays random for long, so that it also meets positions off its usual path."
        parts.append(
            Part({"entropy_weight": Schedule(0.2, 0.02)} if source.spaces.options else {}, reason)
        )
    elif source.spaces.options:
        parts.append(Part({"entropy_weight": Schedule(0.05, 0.005)}))
    if source.spaces.observation.is_image:
        parts.append(Part(presets.defaults_for("ppo", source)))
    return Plan(
        "ppo", "auto chose PPO, which keeps up with players that learn too.", parts, label="PPO"
    )
