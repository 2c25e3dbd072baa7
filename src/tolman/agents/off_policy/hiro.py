"""Hierarchical learning with off-policy correction (Nachum et al. 2018): two TD3s on one replay."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from tolman.agents.off_policy import actor_critic as critics
from tolman.agents.off_policy.base import require_actions
from tolman.agents.off_policy.experience import Experience, repeat, updates_due
from tolman.agents.off_policy.hiro_settings import HIROSettings
from tolman.core.protocols import UNMEASURED, Key, Metrics
from tolman.core.records import END, Clock, Rollout
from tolman.goals.segments import high_window, low_window
from tolman.nets.products import device_product
from tolman.ops.draws import KeyStream, another_key, generator
from tolman.runtime.arrays import Array
from tolman.runtime.model.hierarchy import Hierarchy
from tolman.runtime.policy import Policy
from tolman.runtime.spaces import Box, Spaces
from tolman.runtime.trees import Tree, leaves, unflatten

Learned = tuple[critics.State, Metrics]


class State(NamedTuple):
    high: critics.State
    low: critics.State
    experience: Experience
    owed: tuple[Array, Array]
    warmup: Policy
    """The hierarchy, with only the subgoals that it is given in the warm-up."""


class HIRO(HIROSettings):
    """One level sets subgoals and another reaches them. For long tasks with continuous actions."""

    def init(self, key: Key, spaces: Spaces) -> State:
        require_actions("HIRO", spaces, Box)
        name, coordinates, offsets = self.locate(spaces)
        upper, lower = self.learners()
        high = upper.init(key, Spaces(spaces.observation, offsets))
        low = lower.init(another_key(key), self.low_spaces(spaces, offsets))
        networks = high.model.policy.network, low.model.policy.network
        levels = Hierarchy(spaces, *networks, self.period, name, coordinates)
        normaliser = high.model.policy.params["normaliser"]
        places = np.zeros(offsets.size, np.float32)
        experience = Experience.blank(self, spaces, normaliser, notes=places)
        warmup = self._warmup(levels, generator(key), np.tile(places, (self.num_envs, 1)), 0)
        return State(high, low, experience, (np.float32(0), np.float32(0)), warmup)

    def policy(self, state: State, clock: Clock) -> Policy:
        given = {**state.warmup.params, "used": np.True_ & (clock.steps < self.warmup_steps)}
        return self._levels(state, clock).with_params(given=given)

    def deployed(self, state: State) -> Policy:
        return self._levels(state, END)

    def estimates(self, state: State) -> Tree:
        return state.high.model.critics, state.low.model.critics, state.experience.returns.moments

    def learn(
        self, state: State, rollout: Rollout, key: Key, clock: Clock
    ) -> tuple[State, Metrics]:
        levels, subgoals = state.warmup.network, rollout.decision.extras["subgoal"]
        gamma = self.gamma ** (1 / self.period) if self.normalise_returns else None
        experience, _ = state.experience.add(levels.spaces, rollout, subgoals, gamma)
        state, schedule = state._replace(experience=experience), (self.warmup_steps, rollout, clock)
        highs, high_owed = updates_due(state.owed[0], self.high_updates_per_step, *schedule)
        lows, low_owed = updates_due(state.owed[1], self.updates_per_step, *schedule)
        low, below = self._learn_low(state, lows, another_key(key, 1), clock)
        high, above = self._learn_high(state._replace(low=low), highs, another_key(key, 2), clock)
        places, drawn = levels.place(rollout.outcome.next_obs)[-1], clock.iteration + 1
        warmup = self._warmup(levels, KeyStream(key), places, drawn * self.num_envs)
        metrics = {**above, **{f"low_{name}": x for name, x in below.items()}}
        metrics |= self._distances(levels, rollout)
        return State(high, low, experience, (high_owed, low_owed), warmup), metrics

    def _learn_low(self, state: State, count: Array, key: Key, clock: Clock) -> Learned:
        learner, levels, ring = self.learners()[1], state.warmup.network, state.experience.ring

        def update(low: critics.State, key: Key) -> Learned:
            window = low_window(levels, ring, KeyStream(key), self.batch_size, self.low_gamma)
            window = window._replace(normaliser=_low_normaliser(state))
            return learner.update(low, window, another_key(key), clock)[::2]

        return repeat(update, state.low, count, key)

    def _learn_high(self, state: State, count: Array, key: Key, clock: Clock) -> Learned:
        learner, levels, ring = self.learners()[0], state.warmup.network, state.experience.ring
        params = self._levels(state, clock).params["low"]

        def low_actions(view: Tree) -> Tree:
            return levels.low.propose(params, view, None, {}, None, device_product)[0].sample

        def update(high: critics.State, key: Key) -> Learned:
            today = low_actions if self.correction else None
            window = high_window(levels, ring, KeyStream(key), self.batch_size, self.gamma, today)
            window = state.experience.scaled(window)
            return learner.update(high, window, another_key(key), clock)[::2]

        return repeat(update, state.high, count, key)

    def _levels(self, state: State, clock: Clock) -> Policy:
        upper, lower = self.learners()
        high = upper.policy(state.high, clock).with_params(normaliser=state.experience.normaliser)
        low = lower.policy(state.low, clock).with_params(normaliser=_low_normaliser(state))
        return Policy(state.warmup.network, {"high": high.params, "low": low.params})

    def _warmup(self, levels: Hierarchy, rng: Tree, places: Array, count: Array) -> Policy:
        offsets, at = levels.high.spaces.action, {"states": places, "next_states": places}
        goals = self.warmup_goals.sample(rng, offsets, self.num_envs, **at, count=count).goal
        return Policy(levels, {"subgoals": goals.clip(offsets.low, offsets.high)})

    def _distances(self, levels: Hierarchy, rollout: Rollout) -> Metrics:
        """How far off subgoals were when they were set, and when their period ended."""

        def distance(obs: Tree, clock: int) -> Array:
            counted = rollout.valid & (rollout.memory["clock"] == clock)
            gaps = jnp.linalg.norm(rollout.decision.extras["subgoal"] - levels.place(obs), axis=-1)
            return jnp.where(counted.any(), gaps.mean(where=counted), UNMEASURED)

        left = distance(rollout.outcome.next_obs, self.period - 1)
        return {"subgoal_length": distance(rollout.obs, 0), "subgoal_distance": left}


def _low_normaliser(state: State) -> Tree:
    levels = state.warmup.network
    seen = levels.seen_below(unflatten(levels.spaces.observation, state.experience.normaliser))
    return [*leaves(seen, like=levels.low.spaces.observation["state"]), None]
