"""The settings of the replay, which every off-policy agent shares."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from tolman.core.schedules import Rate, Schedule
from tolman.core.settings import Copies, Count, Few, Fraction, Settings, Whole
from tolman.goals.samplers import SamplerSetting
from tolman.goals.simple import Replay
from tolman.runtime.errors import TolmanError

Capacity = Annotated[int, Field(ge=1, le=2**30)]
Reach = Annotated[int, Field(ge=1, le=64)]
Ratio = Annotated[float, Field(gt=0, le=1000)]


class ReplaySchedule(Settings):
    """How steps are collected, kept and used."""

    num_envs: Copies = 1
    """How many copies of the environment run side by side."""
    rollout_steps: Count = 32
    """The steps that each environment takes between rounds of updates."""
    gamma: Fraction = 0.99
    """The discount on each later step's reward."""
    normalise_returns: bool = True
    """Divide rewards by the running deviation of discounted returns."""
    replay_size: Capacity = 1_000_000
    """The observations kept, over all environments: one for each step, and each episode's last."""
    batch_size: Count = 128
    """The steps in one update."""
    updates_per_step: Ratio = 1.0
    """Updates for each environment step. It may be a fraction."""
    warmup_steps: Whole = 500
    """Steps of wide exploration before the first update."""

    @model_validator(mode="after")
    def _check_room(self) -> Self:
        if self.replay_size < (least := self.num_envs * (2 * self.rollout_steps + 2)):
            raise TolmanError(
                f"replay_size is {self.replay_size:,}, too small for two rollouts. Give at least "
                f"{least:,}, or lower num_envs or rollout_steps."
            )
        return self


class ReplaySettings(ReplaySchedule):
    """What a batch is read as."""

    n_step: Reach = 1
    """The rewards that are summed before a target bootstraps."""
    priority_exponent: Fraction = 0.0
    """Replay steps in proportion to their error to this power: 0 is uniform, and 0.6 is usual."""
    importance_exponent: Rate = Schedule(0.4, 1.0)
    """How much of the priorities' bias is undone, from 0 to 1."""
    sequence_length: Few = 8
    """With `memory`, how many steps back a gradient reaches."""
    burn_in: Annotated[int, Field(ge=0, le=1000)] = 4
    """With `memory`, the steps before a sequence that only bring its stored state up to date."""
    hindsight: Literal["future", "final", "episode"] | None = None
    """Replay steps as if the goal had been one reached later, last, or at any time."""
    hindsight_share: Fraction = 0.8
    """The share of a batch that hindsight relabels."""
    hindsight_goals: SamplerSetting = Replay()
    """The `tolman.goals` sampler that makes a new goal from the one that was reached."""
