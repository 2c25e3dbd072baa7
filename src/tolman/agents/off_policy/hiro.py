"""Hierarchical learning with off-policy correction (Nachum et al. 2018): two TD3s on one replay."""

from typing import ClassVar, NamedTuple, cast

import jax.numpy as jnp
import numpy as np

from tolman.agents.off_policy.actor_critic import ActorCriticState
from tolman.agents.off_policy.hiro_settings import HIROSettings
from tolman.agents.off_policy.replay_agent import past_warmup, repeat, whole_updates
from tolman.agents.traits import Traits
from tolman.core.protocols import UNMEASURED, Key, Metrics
from tolman.core.records import END, Clock, Rollout
from tolman.goals.samplers import Zero
from tolman.goals.segments import high_window, low_window
from tolman.goals.warmup import PlannedHierarchy, Planner, needs_plan
from tolman.nets.policies import require_actions
from tolman.nets.products import device_product
from tolman.ops.draws import KeyStream, another_key, generator
from tolman.replay.buffer import ReplayBuffer
from tolman.runtime.arrays import Array
from tolman.runtime.distributions import Randomness
from tolman.runtime.model.hierarchy import Hierarchy
from tolman.runtime.policy import Policy, network_of
from tolman.runtime.spaces import Spaces
from tolman.runtime.trees import Tree, leaves, unflatten

Learned = tuple[ActorCriticState, Metrics]


class HIROState(NamedTuple):
    high: ActorCriticState
    low: ActorCriticState
    replay: ReplayBuffer
    pending_updates: tuple[Array, Array]
    warmup: Policy
    """The hierarchy, with only the subgoals that it is given in the warm-up."""

    @property
    def levels(self) -> Hierarchy:
        return cast(Hierarchy, self.warmup.network)


