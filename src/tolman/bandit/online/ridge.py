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
    inverse_root: np.ndarray
    """`[M, D, D]`: `R⁻ᵀ`. Its product with `x` is as long as the prediction's deviation."""
    slopes: np.ndarray
    """`[M, D - 1]`"""
    intercepts: np.ndarray
    """`[M]`"""
    observations: int
    """How many rewards it has learned from."""

    def learn(self, models: np.ndarray, inputs: np.ndarray, rewards: np.ndarray) -> "Posterior":
        """The posterior once model `models[i]` has seen `inputs[i]` earn `rewards[i]`."""
        factor, inverse_root = self.factor.copy(), self.inverse_root.copy()
        rows, width = np.column_stack([inputs, rewards]), inputs.shape[1]
        for model in np.unique(models):
            stacked = np.concatenate([factor[model], rows[models == model]])
            factor[model] = np.linalg.qr(stacked, mode="r")[:width]
            inverse_root[model] = _inverse_root(factor[model])
        return _posterior(factor, inverse_root, self.observations + len(rewards))


def prior(models: int, width: int, ridge: float) -> Posterior:
    return from_factor(
        np.tile(ridge**0.5 * np.eye(width, width + 1), (models, 1, 1)), observations=0
    )


def from_factor(factor: np.ndarray, observations: int) -> Posterior:
    return _posterior(factor, _inverse_root(factor), observations)


def _inverse_root(factor: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.linalg.inv(factor[..., :-1]).mT)


def _posterior(factor: np.ndarray, inverse_root: np.ndarray, observations: int) -> Posterior:
    weights = (factor[:, None, :, -1] @ inverse_root)[:, 0]
    return Posterior(
        factor, inverse_root, weights[:, :-1].copy(), weights[:, -1].copy(), observations
    )
