"""What `auto` chooses for a game."""

from collections.abc import Mapping
from typing import Any

from tolman.core.protocols import Agent, Learner
from tolman.envs.source import EnvSource
from tolman.training.auto.choice import AutoRecord, require_settings
from tolman.training.games.roster import Roster
from tolman.training.setup import presets


def choose_for_game(
    source: EnvSource, roster: Roster, steps: int, overrides: Mapping[str, Any]
) -> tuple[Agent | Learner, AutoRecord]:
    name, chosen = "ppo", dict[str, Any]()
    reason = "auto chose PPO, because it keeps up with other players that are learning too."
    require_settings(name, overrides)
    agent = presets.fitted_agent(
        name, source, presets.defaults_for(name, source) | chosen, overrides
    )
    return agent, AutoRecord(reasons=(reason,), trial_steps=0)
