import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats

from tolman import TolmanError
from tolman.ops.draws import KeyStream, shuffled_minibatches
from tolman.runtime import Categorical, Gaussian, Joint, TanhGaussian, one_hot

pytestmark = pytest.mark.filterwarnings("error")
both = pytest.mark.parametrize("array", [np.array, jnp.array], ids=["numpy", "jax"])


def source(array):
    return np.random.default_rng(0) if array is np.array else KeyStream(jax.random.key(0))


@both
def test_tiny_probabilities_are_exact(array):
    p, q = (Categorical(probs=array([x, 1 - x])) for x in (1e-10, 1e-12))
    assert_allclose(q.log_prob(0), -27.631, atol=1e-3)
    assert_allclose(p.ratio(q, 0), 100, rtol=1e-4)


@both
def test_kl_is_infinite_without_support_and_ignores_impossible_terms(array):
    narrow, wide = Categorical(probs=array([1.0, 0.0])), Categorical(probs=array([0.5, 0.5]))
    assert wide.kl(narrow) == np.inf
    assert_allclose(narrow.kl(wide), np.log(2), rtol=1e-6)
    assert narrow.kl(narrow) == 0


def test_masked_scores_have_finite_gradients():
    mask = jnp.array([True, False, True])

    def total(p, q):
        p, q = Categorical(p, mask=mask), Categorical(q, mask=mask)
        return p.kl(q) + p.entropy() + p.log_prob(2)

    for gradient in jax.grad(total, (0, 1))(jnp.arange(3.0), jnp.zeros(3)):
        assert np.isfinite(gradient).all()
        assert gradient[1] == 0


@both
def test_categorical_scores_match_scipy_over_any_batch(array):
    first, second = np.random.default_rng(0).normal(size=(2, 5, 3, 4))
    p, q = Categorical(array(first)), Categorical(array(second))
    ps, qs = special.softmax(first, -1), special.softmax(second, -1)
    assert_allclose(p.probs, ps, atol=1e-6)
    assert_allclose(p.entropy(), stats.entropy(ps, axis=-1), atol=1e-5)
    assert_allclose(p.kl(q), stats.entropy(ps, qs, axis=-1), atol=1e-5)
    assert_allclose(p.cross_entropy(q), -(ps * np.log(qs)).sum(-1), atol=1e-5)
    assert_allclose(p.log_prob(p.mode()), np.log(ps.max(-1)), atol=1e-5)
    assert_array_equal(p.log_prob(one_hot(p.mode(), 4), one_hot=True), p.log_prob(p.mode()))


@both
def test_categorical_samples_occur_as_often_as_they_should(array):
    logits = array(np.tile(np.log([0.1, 0.5, 0.15, 0.25]), (20_000, 1)))
    drawn = Categorical(logits, mask=array([True, False, True, True])).sample(source(array))
    counts = np.bincount(drawn, minlength=4)
    assert counts[1] == 0
    assert stats.chisquare(counts[[0, 2, 3]], [4000, 6000, 10_000]).pvalue > 0.001


@both
def test_one_allowed_action_among_1400_is_certain(array):
    lone = Categorical(array(np.linspace(50, -50, 1400)), mask=array(np.arange(1400) == 1399))
    assert lone.sample(source(array)) == 1399
    assert lone.log_prob(1399) == 0


@both
def test_gaussian_matches_scipy(array):
    p, q = Gaussian(array([1.0, -2.0]), np.log([0.5, 2.0])), Gaussian(array([0.0, 1.0]), 0.3)
    ps, qs = stats.norm([1, -2], [0.5, 2]), stats.norm([0, 1], np.exp(0.3))
    kl = integrate.quad_vec(lambda x: ps.pdf(x) * (ps.logpdf(x) - qs.logpdf(x)), -25, 25)[0].sum()
    assert_allclose(p.log_prob(array([0.2, 0.7])), ps.logpdf([0.2, 0.7]).sum(), rtol=1e-5)
    assert_allclose(p.entropy(), ps.entropy().sum(), rtol=1e-5)
    assert_allclose(p.kl(q), kl, rtol=1e-5)
    drawn = Gaussian(array(np.full((20_000, 1), 3.0)), np.log(2)).sample(source(array))
    assert stats.kstest(np.ravel(drawn), stats.norm(3, 2).cdf).pvalue > 0.001


