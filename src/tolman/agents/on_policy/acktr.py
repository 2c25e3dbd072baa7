"""Actor-critic using Kronecker-factored trust regions (Wu et al. 2017)."""

from typing import Any

import jax
import numpy as np

from tolman.agents.on_policy.actor_critic import ActorCritic, Batch, Weights
from tolman.agents.on_policy.base import OnPolicy
from tolman.core.protocols import Key, Metrics
from tolman.core.records import Clock
from tolman.core.schedules import Rate, Schedule, now
from tolman.core.settings import Count, NonNegative
from tolman.nets.policies import feature_size
from tolman.nets.products import device_product
from tolman.ops import KeyStream
from tolman.optim.fisher import Predict
from tolman.optim.kfac import KFAC
from tolman.runtime.arrays import Array
from tolman.runtime.errors import TolmanError
from tolman.runtime.trees import Tree


class ACKTR(OnPolicy):
    """One K-FAC natural-gradient step on each short rollout. For continuous control."""

    rollout_steps: Count = 32
    """The steps that each environment takes in one iteration."""
    max_kl: Rate = Schedule(0.004)
    """The KL divergence that the Fisher may predict for one step of the actor."""
    critic_max_kl: Rate = 0.005
    """The KL divergence that the Fisher may predict for one step of the critic."""
    entropy_weight: Rate = 0.0
    """The reward for keeping the policy random."""
    advantage_floor: NonNegative = 0.2
    """With `normalise_returns`, the least deviation that advantages are divided by."""
    kfac: KFAC = KFAC()
    """The settings of both optimisers."""

    def init_optimisers(self, model: ActorCritic) -> Weights:
        actor = self.kfac.init(model.weights.actor, _actions(model, model.blank_batch()))
        if not model.critic_has_weights:
            return Weights(actor, None)
        if not hasattr(model.baseline, "distribution"):
            raise TolmanError(
                f"ACKTR trains the weights of {type(model.baseline).__name__} by K-FAC, which "
                "needs a predictive distribution. Give it a method distribution(state, features, "
                "product), such as a unit Gaussian around its value, or use another algorithm."
            )
        features = np.zeros((1, feature_size(model.policy)), np.float32)
        return Weights(actor, self.kfac.init(model.weights.critic, _returns(model, features)))

    def improve(
        self, model: ActorCritic, optimiser: Any, batch: Batch, key: Key, clock: Clock
    ) -> tuple[ActorCritic, Tree, Metrics]:
        def loss(weights: Tree) -> tuple[Array, Metrics]:
            actions = model.with_actor(weights).distribution(batch)
            return batch.policy_gradient(actions, now(self.entropy_weight, clock))

        grads, metrics = jax.grad(loss, has_aux=True)(model.weights.actor)
        actor, optimiser = self.kfac.update(
            model.weights.actor, grads, optimiser, _actions(model, batch), KeyStream(key),
            max_kl=now(self.max_kl, clock), valid=batch.steps.valid,
        )  # fmt: skip
        moved = model.with_actor(actor)
        return moved, optimiser, metrics | {"kl": model.kl(moved, batch)}

    def improve_critic(
        self, model: ActorCritic, optimiser: Any, steps: Batch, key: Key, clock: Clock
    ) -> tuple[Tree, Tree]:
        """On fixed features: a trunk is the actor's, and moves only within its trust region."""
        critic, predict = model.weights.critic, _returns(model, steps.obs)

        def loss(weights: Tree) -> Array:
            return -steps.mean(predict(weights, device_product).log_prob(steps.targets[:, None]))

        return self.kfac.update(
            critic, jax.grad(loss)(critic), optimiser, predict, KeyStream(key),
            max_kl=now(self.critic_max_kl, clock), valid=steps.valid,
        )  # fmt: skip

    @property
    def _least_spread(self) -> float:
        """Rewards that are not normalised may be of any size, so no floor would suit them."""
        return self.advantage_floor if self.normalise_returns else 0.0


def _actions(model: ActorCritic, batch: Batch) -> Predict:
    return lambda weights, product: model.with_actor(weights).distribution(batch, product)


def _returns(model: ActorCritic, features: Array) -> Predict:
    return lambda weights, product: model.with_critic(weights).returns(features, product)
