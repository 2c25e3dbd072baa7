from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks.bandits.simulation import simulate
from tolman import TolmanError
from tolman.bandit import DecisionLog, LinearEpsilonGreedy, LinearThompson, LinUCB, evaluate, fit

pytestmark = pytest.mark.filterwarnings("ignore::tolman.TolmanWarning")

LOG = pd.DataFrame(
    {
        "action": ["a", "b", "b"], "reward": [1, 10, 100], "propensity": [0.5, 0.25, 0.8],
        "vip": [True, False, True], "chance": [0.8, 0.6, 0.2],
    }
)  # fmt: skip
MATRIX = np.array([[0.8, 0.2], [0.4, 0.6], [0.8, 0.2]])
IPS = (1 * 0.8 / 0.5 + 10 * 0.6 / 0.25 + 100 * 0.2 / 0.8) / 3


def ips(log, target, **options):
    return evaluate(log, target, estimators="ips", **options).estimates["ips"].value


def test_every_form_of_one_random_target_gives_the_same_estimates(tmp_path):
    frame = pd.DataFrame(MATRIX, columns=["a", "b"])[["b", "a"]]
    frame.assign(remark="fine").rename(columns=str.upper).to_csv(tmp_path / "matrix.csv")
    forms = [
        lambda row: {"a": 0.8, "b": 0.2} if row["vip"] else {"b": 0.6, "a": 0.4},
        frame, MATRIX, f"matrix:{tmp_path / 'matrix.csv'}",
    ]  # fmt: skip
    first, *others = (evaluate(LOG.assign(candidates="a|b"), x).estimates for x in forms)
    assert first["ips"].value == pytest.approx(IPS)
    for found in others:
        np.testing.assert_allclose([*found.values()], [*first.values()])
    weighted = evaluate(LOG, "probability:chance").estimates
    assert weighted == {name: pytest.approx(first[name], nan_ok=True) for name in ("ips", "snips")}


def test_the_reward_model_is_averaged_under_the_targets_probabilities():
    log = pd.DataFrame({"action": ["a", "b"] * 200, "reward": [0, 10] * 200, "propensity": 0.5})
    found = evaluate(log, {"a": 0.3, "b": 0.7}).estimates
    assert [each.value for each in found.values()] == pytest.approx([7] * 4, abs=0.01)


def test_a_bare_matrix_has_numbered_actions_or_those_that_the_log_lists_in_order():
    numbered = evaluate(LOG.assign(action=[10, 2, 2]), np.eye(11)[2], estimators="ips")
    assert numbered.estimates["ips"].value == (10 / 0.25 + 100 / 0.8) / 3
    named = evaluate(LOG.assign(candidates="b|a"), MATRIX[:, ::-1], estimators="ips")
    assert named.estimates["ips"].value == pytest.approx(IPS)


@pytest.mark.parametrize("candidates", [None, ["a|b", "b|a", "a|b"]])
def test_a_bare_matrix_is_refused_if_nothing_says_which_column_is_which_action(candidates):
    log = LOG.assign(candidates=candidates) if candidates else LOG
    with pytest.raises(TolmanError, match="Give a data frame or a dictionary"):
        evaluate(log, MATRIX)


def test_a_function_sees_the_context_as_it_was_served_and_no_outcome(tmp_path):
    log, rows = DecisionLog(tmp_path), []
    context = {"user": {"age": 42}, "zip": "90210", "vip": False, "n": 3, "x": 0.5, "gap": None}
    decision = LinUCB(["b", "a", "c"]).choose(mask={"a", "b"})
    log.record(context, decision, time=datetime(2020, 1, 1, tzinfo=UTC))
    ips(tmp_path, lambda row: rows.append((dict(row), row["user.age"], row.get("reward"))) or "a")
    assert repr(rows) == repr([({**context, "candidates": ("b", "a")}, 42, None)])


def test_an_accent_means_the_same_as_one_character_or_two():
    log = LOG.assign(action=["cafe\u0301", "b", "b"], city="Zu\u0308rich")
    assert ips(log, lambda row: "caf\u00e9" if row["city"] == "Z\u00fcrich" else "b") == 2 / 3


def test_probability_on_an_action_that_was_not_on_offer_is_warned_of():
    log = LOG.assign(candidates=["a|b", "b", "a|b"])
    found = evaluate(log, lambda row: {"a": 0.6, "b": 0.3, "new": 0.1})
    assert found.warnings[0].startswith("30% of the target's choices")


def test_a_policy_is_judged_as_it_explores_among_the_candidates():
    history = pd.DataFrame({"action": [*"abc"] * 20, "reward": [3, 2, 1] * 20})
    policy, _ = fit(history, model="linear", epsilon=0.3)
    log = LOG.assign(candidates=["a|b|c", "b|c", "a|b"])
    assert ips(log, policy, explore=True) == pytest.approx((0.8 / 0.5 + 8.5 / 0.25 + 15 / 0.8) / 3)


