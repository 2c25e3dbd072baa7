"""What DQN, TD3 and SAC share: settings, a first policy, exploration, and refusing actions."""

from typing import Annotated, Literal

import numpy as np
import optax
from pydantic import BeforeValidator

from tolman.agents.off_policy.replay_settings import ReplaySettings
from tolman.core.protocols import Key
from tolman.core.records import Clock
from tolman.core.schedules import Rate, now
from tolman.core.settings import Positive
from tolman.nets.initialisers import init_uniform
from tolman.nets.policies import PolicySettings, Widths, as_list, init_policy
from tolman.optim.descent import Descent, adam
from tolman.runtime.arrays import Array, namespace
from tolman.runtime.errors import TolmanError
from tolman.runtime.model.heads import Head
from tolman.runtime.policy import Policy
from tolman.runtime.spaces import Box, Choice, Spaces
from tolman.runtime.trees import leaves, named_leaves

Amounts = Rate | Annotated[tuple[Rate, ...], BeforeValidator(as_list)]
"""How much to explore: the same in every environment, or an amount for each."""

LEAST_SPREAD = 1e-6
"""A deviation or a temperature of 0 has no log-probability."""


class LearnerSettings(ReplaySettings, PolicySettings):
    hidden: Widths = (128, 128)
    """The widths of the layers after the trunk, in the policy and in each critic."""
    activation: Literal["tanh", "relu"] = "relu"
    """The activation of those layers."""
    layer_norm: bool = True
    """Standardise each hidden layer of the networks that estimate values."""
    learning_rate: Rate = 1e-3
    """Adam's step size."""
    max_grad_norm: Positive | None = None
    """Longer gradients are scaled down to this length."""
    huber_delta: Positive | None = None
    """Errors beyond this count in proportion rather than squared."""

    @property
    def descent(self) -> Descent:
        return Descent(adam(self.max_grad_norm, epsilon=1e-8))

    def first_policy(self, key: Key, spaces: Spaces, head: Head, layer_norm: bool) -> Policy:
        return init_policy(
            self, key, spaces, head=head, layer_norm=layer_norm, init_hidden=init_uniform
        )

    def error_loss(self, errors: Array) -> Array:
        if self.huber_delta is None:
            return optax.l2_loss(errors)
        return optax.huber_loss(errors, delta=self.huber_delta)

    def exploring(
        self, policy: Policy, amounts: Amounts, clock: Clock, warm: float, least: float = 0.0
    ) -> Policy:
        """`policy`, exploring by `amounts`: by at least `warm` in the warm-up, and then `least`."""
        xp, is_each = namespace(clock.steps), isinstance(amounts, tuple)
        amount = xp.asarray([now(x, clock) for x in amounts] if is_each else now(amounts, clock))  # type: ignore[arg-type, union-attr]
        amount = xp.maximum(amount, xp.where(clock.steps < self.warmup_steps, warm, least))
        return policy.with_params(exploration=amount.astype(np.float32))

    def require_one_each(self, name: str) -> None:
        if isinstance(amounts := getattr(self, name), tuple) and len(amounts) != self.num_envs:
            raise TolmanError(
                f"{name} has {len(amounts)} values, and num_envs is {self.num_envs}. Give one for "
                "each environment, or a single one for all."
            )


def require_actions(agent: str, spaces: Spaces, kind: type[Box] | type[Choice]) -> None:
    """Refuse actions that are not all of `kind`, or have no bounds, and name who can learn them."""
    word = "continuous" if kind is Box else "discrete"
    is_mixed = len({type(leaf) for leaf in leaves(spaces.action)}) > 1
    others = "ppo" if is_mixed else "dqn or ppo" if kind is Box else "sac, td3 or ppo"
    for path, leaf in named_leaves(spaces.action):
        if not isinstance(leaf, kind):
            raise TolmanError(
                f"{agent} learns only {word} actions, and Action{path} is {leaf}. Use {others}."
            )
        if isinstance(leaf, Box) and not leaf.bounded.all():
            raise TolmanError(
                f"{agent} squashes actions into their bounds, and Action{path} is {leaf}. Give it "
                "finite bounds, or use ppo or acktr."
            )
