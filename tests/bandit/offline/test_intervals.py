import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from benchmarks.bandits import coverage
from benchmarks.bandits.scenarios import SCENARIOS, Scenario
from tolman.bandit import evaluate
from tolman.bandit.offline.estimators import ips, on_policy, snips
from tolman.bandit.offline.intervals import interval, reward_range


def ends(statistic, rewards, confidence=0.95):
    return interval(statistic, rewards, confidence, reward_range(rewards))[1:]


@pytest.mark.parametrize("clicks", [0, 1, 4, 30, 250, 499, 500])
def test_unweighted_clicks_get_the_beta_interval(clicks):
    rewards = 1.0 * (np.arange(500) < clicks)
    low = stats.beta.ppf(0.025, clicks, 500.5 - clicks) if clicks else 0
    high = stats.beta.ppf(0.975, clicks + 0.5, 500 - clicks) if clicks < 500 else 1
    assert ends(on_policy(rewards), rewards) == pytest.approx((low, high), abs=0.04 * (high - low))


def test_each_end_is_the_bayesian_bootstrap_with_half_an_unseen_row():
    rng = np.random.default_rng(0)
    weights, rewards = 20.0 * (rng.random(300) < 0.05), 1.0 * (rng.random(300) < 0.3)
    shares = rng.dirichlet([*np.ones(300), 0.5], 10_000)
    low, high = (
        np.quantile(shares @ [*weights * rewards, x], q) for x, q in [(0, 0.025), (20, 0.975)]
    )
    found = interval(ips(weights, rewards), rewards, 0.95, (0, 20))
    assert found[1:] == pytest.approx((low, high), abs=0.03 * (high - low))


@pytest.mark.parametrize("confidence", [0.8, 0.95])
def test_many_symmetric_rewards_get_the_normal_interval(confidence):
    rewards = np.linspace(-1, 1, 10_001)
    expected = stats.norm.interval(confidence, 0, stats.sem(rewards))
    assert ends(on_policy(rewards), rewards, confidence) == pytest.approx(expected, rel=0.01)


def test_a_target_with_no_matching_click_is_not_known_to_be_worse():
    """Its 300 rows of 10,200 could easily miss a click rate of 0.4%, the log's own."""
    log = pd.DataFrame({"action": np.arange(10_200) % 34, "propensity": 1 / 34})
    found = evaluate(log.assign(reward=(log.index < 42) & (log.action > 0)), "constant:0")
    for name in "ips", "snips", "dr":
        assert found.estimates[name].high == pytest.approx(
            stats.beta.ppf(0.975, 0.5, 300), rel=0.15
        )
    assert found.difference.low < 0 < found.difference.high
    assert found.summary.startswith("This log cannot tell")


def test_choices_whose_heavy_rows_never_came_up_may_earn_anything():
    log = pd.DataFrame({"action": ["a", "b"] * 500, "reward": 0, "propensity": 0.999})
    found = evaluate(log.assign(reward=log.index == 1), "constant:a", estimators="snips")
    assert found.estimates["snips"].high == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize(
    "scenario", [Scenario(0.01, 2000, epsilon=0.05), Scenario(0.15, 400, epsilon=0.1)]
)
def test_intervals_cover_under_a_logger_that_learns(scenario):
    covered = []
    for log, truth, _ in map(scenario.simulate, range(40)):
        weights, rewards = (
            ((log.action == log.rule) / log.propensity).to_numpy(),
            log.reward.to_numpy(),
        )
        found = [ends(estimator(weights, rewards), rewards) for estimator in (ips, snips)]
        covered.append([low <= truth <= high for low, high in found])
    assert np.mean(covered, axis=0).min() >= 0.9


def test_the_benchmark_measures_every_estimate_and_the_difference():
    found = coverage.measure(SCENARIOS["changing availability"], range(3))
    assert list(found) == ["ips", "snips", "dm", "dr", "difference"]
    assert all(each["rmse"] < each["width"] < 0.15 for each in found.values())


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.tuples(st.floats(1e-6, 1e30), st.floats(-1e99, 1e99)), min_size=2, max_size=20),
    st.sampled_from([0.5, 0.95, 0.9999]),
)
def test_an_interval_is_finite_and_holds_its_value(rows, confidence):
    weights, rewards = np.array(rows).T
    least, greatest = reward_range(rewards)
    for estimator in ips, snips:
        value, low, high = interval(
            estimator(weights, rewards), rewards, confidence, (least, greatest)
        )
        assert -math.inf < low <= value <= high < math.inf
    assert least <= low <= high <= greatest