@pytest.mark.parametrize("kind", [LinearEpsilonGreedy, LinUCB, LinearThompson])
@pytest.mark.parametrize("items", [None, {"a": [1, 0], "b": [0, 2], "c": [1, 1]}])
def test_a_bandit_is_judged_with_the_probabilities_that_it_serves(kind, items):
    rng, shape = (
        np.random.default_rng(0),
        {"action_features": 2} if items else {"actions": [*"abc"]},
    )
    extra = {"draws": 20_000} if kind is LinearThompson else {}
    bandit = kind(**shape, features=["x", "city"], epsilon=0.3, seed=0, **extra)
    contexts = [{"x": 100 * rng.random(), "city": rng.choice(["u", "v", None])} for _ in range(30)]
    bandit.update(contexts[:8], rng.choice([*"abc"], 8), rng.random(8), items)
    decisions = [
        bandit.choose(each, rng.choice([*"abc"], 2, replace=False), items) for each in contexts
    ]
    log = pd.DataFrame(contexts).assign(
        action=[each.action for each in decisions], reward=rng.random(30),
        propensity=[each.extras["probability"] for each in decisions],
        candidates=["|".join(each.extras["candidates"]) for each in decisions],
    )  # fmt: skip
    found = evaluate(log, bandit, explore=True, items=items, estimators="ips")
    tolerance = 0.01 if extra else 1e-9
    assert found.effective_sample_size == pytest.approx(30, rel=tolerance)
    assert found.estimates["ips"].value == pytest.approx(log.reward.mean(), rel=tolerance)


def test_another_logs_policy_is_counted_in_each_context_and_shown_beside_its_own_reward(tmp_path):
    other = pd.DataFrame({"action": [*"aaaab", *"aabbb"], "vip": [True] * 5 + [False] * 5})
    other.assign(reward=range(10)).to_csv(path := tmp_path / "other.csv")
    found = evaluate(LOG, f"frequencies:{path}", context="vip", estimators="ips")
    assert (found.estimates["ips"].value, found.observed.value) == pytest.approx((IPS, 4.5))
    with pytest.raises(TolmanError, match="context of row 2 never occurs"):
        evaluate(LOG.assign(vip=["true", "maybe", "true"]), f"frequencies:{path}", context="vip")


def test_the_difference_from_the_log_is_paired_and_put_in_words():
    """The rewards vary far more by person than by action, so only pairing shows the gain."""
    rng = np.random.default_rng(0)
    action, x = rng.integers(2, size=4000), rng.normal(size=4000)
    log = pd.DataFrame({"action": action, "reward": 10 * x + action, "propensity": 0.5, "x": x})
    found = evaluate(log, {0: 0.3, 1: 0.7}, context="x")
    assert found.estimates["dr"].low < found.logged.high
    assert 0 < found.difference.low < 0.2 < found.difference.high < 0.3
    assert found.summary.startswith("The target is better than the logging policy: the mean reward")
    assert "worse than" in evaluate(log, "constant:0", context="x").summary


def test_two_targets_differ_only_by_the_rows_where_they_disagree():
    log = simulate(6000, 0)
    log["other"] = log.rule.where(log.age > 30, "coupon")
    found = evaluate(log, "column:rule", against="column:other", estimators="ips")
    terms = (
        (1.0 * (log.action == log.rule) - (log.action == log.other)) * log.reward / log.propensity
    )
    expected = stats.norm.interval(0.95, terms.mean(), stats.sem(terms))
    assert found.difference == pytest.approx((terms.mean(), *expected), abs=0.15 * stats.sem(terms))
    assert found.against == evaluate(log, "column:other", estimators="ips")
    assert "than the other target" in found.summary
    assert evaluate(log, "uniform", against="uniform", estimators="ips").difference == (0, 0, 0)


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ({"a": 80, "b": 20}, {}, "row 1 sum to 100"),
        (lambda row: {"a": 1.5, "b": -0.5}, {}, "include -0.5"),
        (lambda row: {"a": np.nan}, {}, "sum to nan"),
        (lambda row: [0.5, 0.5], {}, r"gave \[0.5, 0.5\] for row 1"),
        (lambda row: row["reward"], {}, "asks for 'reward', which is not known before a choice"),
        (MATRIX[:2], {}, "one for each of the log's 3 decisions"),
        ("probability:reward", {}, "'reward' is '10' in row 2"),
        ("probability:chance", {"estimators": "dr"}, "Give --estimators ips,snips"),
        ("uniform", {"explore": True}, "is for a fitted policy or a bandit"),
    ],
)
def test_a_bad_target_is_refused(target, options, message):
    with pytest.raises(TolmanError, match=message):
        evaluate(LOG, target, **options)