class HIRO(HIROSettings):
    """One level sets subgoals and another reaches them. For long tasks with continuous actions."""

    traits: ClassVar[Traits] = Traits(is_hierarchical=True)

    def init(self, key: Key, spaces: Spaces) -> HIROState:
        require_actions("HIRO", spaces, "noisy")
        name, coordinates, offsets = self.locate(spaces)
        upper, lower = self.learners()
        high = upper.init(key, Spaces(spaces.observation, offsets))
        low = lower.init(another_key(key), self.low_spaces(spaces, offsets))
        networks = network_of(high.policy), network_of(low.policy)
        kind = PlannedHierarchy if needs_plan(self.warmup_goals) else Hierarchy
        levels = kind(spaces, *networks, self.period, name, coordinates)
        normaliser = high.policy.params["normaliser"]
        positions = np.zeros(offsets.size, np.float32)
        replay = ReplayBuffer.empty(self.replay_size, self.num_envs, spaces, normaliser, positions)
        warmup = self._warmup(levels, generator(key))
        if planner := self._planner(levels):
            warmup = warmup.with_params(plan=planner.first(key, self.num_envs))
        return HIROState(high, low, replay, (np.float32(0), np.float32(0)), warmup)

    def policy(self, state: HIROState, clock: Clock) -> Policy:
        given = {**state.warmup.params, "used": np.True_ & (clock.steps < self.warmup_steps)}
        return self._policy(state, clock).with_params(given=given)

    def deployed(self, state: HIROState) -> Policy:
        levels = state.levels
        plain = levels.without_plan if isinstance(levels, PlannedHierarchy) else levels
        return Policy(plain, self._policy(state, END).params)

    def estimates(self, state: HIROState) -> Tree:
        return state.high.model.critics, state.low.model.critics, state.replay.returns.moments

    def learn(
        self, state: HIROState, rollout: Rollout, key: Key, clock: Clock
    ) -> tuple[HIROState, Metrics]:
        levels, subgoals = state.levels, rollout.decision.extras["subgoal"]
        gamma = self.gamma ** (1 / self.period) if self.normalise_returns else None
        replay, _ = state.replay.add(levels.spaces, rollout, subgoals, gamma)
        state = state._replace(replay=replay)
        steps = past_warmup(rollout.valid.sum(), self.warmup_steps, clock)
        high_pending, low_pending = state.pending_updates
        highs, high_pending = whole_updates(high_pending + self.high_updates_per_step * steps)
        lows, low_pending = whole_updates(low_pending + self.updates_per_step * steps)
        low, below = self._learn_low(state, lows, another_key(key, 1), clock)
        high, above = self._learn_high(state._replace(low=low), highs, another_key(key, 2), clock)
        warmup = self._warmup(levels, KeyStream(key))
        if planner := self._planner(levels):
            plan = state.warmup.params["plan"]
            warmup = warmup.with_params(plan=planner.next(plan, key, rollout, replay.ring))
        metrics = {**above, **{f"low_{name}": x for name, x in below.items()}}
        metrics |= self._distances(levels, rollout)
        return HIROState(high, low, replay, (high_pending, low_pending), warmup), metrics

    def _learn_low(self, state: HIROState, count: Array, key: Key, clock: Clock) -> Learned:
        learner, levels, ring = self.learners()[1], state.levels, state.replay.ring

        def update(low: ActorCriticState, key: Key) -> Learned:
            window = low_window(levels, ring, KeyStream(key), self.batch_size, self.low_gamma)
            window = window._replace(normaliser=_low_normaliser(state))
            low, _, metrics = learner.update(low, window, another_key(key), clock)
            return low, metrics

        return repeat(update, state.low, count, key)

    def _learn_high(self, state: HIROState, count: Array, key: Key, clock: Clock) -> Learned:
        learner, levels, ring = self.learners()[0], state.levels, state.replay.ring
        params = self._policy(state, clock).params["low"]

        def low_actions(view: Tree) -> Tree:
            return levels.low.propose(params, view, None, {}, None, device_product)[0].sample

        def update(high: ActorCriticState, key: Key) -> Learned:
            relabel = low_actions if self.correction else None
            window = high_window(levels, ring, KeyStream(key), self.batch_size, self.gamma, relabel)
            window = state.replay.scaled(window)
            high, _, metrics = learner.update(high, window, another_key(key), clock)
            return high, metrics

        return repeat(update, state.high, count, key)

    def _policy(self, state: HIROState, clock: Clock) -> Policy:
        upper, lower = self.learners()
        high = upper.policy(state.high, clock).with_params(normaliser=state.replay.normaliser)
        low = lower.policy(state.low, clock).with_params(normaliser=_low_normaliser(state))
        return Policy(state.levels, {"high": high.params, "low": low.params})

    def _warmup(self, levels: Hierarchy, rng: Randomness) -> Policy:
        """One subgoal for each environment, to use through the next rollout if there is no plan."""
        offsets = levels.high.spaces.action
        sampler = Zero() if isinstance(levels, PlannedHierarchy) else self.warmup_goals
        goals = sampler.sample(rng, offsets, self.num_envs).goal
        return Policy(levels, {"subgoals": goals.clip(offsets.low, offsets.high)})

    def _planner(self, levels: Hierarchy) -> Planner | None:
        is_planned = isinstance(levels, PlannedHierarchy)
        return Planner(self.warmup_goals, levels, self.rollout_steps) if is_planned else None

    def _distances(self, levels: Hierarchy, rollout: Rollout) -> Metrics:
        """How far off subgoals were when they were set, and when their period ended."""

        def distance(obs: Tree, clock: int) -> Array:
            counted = rollout.valid & (rollout.memory["clock"] % self.period == clock)
            gaps = jnp.linalg.norm(
                rollout.decision.extras["subgoal"] - levels.position(obs), axis=-1
            )
            return jnp.where(counted.any(), gaps.mean(where=counted), UNMEASURED)

        left = distance(rollout.outcome.next_obs, self.period - 1)
        return {"subgoal_length": distance(rollout.obs, 0), "subgoal_distance": left}


def _low_normaliser(state: HIROState) -> Tree:
    levels = state.levels
    seen = levels.low_state(unflatten(levels.spaces.observation, state.replay.normaliser))
    return [*leaves(seen, like=levels.low.spaces.observation["state"]), None]
