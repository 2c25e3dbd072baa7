"""PQN (Gallici et al. 2025): Q(λ) on fresh rollouts, with layer norm, and no replay or target.

This is a whole agent from the start. Try it with: tolman train examples.pqn:PQN CartPole-v1
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

import tolman
from tolman import nets, ops
from tolman.optim import Optimiser
from tolman.runtime import Policy


class State(NamedTuple):
    policy: Policy
    optimiser: Any
    returns: nets.ReturnScale


class PQN(tolman.PolicySettings):
    hidden: tuple[int, ...] = (128, 128)
    activation: str = "relu"
    num_envs: int = 16
    rollout_steps: int = 32
    gamma: float = 0.99
    q_lambda: float = 0.8
    epochs: int = 4
    minibatch_size: int = 128
    epsilon: tolman.Rate = tolman.Schedule(1.0, 0.05, until=0.3)
    learning_rate: tolman.Rate = tolman.Schedule(1e-3)

    @property
    def optimiser(self) -> Optimiser:
        return Optimiser("optax:radam", 10.0, self.epochs, self.minibatch_size)

    def init(self, key: jax.Array, spaces: tolman.Spaces) -> State:
        policy = self.make_policy(key, spaces, head="epsilon_greedy", layer_norm=True)
        optimiser = self.optimiser.init(policy.params["weights"])
        return State(policy, optimiser, nets.ReturnScale.initial(self.num_envs))

    def policy(self, state: State, clock: tolman.Clock) -> Policy:
        return state.policy.with_params(exploration=jnp.float32(clock.value(self.epsilon)))

    def learn(
        self, state: State, rollout: tolman.Rollout, key: jax.Array, clock: tolman.Clock
    ) -> tuple[State, dict[str, jax.Array]]:
        policy, scale = (
            nets.observe(state.policy, rollout),
            state.returns.update(rollout, self.gamma),
        )
        batch = nets.make_batch(policy, rollout, targets=self.targets(policy, rollout, scale.size))

        def loss(weights: Any, rows: tolman.Batch) -> tuple[jax.Array, dict[str, jax.Array]]:
            steps = rows.steps
            values = nets.forward(policy.with_params(weights=weights), rows).value_of(steps.sample)
            metrics = rows.means(
                value_loss=(values - steps.targets) ** 2, value=values * scale.size
            )
            return 0.5 * metrics["value_loss"], metrics

        rate = clock.value(self.learning_rate)
        weights, optimiser, metrics = self.optimiser.minimise(
            loss, policy.params["weights"], state.optimiser, batch, key, rate
        )
        return State(policy.with_params(weights=weights), optimiser, scale), metrics

    def targets(self, policy: Policy, rollout: tolman.Rollout, scale: jax.Array) -> jax.Array:
        """G = r + γ ((1 − λ) max Q(s′, ·) + λ G′), where λ is 0 at the last step that is known."""
        outcome, later = rollout.outcome, nets.forward(policy, rollout).next
        best = rollout.unflatten(later.value_of(later.greedy))
        discount = self.gamma * ~outcome.terminated
        trace = (self.q_lambda * ~rollout.ends).at[-1].set(0)
        one_step = outcome.reward / scale + discount * (1 - trace) * best
        return ops.discounted_sum(one_step, discount * trace)
