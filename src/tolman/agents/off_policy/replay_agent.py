"""The agent that any `Learner` runs in. It owns the replay, the warm-up and the update ratio."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tolman.agents.off_policy.experience import Experience, repeat, updates_due
from tolman.agents.off_policy.replay_settings import ReplaySettings
from tolman.core.protocols import Key, Learner, Metrics
from tolman.core.records import END, START, Clock, Rollout, Window
from tolman.core.schedules import now
from tolman.goals.hindsight import Hindsight
from tolman.nets.sequences import cell_state
from tolman.ops.draws import KeyStream, another_key
from tolman.replay.priorities import Priorities, Revision, importance_weights
from tolman.replay.windows import Reader, Shape, draw_uniformly, read_window
from tolman.runtime.arrays import Array
from tolman.runtime.model.network import Network
from tolman.runtime.policy import Policy
from tolman.runtime.spaces import Spaces
from tolman.runtime.trees import Tree


class State(NamedTuple):
    learner: Tree
    experience: Experience
    priorities: Priorities | None
    owed: Array
    goals_end: Array
    """With hindsight, whether reaching a goal has always ended the episode so far."""


class _Learning(NamedTuple):
    learner: Tree
    priorities: Priorities | None
    revision: Any
    """The last update's new priorities. They wait, because a write must come before a read."""


def as_agent(given: Any) -> Any:
    """A `Learner` inside its shell, and anything else as it is."""
    if isinstance(given, type) or not isinstance(given, Learner):
        return given
    names = [name for name in ReplaySettings.model_fields if hasattr(given, name)]
    return OffPolicy(given, ReplaySettings(**{name: getattr(given, name) for name in names}))


@dataclass(frozen=True)
class OffPolicy:
    learner: Learner
    settings: ReplaySettings

    @property
    def num_envs(self) -> int:
        return self.settings.num_envs

    @property
    def rollout_steps(self) -> int:
        return self.settings.rollout_steps

    @property
    def hindsight(self) -> str | None:
        return self.settings.hindsight

    def init(self, key: Key, spaces: Spaces) -> State:
        learner = self.learner.init(key, spaces)
        policy = self.learner.policy(learner, START)
        memory = cell_state(policy.initial_memory())
        notes = {"memory": memory}
        if hindsight := self._hindsight(spaces):
            notes |= hindsight.blank_extras()
        experience = Experience.blank(self.settings, spaces, policy.params["normaliser"], notes)
        size, exponent = experience.ring.episodes.size, self.settings.priority_exponent
        priorities = Priorities.blank(size) if exponent else None
        return State(learner, experience, priorities, np.float32(0), np.True_)

    def policy(self, state: State, clock: Clock) -> Policy:
        policy = self.learner.policy(state.learner, clock)
        return policy.with_params(normaliser=state.experience.normaliser)

    def deployed(self, state: State) -> Policy:
        """It explores as little as any environment does at the run's end."""
        policy = self.policy(state, END)
        if "exploration" not in policy.params:
            return policy
        return policy.with_params(exploration=np.min(policy.params["exploration"]))

    def estimates(self, state: State) -> Tree:
        own = getattr(self.learner, "estimates", lambda _: None)
        return own(state.learner), state.experience.returns.moments

    def learn(
        self, state: State, rollout: Rollout, key: Key, clock: Clock
    ) -> tuple[State, Metrics]:
        settings, network = self.settings, self.learner.policy(state.learner, clock).network
        state = self._remember(state, network.spaces, rollout)
        count, owed = updates_due(
            state.owed, settings.updates_per_step, settings.warmup_steps, rollout, clock
        )
        rows = self._rows(network)
        revision = None if state.priorities is None else Revision.of_nothing(rows)

        def update(at: _Learning, key: Key) -> tuple[_Learning, Metrics]:
            return self._update(state, network, at, key, clock)

        at, metrics = repeat(
            update, _Learning(state.learner, state.priorities, revision), count, key
        )
        priorities = at.priorities and at.priorities.set(*at.revision)
        return state._replace(learner=at.learner, priorities=priorities, owed=owed), metrics

    def _remember(self, state: State, spaces: Spaces, rollout: Rollout) -> State:
        notes, goals_end = {"memory": cell_state(rollout.memory)}, state.goals_end
        if hindsight := self._hindsight(spaces):
            more, always_ended = hindsight.notes(rollout)
            notes, goals_end = notes | more, goals_end & always_ended
        gamma = self.settings.gamma if self.settings.normalise_returns else None
        experience, written = state.experience.add(spaces, rollout, notes, gamma)
        if hindsight:
            experience = experience._replace(normaliser=hindsight.shared(experience.normaliser))
        priorities = state.priorities and state.priorities.add(experience.ring, written)
        return state._replace(experience=experience, priorities=priorities, goals_end=goals_end)

    def _update(
        self, state: State, network: Network, at: _Learning, key: Key, clock: Clock
    ) -> tuple[_Learning, Metrics]:
        settings, ring, rng = self.settings, state.experience.ring, KeyStream(key)
        rows, priorities, weights = self._rows(network), None, 1.0
        if at.priorities is None:
            envs, starts = draw_uniformly(ring, rng, rows, network.frame_stack - 1)
        else:
            priorities = at.priorities.set(*at.revision)
            envs, starts, chances = priorities.draw(ring, rng, rows)
            weights = importance_weights(chances, now(settings.importance_exponent, clock))
        window = self._window(state, network, Reader(ring, envs), starts, weights, rng)
        learner, errors, metrics = self.learner.update(at.learner, window, another_key(key), clock)
        if priorities is None:
            return _Learning(learner, None, None), metrics
        errors, valid = errors.reshape(rows, -1), window.weight.reshape(rows, -1) > 0
        revision = Revision.of(ring, envs, starts, errors, valid, settings.priority_exponent)
        return _Learning(learner, priorities, revision), metrics

    def _window(
        self, state: State, network: Network, reader: Reader, starts: Array, weights: Array,
        rng: KeyStream,
    ) -> Window:  # fmt: skip
        settings = self.settings
        if hindsight := self._hindsight(network.spaces):
            reader = hindsight.relabel(reader, starts, rng, state.goals_end)
        length = settings.sequence_length if network.memory else None
        shape = Shape(
            settings.gamma, settings.n_step, network.frame_stack, length, settings.burn_in
        )
        return state.experience.scaled(read_window(reader, starts, shape, weights))

    def _rows(self, network: Network) -> int:
        """The steps, or the sequences, in a batch."""
        length = self.settings.sequence_length if network.memory else 1
        return max(1, self.settings.batch_size // length)

    def _hindsight(self, spaces: Spaces) -> Hindsight | None:
        share, sampler = self.settings.hindsight_share, self.settings.hindsight_goals
        return None if self.hindsight is None else Hindsight(spaces, self.hindsight, share, sampler)
