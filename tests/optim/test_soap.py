from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from numpy.testing import assert_allclose

from tolman.optim.optimiser import Optimiser


def descend(rule, loss, weights, steps, rate):
    optimiser = Optimiser(rule)

    def step(at, number):
        return optimiser.step(
            at[0], jax.grad(loss)(at[0], number), at[1], rate * (1 - number / steps)
        ), 0

    return jax.lax.scan(step, (weights, optimiser.init(weights)), jnp.arange(steps))[0][0]


def test_it_learns_a_small_difference_between_inputs_that_go_together():
    rng = np.random.default_rng(0)
    inputs = np.float32(rng.normal(size=(1000, 4, 1)) + 0.03 * rng.normal(size=(1000, 4, 3)))
    true = np.float32([[1, 0], [-1, 2], [0.5, -1]])

    def loss(weights, number):
        return jnp.square(jnp.asarray(inputs)[number] @ (weights - true)).mean()

    errors = [
        abs(descend(rule, loss, np.zeros((3, 2), np.float32), 1000, 0.02) - true).max()
        for rule in ("soap", "adam")
    ]
    assert errors[0] < 1e-3
    assert errors[1] > 0.2


def test_until_it_has_found_axes_it_is_adam():
    weights = {"weight": np.ones((3, 2), np.float32), "bias": np.ones(2, np.float32)}

    def loss(x, _):
        return jnp.sin(np.float32([1, 2, 3]) @ x["weight"] + x["bias"]).prod()

    ours, theirs = (
        descend(rule, loss, weights, 20, 0.01) for rule in ("soap", partial(optax.adam, b2=0.99))
    )
    jax.tree.map(lambda x, y: assert_allclose(x, y, atol=1e-5), ours, theirs)
