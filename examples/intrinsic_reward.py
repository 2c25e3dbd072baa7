"""PPO with a reward for novelty, by random network distillation (Burda et al. 2019).

A predictor learns to copy a fixed random network. It errs most on observations that it has seldom
seen, and that error is the reward. Try it with:

    tolman train examples.intrinsic_reward:CuriousPPO MountainCar-v0
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

import tolman
from tolman import nets, ops
from tolman.optim import Optimiser
from tolman.runtime import mlp


class Novelty(NamedTuple):
    fixed: Any
    predictor: Any
    optimiser: Any


class CuriousPPO(tolman.PPO):
    novelty_weight: tolman.Rate = tolman.Schedule(0.1)
    """The reward for a step whose novelty is one deviation above the rollout's mean."""
    predictor_learning_rate: tolman.Rate = 1e-3
    """The step size of the predictor, which takes one step for each rollout."""

    def init(self, key: jax.Array, spaces: tolman.Spaces) -> Any:
        key, *keys = jax.random.split(key, 3)
        state = super().init(key, spaces)
        fixed, predictor = (
            nets.make_mlp(x, [nets.sizes(state.policy).inputs, 64, 32]) for x in keys
        )
        return state._replace(extras=Novelty(fixed, predictor, Optimiser().init(predictor)))

    def learn(
        self, state: Any, rollout: tolman.Rollout, key: jax.Array, clock: tolman.Clock
    ) -> tuple[Any, dict[str, jax.Array]]:
        (fixed, predictor, optimiser), steps = state.extras, rollout.steps
        seen = nets.inputs(nets.observe(state.policy, rollout), steps.outcome.next_obs)

        def loss(weights: Any) -> tuple[jax.Array, jax.Array]:
            errors = jnp.square(mlp(seen, weights) - mlp(seen, fixed)).mean(axis=1)
            return ops.masked_mean(errors, steps.valid), errors

        grads, errors = jax.grad(loss, has_aux=True)(predictor)
        rate = clock.value(self.predictor_learning_rate)
        novelty = Novelty(fixed, *Optimiser().step(predictor, grads, optimiser, rate))

        mean, variance = ops.mean_and_variance(errors, steps.valid)
        bonus = clock.value(self.novelty_weight) * (errors - mean) / jnp.sqrt(variance + 1e-8)
        outcome = rollout.outcome._replace(reward=rollout.outcome.reward + rollout.unflatten(bonus))
        state, metrics = super().learn(state, rollout._replace(outcome=outcome), key, clock)
        return state._replace(extras=novelty), metrics | {"novelty": mean}
