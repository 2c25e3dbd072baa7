"""The settings that off-policy agents share: those of the replay, and those of their networks."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from tolman.core.protocols import Key
from tolman.core.records import Clock
from tolman.core.schedules import Rate, Schedule
from tolman.core.settings import Copies, Count, Few, Fraction, Positive, Settings, Whole, as_list
from tolman.goals.base import SamplerSetting
from tolman.goals.samplers import Replay
from tolman.nets.initialisers import init_uniform
from tolman.nets.policies import PolicySettings, Widths, init_policy, require_actions
from tolman.optim.optimiser import Optimiser, RuleSetting
from tolman.runtime.arrays import namespace
from tolman.runtime.errors import TolmanError
from tolman.runtime.model.heads import Head, HeadKind
from tolman.runtime.policy import Policy
from tolman.runtime.spaces import Spaces
from tolman.runtime.trees import Tree, tree_map


def _one_per_env(amounts: tuple[Rate, ...], info: ValidationInfo) -> tuple[Rate, ...]:
    if len(amounts) != (num_envs := info.data.get("num_envs", len(amounts))):
        raise TolmanError(
            f"it has {len(amounts)} values, and num_envs is {num_envs}. Give one for each "
            "environment, or a single one for all."
        )
    return amounts


_PerEnv = Annotated[tuple[Rate, ...], BeforeValidator(as_list), AfterValidator(_one_per_env)]
Exploration = Rate | _PerEnv
"""How much to explore: the same in every environment, or an amount for each."""

MIN_SPREAD = 1e-6
"""A deviation or a temperature of 0 has no log-probability."""

Capacity = Annotated[int, Field(ge=1, le=2**30)]
NStep = Annotated[int, Field(ge=1, le=64)]
Ratio = Annotated[float, Field(gt=0, le=1000)]


class ReplaySchedule(Settings):
    """How steps are collected, kept and used."""

    num_envs: Copies = 1
    """How many copies of the environment run side by side."""
    rollout_steps: Count = 32
    """The steps that each environment takes between rounds of updates."""
    gamma: Fraction = 0.99
    """The discount factor for future rewards."""
    normalise_returns: bool = True
    """Divide rewards by the running standard deviation of discounted returns."""
    replay_size: Capacity = 1_000_000
    """How many observations the replay buffer holds, over all environments. Each step takes one,
    and the end of each episode takes one more.
    """
    batch_size: Count = 128
    """The number of steps in the batch of one update."""
    updates_per_step: Ratio = 1.0
    """The number of updates for each environment step. It may be a fraction."""
    warmup_steps: Whole = 500
    """The number of steps of wide exploration before the first update."""

    @model_validator(mode="after")
    def _check_room(self) -> Self:
        if self.replay_size < (least := self.num_envs * (2 * self.rollout_steps + 2)):
            raise TolmanError(
                f"replay_size is {self.replay_size:,}, too small for two rollouts. Give at least "
                f"{least:,}, or lower num_envs or rollout_steps."
            )
        return self


class TimeLimit(Settings):
    """What the end of an episode means when the clock brings it (Pardo et al. 2018)."""

    episode_horizon: Annotated[int, Field(ge=1, le=2**30)] | None = None
    """The number of steps after which the clock ends an episode. If set, `time_aware` decides what
    that end means, whether the environment calls it terminated or truncated.
    """
    time_aware: bool = False
    """Whether the observation shows how far the episode has gone. If so, nothing is earned after
    `episode_horizon` or, without that, after any truncation. If not, values are learned as if the
    episode went on.
    """


class ReplaySettings(TimeLimit, ReplaySchedule):
    """The settings of the replay. A `Learner` of your own can inherit them."""

    overlap: bool = True
    """Save time by updating on earlier steps while the next rollout is being collected."""
    n_step: NStep = 1
    """How many rewards are summed in an n-step return before it bootstraps from a value."""
    last_n_step: NStep | None = None
    """If set, `n_step` decreases to this value over the first half of the run."""
    priority_exponent: Fraction = 0.0
    """Prioritised replay: steps are sampled in proportion to their error raised to this power. 0 is
    uniform, and 0.6 is usual.
    """
    importance_exponent: Rate = Schedule(0.4, 1.0)
    """How much of the bias of prioritised replay is corrected, from 0 to 1."""
    hold_steps: Few = 1
    """Exploration reuses the same random numbers for up to this many steps. Usually it draws new
    ones much sooner.
    """
    sequence_length: Few = 8
    """With `memory`, how many steps gradients flow back through time."""
    burn_in: Annotated[int, Field(ge=0, le=1000)] = 4
    """With `memory`, how many steps before a sequence are used only to update its stored state."""
    hindsight: Literal["future", "final", "episode"] | None = None
    """Hindsight experience replay: replace a step's goal with one that was reached later
    (`future`), at the end (`final`) or at any time in the episode (`episode`).
    """
    hindsight_share: Fraction = 0.8
    """The share of a batch that hindsight relabels."""
    hindsight_goals: SamplerSetting = Replay()
    """The `tolman.goals` sampler that makes a new goal from the one that was reached."""


class LearnerSettings(PolicySettings):
    """What the built-in learners share, whether they act or learn from recorded episodes."""

    hidden: Widths = (128, 128)
    """The widths of the layers after the encoder, in the policy and in each critic."""
    activation: Literal["tanh", "relu"] = "relu"
    learning_rate: Rate = 1e-3
    """The optimiser's step size."""
    optimiser: RuleSetting = "adam"
    """`adam`, `rmsprop`, or a function from a step size to an Optax optimiser: `optax:adamw`."""
    max_grad_norm: Positive | None = None
    """Gradients with a larger norm are scaled down to this norm."""

    def policy(self, state: Tree, clock: Clock) -> Policy:
        return state.policy

    @property
    def _optimiser(self) -> Optimiser:
        return Optimiser(self.optimiser, self.max_grad_norm)


class OffPolicy(ReplaySettings, LearnerSettings):
    layer_norm: bool = True
    """Apply layer normalisation to each hidden layer of the networks that estimate values."""
    huber_delta: Positive | None = None
    """The threshold of the Huber loss: larger errors count linearly instead of squared."""

    def make_policy(
        self,
        key: Key,
        spaces: Spaces,
        *,
        head: HeadKind | Head = "stochastic",
        layer_norm: bool = False,
    ) -> Policy:
        require_actions(type(self).__name__, spaces, head)
        return init_policy(self, key, spaces, 0.0, head, layer_norm, init_uniform)

    def exploring(
        self, policy: Policy, amounts: Exploration, clock: Clock, warm: float, least: float = 0.0
    ) -> Policy:
        """`policy`, exploring by `amounts`: by at least `warm` in the warm-up, and then `least`."""
        xp = namespace(clock.steps)
        amount = xp.asarray(tree_map(clock.value, amounts))
        amount = xp.maximum(amount, xp.where(clock.steps < self.warmup_steps, warm, least))
        return policy.with_params(exploration=amount.astype(np.float32))
