from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import tolman
from tolman.optim import Optimiser


class Rows(NamedTuple):
    index: np.ndarray
    valid: np.ndarray


def visit(rows, epochs, size, stop=None):
    """With a step of 1, each weight counts the visits to its row."""

    def loss(weights, batch):
        seen = jnp.where(batch.valid, weights[batch.index], 0).sum()
        return -seen, {"size": batch.valid.sum() * 1.0, "visits": weights.sum()}

    descent, weights = Optimiser(optax.sgd, None, epochs, size), jnp.zeros(rows)
    batch = Rows(jnp.arange(rows), jnp.ones(rows, bool))
    return descent.minimise(
        loss, weights, descent.init(weights), batch, jax.random.key(0), 1.0, stop
    )


@pytest.mark.parametrize(("rows", "size", "mean_size"), [(8, 4, 4), (9, 8, 4.5), (3, 64, 3)])
def test_each_epoch_visits_each_row_once_in_even_minibatches(rows, size, mean_size):
    visits, _, metrics = visit(rows, 3, size)
    assert visits.tolist() == [3] * rows
    assert metrics["size"] == mean_size


def test_the_minibatch_that_stops_the_descent_is_not_applied():
    assert visit(8, 5, 4, stop=lambda metrics: metrics["visits"] >= 12)[0].sum() == 12


def test_the_program_does_not_grow_with_the_number_of_updates():
    few, many = (jax.jit(lambda n=n: visit(8, n, 4)).lower().as_text() for n in (5, 500))
    assert few.count("\n") == many.count("\n")


def decay_of_matrices(rate):
    return optax.adamw(rate, weight_decay=0.5, mask={"first": True, "large": True, "last": False})


@pytest.mark.parametrize(
    ("rule", "reference"),
    [
        ("adam", optax.adam),  # It runs on the tree in pieces.
        ("optax:adagrad", optax.adagrad),  # Its state does not start at zero.
        (decay_of_matrices, decay_of_matrices),  # It reads the weights, and has a rule for each.
        (optax.contrib.muon, optax.contrib.muon),  # It needs each matrix whole.
    ],
)
def test_steps_are_those_of_optax_on_the_whole_tree(rule, reference):
    rng, optimiser = np.random.default_rng(0), Optimiser(rule, max_grad_norm=1.0)
    transform = optax.chain(optax.clip_by_global_norm(1.0), reference(0.1))
    shapes = {"first": (3, 4), "large": (128, 64), "last": (5,)}
    ours = theirs = {name: np.ones(shape, np.float32) for name, shape in shapes.items()}
    state, their_state = optimiser.init(ours), transform.init(theirs)
    step, update = jax.jit(optimiser.step), jax.jit(transform.update)
    for _ in range(2):
        grads = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
        ours, state = step(ours, grads, state, 0.1)
        updates, their_state = update(grads, their_state, theirs)
        theirs = {name: theirs[name] + np.asarray(updates[name]) for name in shapes}
    for name in shapes:
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-6)


@pytest.mark.parametrize("rule", ["adamw", "math:sqrt", optax.scale_by_adam(), 3])
def test_what_is_not_an_optimiser_is_refused(rule):
    with pytest.raises(tolman.TolmanError, match="optimiser"):
        tolman.PPO(optimiser=rule)
