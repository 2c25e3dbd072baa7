"""Bayesian ridge regression in square-root form, for several models at once.

The state is the triangular factor of a QR decomposition, never the Gram matrix or its inverse.
Rounding therefore cannot make a covariance indefinite, however collinear the inputs are.
"""

from typing import NamedTuple

import numpy as np


class Posterior(NamedTuple):
    """`M` models of `D` inputs, the last of which is a constant 1. It never changes."""

    factor: np.ndarray
    """`[M, D, D + 1]`: `[R | z]`, where `RᵀR = ridge I + XᵀX` and `Rᵀz = Xᵀy`."""
    spread: np.ndarray
    """`[M, D, D]`: `R⁻ᵀ`. The length of `spread @ x` is the prediction's standard deviation."""
    slopes: np.ndarray
    """`[M, D - 1]`"""
    intercepts: np.ndarray
    """`[M]`"""
    rewards: int
    """How many rewards it has learned from."""

    def learn(self, models: np.ndarray, inputs: np.ndarray, rewards: np.ndarray) -> "Posterior":
        """The posterior once model `models[i]` has seen `inputs[i]` earn `rewards[i]`."""
        factor, spread = self.factor.copy(), self.spread.copy()
        rows, width = np.column_stack([inputs, rewards]), inputs.shape[1]
        for model in np.unique(models):
            stacked = np.concatenate([factor[model], rows[models == model]])
            factor[model] = np.linalg.qr(stacked, mode="r")[:width]
            spread[model] = _spread(factor[model])
        return _posterior(factor, spread, self.rewards + len(rewards))


def prior(models: int, width: int, ridge: float) -> Posterior:
    return from_factor(np.tile(ridge**0.5 * np.eye(width, width + 1), (models, 1, 1)), rewards=0)


def from_factor(factor: np.ndarray, rewards: int) -> Posterior:
    return _posterior(factor, _spread(factor), rewards)


def _spread(factor: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.linalg.inv(factor[..., :-1]).mT)


def _posterior(factor: np.ndarray, spread: np.ndarray, rewards: int) -> Posterior:
    weights = (factor[:, None, :, -1] @ spread)[:, 0]
    return Posterior(factor, spread, weights[:, :-1].copy(), weights[:, -1].copy(), rewards)
