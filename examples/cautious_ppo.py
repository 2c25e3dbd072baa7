"""A subclass of PPO that overrides `learn`: it undoes any iteration that moves the policy too far.

Try it with: tolman train examples.cautious_ppo:CautiousPPO CartPole-v1 --set kl_limit=0.02
"""

from typing import Any

import jax

import tolman


class CautiousPPO(tolman.PPO):
    kl_limit: tolman.Rate = 0.1
    """The largest mean KL divergence of an iteration that is kept."""

    def learn(
        self, state: Any, rollout: tolman.Rollout, key: jax.Array, clock: tolman.Clock
    ) -> tuple[Any, dict[str, jax.Array]]:
        learned, metrics = super().learn(state, rollout, key, clock)
        is_undone = metrics["kl"] > clock.value(self.kl_limit)
        kept = jax.lax.cond(is_undone, lambda: state, lambda: learned)
        return kept, metrics | {"undone": is_undone}
