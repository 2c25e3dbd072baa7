"""Bayesian ridge regression in square-root form, for several models at once.

The state is the triangular factor of a QR decomposition, never the Gram matrix or its inverse.
Rounding therefore cannot make a covariance indefinite, however collinear the inputs are.
"""

from typing import NamedTuple

import numpy as np


class Posterior(NamedTuple):
    """`M` models of `D` inputs, the last of which is a constant 1. It never changes."""

    factor: np.ndarray
    """`[M, D, D + 1]`: `[R | z]`, where `RᵀR = XᵀX` and `Rᵀz = Xᵀy`."""
    prior: np.ndarray
    """`[D, D + 1]` made-up rows of `[X | y]`. There are none if `factor` began with them."""
    inverse_root: np.ndarray
    """`[M, D, D]`. Its product with `x` is as long as the prediction's standard deviation."""
    weights: np.ndarray
    """`[M, D]`"""
    slopes: np.ndarray
    """`[D - 1, M]`: the same weights, laid out for one quick product."""
    intercepts: np.ndarray
    """`[M]`"""
    observations: int
    """How many rewards it has learned from."""

    def learn(self, models: np.ndarray, inputs: np.ndarray, rewards: np.ndarray) -> "Posterior":
        """The posterior once model `models[i]` has seen `inputs[i]` earn `rewards[i]`."""
        factor, roots, weights = self.factor.copy(), self.inverse_root.copy(), self.weights.copy()
        rows = np.column_stack([inputs, rewards])
        for model in np.unique(models):
            factor[model] = _add_rows(factor[model], rows[models == model])
            roots[model], weights[model] = _solve(factor[model], self.prior)
        return _posterior(factor, self.prior, roots, weights, self.observations + len(rewards))

    def amend(self, models: np.ndarray, inputs: np.ndarray, changes: np.ndarray) -> "Posterior":
        """The posterior if these inputs, which it has seen, had earned `changes` more."""
        factor = self.factor.copy()
        for model in np.unique(models):
            root, own = factor[model, :, :-1], models == model
            scales = np.where(root.any(axis=0), np.linalg.norm(root, axis=0), 1)
            gained = changes[own] @ inputs[own] / scales
            factor[model, :, -1] += np.linalg.lstsq((root / scales).T, gained, 1e-12)[0]
        return from_factor(factor, self.prior, self.observations)

    def rebase(self, columns: np.ndarray, prior: np.ndarray) -> "Posterior":
        """The same evidence under another prior, for the inputs `x @ columns`."""
        inputs, rewards = self.factor[..., :-1] @ columns, self.factor[..., -1:]
        padding = (0, 0), (0, columns.shape[1] - len(columns)), (0, 0)
        factor = np.pad(np.concatenate([inputs, rewards], axis=-1), padding)
        return from_factor(factor, prior, self.observations)


def prior_rows(basis: np.ndarray, ridge: float) -> np.ndarray:
    """A penalty of `ridge` on the weights of `u`, where the inputs are `basis @ u`."""
    return np.pad(ridge**0.5 * basis.T, ((0, 0), (0, 1)))


def from_factor(factor: np.ndarray, prior: np.ndarray, observations: int) -> Posterior:
    return _posterior(factor, prior, *_solve(factor, prior), observations)


def _add_rows(factor: np.ndarray, rows: np.ndarray) -> np.ndarray:
    rows = np.broadcast_to(rows, (*factor.shape[:-2], *rows.shape)) if factor.ndim > 2 else rows
    triangle = np.asarray(np.linalg.qr(np.concatenate([factor, rows], axis=-2), mode="r"))
    return triangle[..., : factor.shape[-2], :]


def _solve(factor: np.ndarray, prior: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`R⁻ᵀ` and the weights, with the prior, of one model or of several."""
    whole = _add_rows(factor, prior) if len(prior) else factor
    inverse_root = np.ascontiguousarray(np.linalg.inv(whole[..., :-1]).mT)
    return inverse_root, (whole[..., None, :, -1] @ inverse_root)[..., 0, :]


def _posterior(
    factor: np.ndarray, prior: np.ndarray, roots: np.ndarray, weights: np.ndarray, observations: int
) -> Posterior:
    slopes, intercepts = weights[:, :-1].T.copy(), weights[:, -1].copy()
    return Posterior(factor, prior, roots, weights, slopes, intercepts, observations)
