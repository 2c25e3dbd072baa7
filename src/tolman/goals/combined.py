"""Samplers that are made of others."""

import itertools
from collections.abc import Sequence, Sized
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from tolman.core.settings import Count, NonNegative
from tolman.goals.base import Sampler, SamplerSetting
from tolman.goals.request import GoalRequest
from tolman.runtime.arrays import Array
from tolman.runtime.errors import TolmanError
from tolman.runtime.trees import Tree


class Concatenated(Sampler):
    """Joins the goals of several samplers. Each one draws its own range of coordinates."""

    kind: Literal["concatenated"] = "concatenated"
    parts: tuple[SamplerSetting, ...]
    """The samplers, in the order of their coordinates."""
    sizes: tuple[Count, ...]
    """How many coordinates each gives."""

    def _stretches(self, size: int) -> list[tuple[Sampler, slice]]:
        if sum(self.sizes) != size:
            raise TolmanError(
                f"sizes add up to {sum(self.sizes)}, and the goal has {size} coordinates. "
                "Make the two agree."
            )
        edges = itertools.pairwise(itertools.accumulate(self.sizes, initial=0))
        return [(part, slice(*ends)) for part, ends in zip(self.parts, edges, strict=True)]

    def _held(self) -> tuple[Sampler, ...]:
        return self.parts

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        _require_one_each(self.parts, "sizes", self.sizes)
        return self


class Mixed(Sampler):
    """Each goal from one of several samplers, chosen at random."""

    kind: Literal["mixed"] = "mixed"
    parts: tuple[SamplerSetting, ...]
    """The samplers."""
    weights: tuple[NonNegative, ...] | None = None
    """How often each is chosen, in proportion; by default equally."""

    def _start(self, request: GoalRequest) -> tuple[Array, Tree]:
        edges = np.cumsum(self.weights or [1.0] * len(self.parts))
        passed = request.rng.random(size=(request.batch, 1)) >= edges[:-1] / edges[-1]
        chosen = request.xp.astype(passed.sum(axis=1, keepdims=True), np.int32)
        goals, inner = zip(*(part._start(request) for part in self.parts), strict=True)
        return _select(request, chosen, goals), (chosen, inner)

    def _advance(self, request: GoalRequest, goal: Array, choices: Tree) -> Array:
        if choices is None:
            return goal
        chosen, inner = choices
        pairs = zip(self.parts, inner, strict=True)
        return _select(request, chosen, [part._advance(request, goal, x) for part, x in pairs])

    def _is_offset(self, request: GoalRequest, choices: Tree) -> Array:
        chosen, inner = choices or (None, [None] * len(self.parts))
        flags = [part._is_offset(request, x) for part, x in zip(self.parts, inner, strict=True)]
        if chosen is None:
            return request.xp.stack(flags).any(axis=0)
        return _select(request, chosen, flags)

    def _held(self) -> tuple[Sampler, ...]:
        return self.parts

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        _require_one_each(self.parts, "weights", self.weights)
        if self.weights is not None and not any(self.weights):
            raise TolmanError("The weights are all 0. Make at least one positive.")
        return self


def _select(request: GoalRequest, chosen: Array, by_part: Sequence[Array]) -> Array:
    return request.xp.stack(by_part)[chosen[:, 0], np.arange(request.batch)]


def _require_one_each(parts: Sized, name: str, numbers: Sized | None) -> None:
    if not len(parts):
        raise TolmanError("parts is empty. Give at least one sampler.")
    if numbers is not None and len(numbers) != len(parts):
        raise TolmanError(
            f"There are {len(parts)} parts and {len(numbers)} {name}. Give one for each part."
        )
