"""The baselines that ship with Tolman. Each follows the `Baseline` protocol."""

from typing import Literal

import jax.numpy as jnp
import numpy as np

from tolman.core.protocols import Baseline, Key
from tolman.core.records import BaselineState
from tolman.core.references import resolve
from tolman.core.settings import Fraction, Positive, Settings
from tolman.nets.initialisers import make_mlp
from tolman.nets.policies import Widths
from tolman.ops.losses import masked_mean
from tolman.runtime.arrays import Array
from tolman.runtime.distributions import Gaussian
from tolman.runtime.errors import TolmanError, suggest
from tolman.runtime.layers import Product, affine, mlp


class NetworkBaseline(Settings):
    """A state-value network, which predicts a Gaussian around its output."""

    kind: Literal["network"] = "network"
    hidden: Widths | None = None
    """The widths of its layers; by default the agent's."""
    activation: Literal["tanh", "relu"] | None = None
    """The activation of its layers; by default the agent's."""
    variance: Literal["unit", "estimated"] = "unit"
    """The Gaussian's variance: 1, or a running mean of the squared error."""

    def init(self, key: Key, size: int) -> BaselineState:
        layers = make_mlp(key, [size, *(self.hidden or ()), 1])
        return BaselineState(layers, np.ones((), np.float32))

    def value(self, state: BaselineState, features: Array, product: Product) -> Array:
        return mlp(features, state.weights, self.activation or "tanh", product=product)[:, 0]

    def distribution(self, state: BaselineState, features: Array, product: Product) -> Gaussian:
        return Gaussian(self.value(state, features, product)[:, None], 0.5 * jnp.log(state.fitted))

    def fit(
        self, state: BaselineState, features: Array, targets: Array, valid: Array
    ) -> BaselineState:
        if self.variance == "unit":
            return state
        error = masked_mean(jnp.square(targets - self.value(state, features, affine)), valid)
        return state._replace(fitted=jnp.maximum(0.5 * (state.fitted + error), 1e-8))


class LinearBaseline(Settings):
    """Ridge regression on the features and their squares (after Duan et al. 2016)."""

    kind: Literal["linear"] = "linear"
    ridge: Positive = 1e-3
    """The ridge penalty on each coefficient, relative to the mean square of its feature."""
    decay: Fraction = 0.5
    """The weight that earlier rollouts keep at each iteration."""

    def init(self, key: Key, size: int) -> BaselineState:
        terms = 2 * size + 1
        shapes = {"gram": (terms, terms), "moment": (terms,), "coefficients": (terms,)}
        return BaselineState(fitted={name: np.zeros(s, np.float32) for name, s in shapes.items()})

    def value(self, state: BaselineState, features: Array, product: Product) -> Array:
        return _terms(features) @ state.fitted["coefficients"]

    def fit(
        self, state: BaselineState, features: Array, targets: Array, valid: Array
    ) -> BaselineState:
        terms = jnp.where(valid[:, None], _terms(features), 0.0)
        gram = self.decay * state.fitted["gram"] + terms.T @ terms / len(terms)
        moment = self.decay * state.fitted["moment"] + terms.T @ targets / len(terms)
        solved = jnp.linalg.solve(gram + jnp.diag(self.ridge * (jnp.diag(gram) + 1e-3)), moment)
        coefficients = jnp.where(jnp.isfinite(solved).all(), solved, state.fitted["coefficients"])
        return BaselineState(fitted={"gram": gram, "moment": moment, "coefficients": coefficients})


class NoBaseline(Settings):
    """Zero everywhere. With `gae_lambda=1`, the advantages are then plain discounted returns."""

    kind: Literal["none"] = "none"

    def init(self, key: Key, size: int) -> BaselineState:
        return BaselineState()

    def value(self, state: BaselineState, features: Array, product: Product) -> Array:
        return jnp.zeros(len(features))

    def fit(
        self, state: BaselineState, features: Array, targets: Array, valid: Array
    ) -> BaselineState:
        return state


_KINDS = {"network": NetworkBaseline, "linear": LinearBaseline, "none": NoBaseline}


def as_baseline(given: object) -> Baseline:
    """The baseline that a setting means: a kind, a table with a `kind`, `module:name` or itself."""
    if given is None or (isinstance(given, str) and ":" not in given):
        given = {"kind": given or "none"}
    if isinstance(given, dict):
        kind = str(given.get("kind", "network"))
        if kind not in _KINDS:
            raise TolmanError(f"There is no baseline {kind!r}. {suggest(kind, _KINDS)}")
        return _KINDS[kind](**given)
    found = resolve(given)
    found = found() if isinstance(found, type) else found
    if not isinstance(found, Baseline):
        raise TolmanError(f"{given!r:.60} is not a baseline: it needs init, value and fit methods.")
    return found


def _terms(features: Array) -> Array:
    return jnp.hstack([features, jnp.square(features), jnp.ones((len(features), 1))])
