import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from tolman.bandit.offline import estimators


def skewed(rows=400):
    rng = np.random.default_rng(0)
    return rng.lognormal(-0.5, 1, rows), (rng.random(rows) < 0.15) * 1.0


@pytest.mark.parametrize(
    ("estimator", "statistic"),
    [
        (estimators.ips, lambda w, r, axis: (w * r).mean(axis)),
        (estimators.snips, lambda w, r, axis: (w * r).sum(axis) / w.sum(axis)),
    ],
)
def test_intervals_agree_with_the_bca_bootstrap(estimator, statistic):
    bootstrap = stats.bootstrap(skewed(), statistic, paired=True, method="BCa", rng=0)
    value, *ends = estimator(*skewed(), 0.95)
    assert value == pytest.approx(statistic(*skewed(), 0))
    assert ends == pytest.approx(bootstrap.confidence_interval, abs=0.15 * bootstrap.standard_error)


@pytest.mark.parametrize("confidence", [0.8, 0.95])
def test_symmetric_terms_get_the_normal_interval(confidence):
    terms = np.arange(101.0)
    expected = stats.norm.interval(confidence, 50, stats.sem(terms))
    assert estimators.mean(terms, confidence)[1:] == pytest.approx(expected)


def test_no_click_yet_is_not_certainty_of_none():
    weights, rewards = np.repeat([2.0, 0.0], 50), np.repeat([0.0, 1.0], 50)
    exact = stats.binomtest(0, 50).proportion_ci()
    assert estimators.ips(weights, rewards, 0.95) == pytest.approx((0, *exact))
    assert estimators.snips(weights, rewards, 0.95) == pytest.approx((0, *exact))


def test_doubly_robust_corrects_the_model_by_its_weighted_residuals():
    weights, residuals, expected = np.array([[2.0, 0.0], [0.5, 9.0], [0.25, 0.75]])
    assert estimators.doubly_robust(weights, residuals, expected, 0.95).value == 1.0


def test_the_direct_interval_holds_the_jackknife_noise_of_the_model():
    sample = np.array([1.0, 2.0, 4.0, 8.0, 9.0])
    left_out = (sample.sum() - sample) / 4
    found = estimators.direct(np.full(100, 4.8), left_out, 0.95)
    assert found[1:] == pytest.approx(stats.t.interval(0.95, 4, 4.8, stats.sem(sample)))


def test_effective_size_is_kishs():
    assert estimators.effective_size(np.array([1.0, 3.0, 0.0])) == 1.6


def test_what_the_rows_cannot_tell_is_nan():
    assert all(map(math.isnan, estimators.snips(np.zeros(3), np.ones(3), 0.95)))
    assert all(map(math.isnan, estimators.ips(np.ones(1), np.ones(1), 0.95)[1:]))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.tuples(st.floats(1e-6, 1e30), st.floats(-1e99, 1e99)), min_size=2, max_size=20),
    st.sampled_from([0.5, 0.95, 0.9999]),
)
def test_an_interval_is_finite_and_holds_its_value(rows, confidence):
    weights, rewards = np.array(rows).T
    for estimator in estimators.ips, estimators.snips:
        value, low, high = estimator(weights, rewards, confidence)
        assert -math.inf < low <= value <= high < math.inf
    assert rewards.min() <= low <= high <= rewards.max()
