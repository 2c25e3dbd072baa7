"""Keeping limits by a Lagrangian: any agent maximises the reward less a price on each cost.

A cost reaches the agent as the temporal-difference error of a cost critic. So when a price changes,
the agent's own critic has no new long-run value to learn, and the policy answers at once.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from tolman.agents.multipliers import Multipliers
from tolman.agents.shaping import ShapingCritic
from tolman.core.limits import Limit
from tolman.core.protocols import Key, Metrics
from tolman.core.records import Clock, Rollout, Window
from tolman.core.schedules import Schedule
from tolman.nets.forward_pass import forward
from tolman.nets.normalisers import ReturnScale
from tolman.nets.policies import sizes
from tolman.nets.sequences import collected_features
from tolman.ops.moments import Moments, deviation_of, no_moments, update_moments
from tolman.ops.returns import running_returns
from tolman.runtime.arrays import Array, namespace
from tolman.runtime.model.probing import PROBE, Probing
from tolman.runtime.policy import Policy, network_of
from tolman.runtime.trees import merge_steps


class LagrangianState(NamedTuple):
    multipliers: Multipliers
    critic: ShapingCritic
    returns: list[ReturnScale]
    """That of each cost, for its critic."""
    rewards: Moments
    costs: list[Moments]
    """Those of the steps that had any of that cost. Unlike a mean, they hold still as it falls."""
    open_sums: Array
    """The `[N, K]` costs of the episodes under way."""
    has_ended: Array
    """Whether any episode has. Until then there are no probes, in case none ever does."""


@dataclass(frozen=True)
class Lagrangian:
    limits: Mapping[str, Limit]
    gamma: float
    probe_share: float | Schedule
    """The share of the episodes that are played without exploration, to steer the prices by."""

    def init(self, key: Key, policy: Policy, num_envs: int) -> LagrangianState:
        count = len(self.limits)
        return LagrangianState(
            Multipliers.initial(len(self._bounds[0])),
            ShapingCritic.initial(key, sizes(policy).features, count),
            returns=[ReturnScale.initial(num_envs) for _ in self.limits],
            rewards=no_moments(()),
            costs=[no_moments(()) for _ in self.limits],
            open_sums=np.zeros((num_envs, count), np.float32),
            has_ended=np.False_,
        )

    def policy(self, state: LagrangianState, policy: Policy, clock: Clock) -> Policy:
        """`policy`, with its probes."""
        xp = namespace(clock.fraction)
        share = xp.asarray(clock.value(self.probe_share) * xp.asarray(state.has_ended), np.float32)
        return Policy(Probing.around(network_of(policy)), policy.params | {PROBE: share})

    def costs(self, rollout: Rollout) -> Array:
        """`[T, N, K]`. A step whose `info` lacks a key has none of that cost."""
        tracked = rollout.outcome.tracked or {}
        costs = jnp.stack([jnp.float32(tracked[key]) for key in self.limits], axis=-1)
        return jnp.where(rollout.valid[..., None] & ~jnp.isnan(costs), costs, 0.0)

    def observe(
        self, state: LagrangianState, rollout: Rollout, clock: Clock
    ) -> tuple[LagrangianState, Metrics]:
        """Move the prices by the probes that have ended in `rollout`."""
        costs, (columns, bounds, signs) = self.costs(rollout), self._bounds
        open_sums, sums = running_returns(state.open_sums, costs, rollout.ends[..., None], 1.0)
        ended = rollout.valid & rollout.outcome.done
        excesses = signs * (merge_steps(sums)[:, columns] - bounds)
        probes = (ended & rollout.decision.extras[PROBE]).ravel()
        multipliers = state.multipliers.update(excesses, probes, abs(bounds), clock.fraction)
        state = self._with_scales(state, rollout, costs)._replace(
            multipliers=multipliers, open_sums=open_sums, has_ended=state.has_ended | ended.any()
        )
        prices = zip(self.limits, self._prices(state), strict=True)
        return state, {f"price_{name}": price for name, price in prices}

    def price_rollout(
        self, state: LagrangianState, policy: Policy, rollout: Rollout, key: Key, clock: Clock
    ) -> tuple[LagrangianState, Rollout, Metrics]:
        """For an on-policy agent, which cannot learn from the probes."""
        state, metrics = self.observe(state, rollout, clock)
        rollout = rollout._replace(valid=rollout.valid & ~rollout.decision.extras[PROBE])
        scales, outcome = _sizes(state), rollout.outcome
        features, costs = collected_features(policy, rollout), self.costs(rollout) / scales
        critic, errors = state.critic.on_rollout(rollout, features, costs, self.gamma, key, clock)
        outcome = outcome._replace(reward=outcome.reward - errors @ (scales * self._prices(state)))
        return state._replace(critic=critic), rollout._replace(outcome=outcome), metrics

    def price_window(
        self, state: LagrangianState, policy: Policy, window: Window, costs: Array, clock: Clock
    ) -> tuple[LagrangianState, Window]:
        """For a learner from replay. Old steps get today's prices."""
        now, scales = forward(policy, window), _sizes(state)
        critic, errors = state.critic.on_window(
            window, (now.features, now.next.features), costs / scales, clock
        )
        penalty = errors @ (scales * self._prices(state)) / window.reward_size
        return state._replace(critic=critic), window._replace(reward=window.reward - penalty)

    def _with_scales(
        self, state: LagrangianState, rollout: Rollout, costs: Array
    ) -> LagrangianState:
        each, outcome = jnp.moveaxis(costs, -1, 0), rollout.outcome
        returns = [
            scale.update(rollout._replace(outcome=outcome._replace(reward=x)), self.gamma)
            for scale, x in zip(state.returns, each, strict=True)
        ]
        pairs = zip(state.costs, each.reshape(len(each), -1), strict=True)
        moments = [update_moments(old, x, x != 0) for old, x in pairs]
        rewards = update_moments(state.rewards, outcome.reward.ravel(), rollout.valid.ravel())
        return state._replace(returns=returns, costs=moments, rewards=rewards)

    def _prices(self, state: LagrangianState) -> Array:
        """The `[K]` rewards that one unit of each cost is worth.

        A multiplier of 1 makes a step's usual cost worth the usual difference between rewards.
        """
        (columns, _, signs), rewards = self._bounds, state.rewards
        multipliers = jnp.zeros(len(self.limits)).at[columns].add(signs * state.multipliers.values)
        reward = jnp.maximum(deviation_of(rewards), 0.1 * abs(rewards["mean"]))
        cost = jnp.stack([jnp.hypot(x["mean"], deviation_of(x)) for x in state.costs])
        return multipliers * jnp.where(reward > 0, reward, 1) / jnp.where(cost > 0, cost, jnp.inf)

    @property
    def _bounds(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each bound, the number of its cost, its value, and its sign."""
        rows = [(at, *pair) for at, x in enumerate(self.limits.values()) for pair in x.bounds]
        columns, values, signs = zip(*rows, strict=True)
        return np.array(columns), np.array(values, np.float32), np.array(signs, np.float32)


def _sizes(state: LagrangianState) -> Array:
    return jnp.stack([scale.size for scale in state.returns])