@both
def test_squashed_density_is_that_of_the_action_and_stays_finite(array):
    squashed = TanhGaussian(array([0.3]), array([-0.2]))
    density = stats.norm(0.3, np.exp(-0.2)).pdf(0.8) / (1 - np.tanh(0.8) ** 2)
    assert_allclose(squashed.log_prob(array([0.8])), np.log(density), rtol=1e-4)
    assert_allclose(squashed.squash(squashed.mode()), np.tanh([0.3]), rtol=1e-5)
    assert np.isfinite(squashed.log_prob(array([20.0])))


@pytest.mark.parametrize(("mean", "std"), [(0, 1), (0.3, 0.1), (-1.2, 1), (3, 0.6)])
def test_squashed_entropy_is_that_of_the_action(mean, std):
    gaussian = stats.norm(mean, std)
    slope = gaussian.expect(lambda x: -2 * np.log(np.cosh(x)), lb=mean - 9, ub=mean + 9)
    found = TanhGaussian(np.array([mean], float), np.log([std])).entropy()
    assert_allclose(found, gaussian.entropy() + slope, atol=0.04)


def test_joint_sums_over_its_parts_whatever_the_order_of_keys():
    joint = Joint({"b": Categorical(np.zeros((5, 2, 3))), "a": Categorical(np.zeros((5, 4)))}, 1)
    value = {"a": np.zeros(5, int), "b": np.zeros((5, 2), int)}
    assert_allclose(joint.log_prob(value), np.full(5, -np.log(36)))
    assert_allclose(joint.entropy(), np.full(5, np.log(36)))


def test_key_streams_are_independent_between_draws_positions_and_keys():
    first, second = (KeyStream(jax.random.key(seed)) for seed in (0, 1))
    draws = [np.array(stream.random(size=(20_001,))) for stream in (first, first, second)]
    for a, b in [(draws[0][1:], draws[0][:-1]), draws[:2], draws[::2]]:
        assert stats.chisquare(np.histogram2d(a, b, 10)[0].ravel()).pvalue > 0.001


@pytest.mark.parametrize(("hands", "size"), [(2, 16), (5, 7), (32, 64)])
def test_a_deal_gives_each_number_once_and_any_two_as_a_shuffle_would(hands, size):
    dealt = np.array(shuffled_minibatches(jax.random.key(0), 4000, hands, size)).reshape(4000, -1)
    assert_array_equal(np.sort(dealt), np.tile(np.arange(hands * size), (4000, 1)))
    hand_of = np.argsort(dealt) // size
    assert stats.chisquare(np.bincount(hand_of[:, 0])).pvalue > 0.001
    shares = np.array([size - 1, *[size] * (hands - 1)]) / (hands * size - 1)
    for other in (1, size, size + 1):
        gaps = np.bincount((hand_of[:, other] - hand_of[:, 0]) % hands)
        assert stats.chisquare(gaps, 4000 * shares).pvalue > 0.001


def test_a_ratio_takes_one_hot_rows_and_dim_counts_the_options():
    new, old = Categorical(probs=[0.5, 0.4, 0.1]), Categorical(probs=[0.3, 0.2, 0.5])
    assert new.dim == 3
    assert new.ratio(old, [0, 1, 0], one_hot=True) == pytest.approx(2)
    assert new.ratio(old, [[0, 0, 1], [0, 1, 0]], one_hot=True) == pytest.approx([0.2, 2])


@pytest.mark.parametrize(
    ("value", "one_hot"),
    [(3, False), (-1, False), (0.5, False), ([0, 0, 0], True), ([1, 1, 0], True)],
)
def test_a_value_that_names_no_option_is_an_error_or_impossible_when_traced(value, one_hot):
    def score(value):
        return Categorical(probs=[0.5, 0.4, 0.1]).log_prob(value, one_hot=one_hot)

    with pytest.raises(TolmanError, match="has 3 options, and was given"):
        score(value)
    assert jax.jit(score)(np.array(value)) == -np.inf


def test_one_hot_rows_of_another_length_are_refused():
    with pytest.raises(TolmanError, match="rows of length 3"):
        Categorical([0, 0, 0]).log_prob([[1], [1]], one_hot=True)
