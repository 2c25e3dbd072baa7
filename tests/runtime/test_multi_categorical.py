import math

import jax
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import entr, log_softmax, rel_entr

from tolman.ops import KeyStream
from tolman.runtime.multi_categorical import categorical
from tolman.runtime.spaces import Choice

COUNTS = np.array([2, 3, 300, 4, 1, 2, 3, 2])
SKEWED = Choice(COUNTS, np.zeros_like(COUNTS))
STARTS = np.cumsum(COUNTS) - COUNTS


def by_entry(logits, mask):
    parts = np.split(np.where(mask, logits, -np.inf), STARTS[1:], axis=1)
    return [log_softmax(part, axis=1) for part in parts]


def test_a_skewed_space_scores_each_entry_as_its_own_choice():
    rng = np.random.default_rng(0)
    logits, mask = rng.normal(size=(2, 5, SKEWED.size)), rng.random((5, SKEWED.size)) < 0.7
    mask[:, STARTS] = True
    (p, q), (ours, other) = (
        [make(x) for x in logits]
        for make in (lambda x: by_entry(x, mask), lambda x: categorical(SKEWED, x, mask))
    )
    sample = ours.sample(rng)
    assert SKEWED.is_skewed
    assert mask[np.arange(5)[:, None], STARTS + sample].all()
    assert_array_equal(ours.mode().T, [x.argmax(1) for x in p])
    assert_allclose(ours.log_prob(sample).T, [x[range(5), sample[:, i]] for i, x in enumerate(p)])
    assert_allclose(ours.entropy().T, [entr(np.exp(x)).sum(1) for x in p])
    expected = [rel_entr(np.exp(x), np.exp(y)).sum(1) for x, y in zip(p, q, strict=True)]
    assert_allclose(ours.kl(other).T, expected)
    assert_allclose(ours.probs[:, 1, :3], np.exp(p[1]))


def test_no_array_of_a_skewed_space_is_much_wider_than_its_options():
    def scores(logits, key):
        distribution = categorical(SKEWED, logits, logits > 0)
        sample = distribution.sample(KeyStream(key))
        return distribution.log_prob(sample), distribution.entropy(), SKEWED.one_hot(sample)

    program = jax.make_jaxpr(scores)(np.zeros((1, SKEWED.size)), jax.random.key(0))
    assert max(math.prod(x.aval.shape) for y in program.eqns for x in y.outvars) < 2 * SKEWED.size
