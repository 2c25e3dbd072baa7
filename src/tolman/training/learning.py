"""An agent at work in its loop: all that an iteration changes, and all that a checkpoint holds."""

import math
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from tolman.core.protocols import Agent
from tolman.core.records import Clock, clock_at
from tolman.envs.pools.pool import InexactRestore
from tolman.runtime.errors import warn
from tolman.runtime.io.files import reading
from tolman.runtime.policy import Policy
from tolman.runtime.trees import Tree
from tolman.training.counters import Counters
from tolman.training.evaluation.episodes import Episodes
from tolman.training.loops.loop import Loop, diverged, on_host
from tolman.training.seeds import Stream, first_episode_seed, random_stream
from tolman.training.setup.options import Plan
from tolman.training.storage.checkpoints import from_arrays, to_arrays
from tolman.training.storage.folder import Checkpoint


class Learning:
    def __init__(self, plan: Plan, agent: Agent, loop: Loop) -> None:
        self._plan, self._agent, self.loop = plan, agent, loop
        self.counters, self._episodes = Counters(), Episodes(agent.num_envs, plan.track)
        self._sound_moves = 0

    @property
    def is_sound(self) -> bool:
        """Whether the state is the one that `counters` describes, and not a failed iteration's."""
        return self.loop.moves == self._sound_moves

    def next_inputs(self) -> tuple[Clock, np.random.Generator]:
        return self._clock(), random_stream(
            self._plan.seed, Stream.ITERATION, self.counters.iteration
        )

    def iterate(self) -> dict[str, Any]:
        """Collect and learn once, and give the metrics."""
        counters, had_episodes = self.counters, self.counters.episodes
        steps, reports = self.loop.advance(*self.next_inputs())
        counters.add(int(steps.valid.sum()), self._episodes.add(steps))
        metrics = {name: value for report in reports for name, value in report.unpack().items()}
        for name in (name for name, value in metrics.items() if not math.isfinite(value)):
            raise diverged(name, counters.steps)
        self._sound_moves = self.loop.moves
        row = counters.metrics() | metrics
        if counters.episodes and not had_episodes:
            for key in (key for key in self._plan.track if f"episode_{key}" not in row):
                warn(f"track names {key!r}, but the first episodes' info never had that key.")
        return row

    def deployed(self) -> Policy:
        agent, state = self._agent, self.loop.state
        is_apart = hasattr(agent, "deployed")
        policy = agent.deployed(state) if is_apart else agent.policy(state, self._clock())  # type: ignore[attr-defined]
        return on_host(policy, self.counters.steps)

    def set_env(self, attributes: dict[str, Any]) -> None:
        self.loop.set_env(attributes)
        self.counters.env_attributes |= attributes

    def restart_episodes(self, attempt: int = 0) -> None:
        """Each `attempt` at one iteration has other seeds, in case the last met a fault by its."""
        if self.counters.env_attributes:
            self.loop.set_env(self.counters.env_attributes)
        number = self.counters.iteration + attempt * 2**32
        self.loop.restart(first_episode_seed(self._plan.seed, Stream.TRAINING, number))
        self._episodes = Episodes(self._agent.num_envs, self._plan.track)

    def snapshot(self) -> Tree:
        """Its arrays may be views, and must not outlive the next iteration."""
        self.loop.settle()
        state = to_arrays(self.loop.state)
        if name := _not_finite(state):
            raise diverged(f"the agent's state{name}", self.counters.steps)
        return {
            "tally": vars(self.counters),
            "agent": state,
            "loop": self.loop.snapshot(),
            "episodes": self._episodes.open,
        }

    def restore(self, checkpoint: Checkpoint) -> None:
        content, reason = checkpoint.content, None
        with reading(checkpoint.path, "checkpoint"):
            self.counters = TypeAdapter(Counters).validate_python(content["tally"])
            if name := _not_finite(content["agent"]):
                raise ValueError(f"its {name} is not finite")
            self.loop.state = from_arrays(self.loop.state, content["agent"])
            try:
                self.loop.restore(content["loop"])
                self._episodes.restore(content["episodes"])
            except InexactRestore as error:
                reason = error
        if reason is not None:
            warn(
                f"This resume is not exact: {reason}. Learning goes on from fresh episodes. An "
                "environment that carries state across resets can offer get_state and set_state."
            )
            self.restart_episodes()

    def _clock(self) -> Clock:
        return clock_at(self.counters.iteration, self.counters.steps, self._plan.steps)


def _not_finite(arrays: dict[str, np.ndarray]) -> str | None:
    """The name of the first that is not. A sum needs no array of flags the size of the replay."""
    floats = ((name, x) for name, x in arrays.items() if x.dtype.kind == "f")
    return next((name for name, x in floats if not np.isfinite(x.sum(dtype=float))), None)
