"""A model's reward: the user's function, or a few terms that are fitted to the logged rewards.

Both take `[B, 2 × channels]` steps: the last action, the observation, the action, and the next
observation, in the log's units.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from tolman.core.steps import Step
from tolman.data.models.channels import Layout
from tolman.data.models.series import Series, spread_over
from tolman.data.origin import RewardFunction
from tolman.runtime.arrays import Array, namespace

Reward = Callable[[Array], Array]
EXACT = 0.999
"""A fitted reward that explains this share of the variance can stand in for the function."""
_MOST_TERMS, _MOST_NUMBERS, _MOST_ROWS, _LEAST_ROWS = 24, 10_000_000, 20_000, 1000
_KINKS = np.array([0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95, 0.98])


class FittedReward(NamedTuple):
    """A sum of terms. Each is one linear form times another, or times its absolute value."""

    mean: np.ndarray
    scale: np.ndarray
    first: np.ndarray
    """`[1 + 2 × channels, terms]`, which takes a 1 and the standardised step."""
    second: np.ndarray
    is_absolute: np.ndarray
    weights: np.ndarray
    least: float
    most: float
    """The lowest and the highest logged reward. A policy must not find more in the fit's errors."""
    explained: float
    """The share of the variance of other rewards than those it was fitted to."""

    def terms(self, steps: Array) -> Array:
        xp = namespace(steps)
        inputs = xp.concat([xp.ones_like(steps[:, :1]), (steps - self.mean) / self.scale], axis=1)
        second = inputs @ self.second
        return (inputs @ self.first) * xp.where(self.is_absolute, abs(second), second)

    def __call__(self, steps: Array) -> Array:
        most = self.most if self.explained < EXACT else np.inf
        return namespace(steps).minimum(self.terms(steps) @ self.weights, most)


@dataclass(frozen=True, eq=False)
class UsersReward:
    function: RewardFunction
    observed: Layout
    taken: Layout

    def __call__(self, steps: Array) -> Array:
        xp, actions = namespace(steps), len(self.taken.channels)
        cuts = np.cumsum([actions, len(self.observed.channels), actions]).tolist()
        last, obs, action, following = xp.split(steps, cuts, axis=1)
        taken = [self.taken.columns(x) for x in (action, last)]
        lone = [x if len(x) > 1 else next(iter(x.values())) for x in taken]
        given = self.function(Step(*map(self.observed.columns, (obs, following)), *lone))
        return xp.broadcast_to(xp.asarray(given, xp.float32).ravel(), (len(steps),))

    def compiled(self, steps: np.ndarray) -> Reward:
        """Itself, if JAX can trace it to the same numbers. Otherwise JAX calls back to NumPy."""
        try:
            is_traced = agree(np.asarray(jax.jit(self)(steps)), self(steps.astype(float)))
        except Exception:  # The user's code may use anything.
            is_traced = False
        return self if is_traced else self._called_back

    def _called_back(self, steps: Array) -> Array:
        def on_host(given: Array) -> np.ndarray:
            flat = np.asarray(given).reshape(-1, given.shape[-1]).astype(float)
            return np.reshape(self(flat), given.shape[:-1])

        shape = jax.ShapeDtypeStruct(steps.shape[:-1], np.float32)
        return jax.pure_callback(on_host, shape, steps, vmap_method="expand_dims")


def agree(rewards: np.ndarray, logged: np.ndarray) -> bool:
    """A threshold may fall the other way in a few steps, because the model has `float32`."""
    margin = 1e-2 * abs(logged) + 1e-3 * abs(logged).mean()
    return bool(np.mean(abs(rewards - logged) <= margin) >= 0.95)


def logged_steps(raw: np.ndarray, rows: np.ndarray, width: int) -> np.ndarray:
    """`width` is the number of observed channels."""
    return np.hstack([raw[rows - 1, width:], raw[rows], raw[rows + 1, :width]])


def fit_reward(series: Series) -> FittedReward:
    """By orthogonal least squares (Chen et al. 1989), among the terms that costs usually have."""
    rows = spread_over(np.flatnonzero(series.left > 0), 2 * _MOST_ROWS)
    steps, rewards = (
        logged_steps(series.raw, rows, series.width).astype(float),
        series.rewards[rows],
    )
    is_tested = np.arange(len(rows)) * 20 // len(rows) % 5 == 2
    fit, places = (
        _offered(steps, float(series.rewards.min()), float(series.rewards.max())),
        np.flatnonzero(~is_tested),
    )
    few = spread_over(places, max(_LEAST_ROWS, _MOST_NUMBERS // len(fit.is_absolute)))
    chosen = _chosen(fit.terms(steps[few]), rewards[few])
    fit = fit._replace(
        first=fit.first[:, chosen],
        second=fit.second[:, chosen],
        is_absolute=fit.is_absolute[chosen],
    )
    terms = fit.terms(steps)
    weights = np.linalg.lstsq(terms[places], rewards[places])[0]
    errors = np.square(terms @ weights - rewards)[is_tested].mean()
    explained = 1 - errors / rewards.var() if np.ptp(rewards) else 1.0
    return fit._replace(weights=weights, explained=float(explained))


def _offered(steps: np.ndarray, least: float, most: float) -> FittedReward:
    """Numbers and their products, gaps between two, and kinks. The first term is a constant."""
    mean, scale = steps.mean(axis=0), np.where(np.ptp(steps, axis=0) > 0, steps.std(axis=0), 1)
    one, *own = np.eye(1 + len(mean), dtype=np.float32)
    terms = [(one, one, False), *((one, x, False) for x in own)]
    for i, x in enumerate(own):
        terms.append((x, x, False))
        for kink in np.unique(np.quantile((steps[:, i] - mean[i]) / scale[i], _KINKS)):
            beyond = x - kink * one
            terms += [(one, beyond, True), (beyond, beyond, True)]
        for j, y in enumerate(own[:i]):
            terms.append((x, y, False))
            if abs(mean[i] - mean[j]) < 2 * (scale[i] + scale[j]):  # They may have one unit.
                gap = (scale[i] * x - scale[j] * y + (mean[i] - mean[j]) * one) / scale[i]
                terms += [(gap, gap, False), (one, gap, True)]
    first, second, is_absolute = (np.array(x).T for x in zip(*terms, strict=True))
    return FittedReward(mean, scale, first, second, is_absolute, np.zeros(0), least, most, 0.0)


def _chosen(terms: np.ndarray, rewards: np.ndarray) -> list[int]:
    """It overwrites `terms`."""
    terms -= terms.mean(axis=0)
    rest, chosen = rewards - rewards.mean(), [0]
    floor = 1e-8 * np.einsum("ij,ij->j", terms, terms) + 1e-12
    while len(chosen) < _MOST_TERMS and rest.var() > 1e-8 * rewards.var():
        gains = (rest @ terms) ** 2 / (np.einsum("ij,ij->j", terms, terms) + floor)
        if gains.max() < 30 * rest.var():
            break
        chosen.append(int(gains.argmax()))
        unit = terms[:, chosen[-1]] / np.linalg.norm(terms[:, chosen[-1]])
        rest = rest - unit * (unit @ rest)
        terms -= np.outer(unit, unit @ terms)
    return chosen
