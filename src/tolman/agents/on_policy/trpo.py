"""Trust region policy optimisation (Schulman et al. 2015)."""

import jax.numpy as jnp

from tolman.agents.on_policy.actor_critic import ActorCritic, Batch, Weights
from tolman.agents.on_policy.base import OnPolicy
from tolman.agents.on_policy.first_order import FirstOrder
from tolman.core.protocols import Key, Metrics
from tolman.core.records import START, Clock
from tolman.core.schedules import Rate, now
from tolman.core.settings import Count, Few, NonNegative
from tolman.optim.descent import Descent, adam
from tolman.optim.trust_region import TrustRegion
from tolman.runtime.arrays import Array
from tolman.runtime.trees import Tree


class TRPO(OnPolicy):
    """One exact natural-gradient step on each rollout, never past a KL limit. The most cautious."""

    max_kl: Rate = 0.01
    """The most that one update may change the policy, as a mean KL divergence."""
    cg_steps: Few = 10
    """Iterations of conjugate gradient."""
    damping: NonNegative = 0.1
    """Added to the Fisher's diagonal."""
    line_search_steps: Few = 10
    """How many ever shorter steps to try before leaving the actor as it is."""
    entropy_weight: Rate = 0.0
    """The reward for keeping the policy random."""
    epochs: Few = 10
    """The critic's passes over each rollout."""
    minibatch_size: Count = 256
    """The most steps in one of the critic's gradient steps."""
    learning_rate: Rate = 1e-3
    """The critic's step size, with Adam."""

    def init_optimisers(self, model: ActorCritic) -> Weights:
        return Weights(None, self._optimiser(START).init_critic(model))

    def improve(
        self, model: ActorCritic, optimiser: Tree, batch: Batch, key: Key, clock: Clock
    ) -> tuple[ActorCritic, Tree, Metrics]:
        steps, before = batch.steps, model.distribution(batch)

        def measure(weights: Tree) -> tuple[Array, Array]:
            actions = model.with_actor(weights).distribution(batch)
            surrogate = jnp.exp(actions.log_prob(steps.sample) - steps.log_prob) * steps.advantages
            objective = surrogate + now(self.entropy_weight, clock) * actions.entropy()
            return -batch.mean(objective), batch.mean(before.kl(actions))

        region = TrustRegion(self.cg_steps, self.damping, self.line_search_steps)
        actor, kl, share = region.step(measure, model.weights.actor, now(self.max_kl, clock))
        metrics = {"kl": kl, "step_share": share, "entropy": batch.mean(before.entropy())}
        return model.with_actor(actor), None, metrics

    def improve_critic(
        self, model: ActorCritic, optimiser: Tree, steps: Batch, key: Key, clock: Clock
    ) -> tuple[Tree, Tree]:
        return self._optimiser(clock).improve_critic(model, optimiser, steps, key)

    def _optimiser(self, clock: Clock) -> FirstOrder:
        """The critic's. A trunk is the actor's, and moves only within its trust region."""
        descent = Descent(adam(None), self.epochs, self.minibatch_size)
        return FirstOrder(descent, now(self.learning_rate, clock))
