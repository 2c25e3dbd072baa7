"""Kronecker-factored approximate curvature (Martens and Grosse 2015), with a KL trust region."""

from dataclasses import dataclass, field, replace
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import Field

from tolman.core.settings import Count, NonNegative, Positive, Settings
from tolman.optim import fisher
from tolman.optim.fisher import Block, Factors, Predict
from tolman.runtime.arrays import Array
from tolman.runtime.distributions import Randomness
from tolman.runtime.errors import warn
from tolman.runtime.trees import Tree, where

Decay = Annotated[float, Field(ge=0, lt=1)]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class KFACState:
    layers: tuple[Block, ...] = field(metadata={"static": True})
    factors: list[Factors]
    inverses: list[Factors]
    diagonal: dict[int, Array]
    """For each leaf that is in no layer."""
    velocity: list[Array]
    updates: Array


class KFAC(Settings):
    """Natural-gradient steps for any model whose prediction is a `tolman.runtime` distribution.

    The model is `predict(params, product)`, and passes `product` to its layers. Each weight that
    reaches one gets a Kronecker-factored block, and every other parameter a diagonal one.
    """

    max_step: Positive = 0.25
    """The longest step, as a share of the natural gradient."""
    damping: NonNegative = 0.01
    """This is added to the Fisher matrix, split between each layer's two factors."""
    decay: Decay = 0.95
    """The weight of the past in the running average of the Fisher."""
    momentum: Decay = 0.5
    """The weight of the past in the running average of steps."""
    inversion_period: Count = 1
    """The number of updates between inversions of the factors. In the first that many updates, they
    are inverted every time.
    """

    def init(self, params: Tree, predict: Predict) -> KFACState:
        parts, layers = jax.tree.leaves(params), fisher.find_layers(predict, params)
        rest = [i for i in range(len(parts)) if not any(i in layer for layer in layers)]
        if unseen := [parts[i].shape for i in rest if parts[i].ndim > 1]:
            warn(
                f"K-FAC cannot see how weights of the shapes {unseen} are used, so they get a "
                "diagonal Fisher. Pass `product` on to tolman.runtime layers to fix that."
            )
        return KFACState(
            layers=layers,
            factors=[fisher.identity_factors(layer, parts) for layer in layers],
            inverses=[fisher.identity_factors(layer, parts) for layer in layers],
            diagonal={i: np.ones(parts[i].shape, np.float32) for i in rest},
            velocity=[np.zeros(part.shape, np.float32) for part in parts],
            updates=np.zeros((), np.int32),
        )

    def update(
        self,
        params: Tree,
        grads: Tree,
        state: KFACState,
        predict: Predict,
        rng: Randomness,
        *,
        max_kl: Array = np.inf,
        valid: Array | None = None,
    ) -> tuple[Tree, KFACState]:
        """One descent step on `grads`, shortened if the Fisher matrix predicts a KL above `max_kl`.

        Only the rows of the batch that are `valid` count. NaN and infinite values are never stored.
        """
        estimates = fisher.estimate_fisher(predict, params, state.layers, rng, valid)
        state = self._observe(state, *estimates)
        slopes = jax.tree.leaves(grads)
        natural = self.precondition(state, slopes)
        curvature = sum(map(jnp.vdot, slopes, natural))
        size = jnp.minimum(self.max_step, jnp.sqrt(2 * max_kl / curvature))
        sound = jnp.isfinite(curvature) & (curvature > 0)
        velocity = [
            self.momentum * past + (1 - self.momentum) * jnp.where(sound, size * step, 0.0)
            for past, step in zip(state.velocity, natural, strict=True)
        ]
        steps = jax.tree.unflatten(jax.tree.structure(params), velocity)
        state = replace(state, velocity=velocity, updates=state.updates + 1)
        return jax.tree.map(jnp.subtract, params, steps), state

    def precondition(self, state: KFACState, slopes: list[Array]) -> list[Array]:
        """The inverse of the damped Fisher, times a gradient's leaves."""
        natural = {i: slopes[i] / (x + self.damping + 1e-12) for i, x in state.diagonal.items()}
        for (weight, bias), inverse in zip(state.layers, state.inverses, strict=True):
            block = slopes[weight] if bias is None else jnp.vstack([slopes[weight], slopes[bias]])
            block = inverse.inputs @ block @ inverse.outputs
            natural |= {weight: block} if bias is None else {weight: block[:-1], bias: block[-1]}
        return [natural[i].reshape(slope.shape) for i, slope in enumerate(slopes)]

    def _observe(self, state: KFACState, factors: list[Factors], squares: list[Array]) -> KFACState:
        # Factors start from their first estimate. One squared draw is too noisy a start for the
        # diagonal, which starts from ones.
        early = jnp.minimum(self.decay, state.updates / (state.updates + 1))
        factors = _blend(state.factors, factors, early)
        diagonal = _blend(state.diagonal, {i: squares[i] for i in state.diagonal}, self.decay)

        def invert() -> list[Factors]:
            return _if_finite([self._invert(x) for x in factors], state.inverses)

        # At first the Fisher changes too fast for an old inverse to bound a step.
        period = self.inversion_period
        due = period == 1 or (state.updates < period) | (state.updates % period == 0)
        inverses = jax.lax.cond(due, invert, lambda: state.inverses)
        return replace(state, factors=factors, diagonal=diagonal, inverses=inverses)

    def _invert(self, factors: Factors) -> Factors:
        """Factored Tikhonov damping: each factor takes a share in proportion to its own size."""
        sizes = [jnp.trace(x) / len(x) + 1e-12 for x in factors]
        # The floor keeps a singular factor within what float32 can invert.
        share = jnp.maximum(jnp.sqrt(self.damping / sizes[0] / sizes[1]), 1e-6)
        damped = (
            x + share * size * jnp.eye(len(x)) for x, size in zip(factors, sizes, strict=True)
        )
        return Factors(*map(_inverse, damped))


def _inverse(matrix: Array) -> Array:
    """NaN unless `matrix` is positive definite."""
    lower = jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
    half = jax.lax.linalg.triangular_solve(
        lower, np.eye(len(matrix), dtype=np.float32), left_side=True, lower=True
    )
    return half.T @ half


def _blend(past: Tree, present: Tree, decay: Array) -> Tree:
    return _if_finite(jax.tree.map(lambda a, b: decay * a + (1 - decay) * b, past, present), past)


def _if_finite(new: Tree, old: Tree) -> Tree:
    return where(jnp.isfinite(sum(jnp.sum(x) for x in jax.tree.leaves(new))), new, old)
