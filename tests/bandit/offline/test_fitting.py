import runpy
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tolman
from benchmarks.bandits import simulation
from tolman import TolmanError
from tolman.bandit import DecisionLog, LinUCB, evaluate, fit

pytestmark = pytest.mark.filterwarnings("ignore::tolman.TolmanWarning")

PAST = datetime(2020, 1, 1, tzinfo=UTC)
LOG = simulation.simulate(8000, 0)
PEOPLE = [
    {"age": age, "device": simulation.DEVICES[device]}
    for age, device in zip(*simulation.everyone(), strict=True)
]


@pytest.fixture(scope="module")
def fitted():
    return fit(LOG, context=["age", "device"], epsilon=0.2)


def uniform_log(rows, reward, **contexts):
    """Actions "a" and "b" at random, which earn `reward(frame)`."""
    log = pd.DataFrame({**contexts, "action": np.random.default_rng(1).choice(["a", "b"], rows)})
    return log.assign(propensity=0.5, reward=reward)


def test_the_policy_is_nearly_the_best_and_its_held_out_value_is_true(fitted):
    policy, held_out = fitted
    choices = np.searchsorted(simulation.ACTIONS, [policy.act(person) for person in PEOPLE])
    best = simulation.click_rates(*simulation.everyone()).max(axis=1).mean()
    value, low, high = held_out.estimates["dr"]
    assert simulation.true_value(choices) > best - 0.03
    assert simulation.true_value(choices) == pytest.approx(value, abs=high - low)
    assert held_out.rows == 2000


def test_held_out_rows_do_not_train_the_policy():
    """With one row for each action, the policy has as many actions as it had rows."""
    log = pd.DataFrame({"action": range(40), "reward": 1, "propensity": 1 / 40})
    policy, held_out = fit(log, held_out=0.4)
    assert (len(policy.actions), held_out.rows, held_out.effective_sample_size) == (24, 16, 0)


def test_trees_learn_an_interaction_that_the_linear_model_cannot():
    left, right = np.random.default_rng(0).choice(["on", "off"], (2, 2000))
    log = uniform_log(
        2000, lambda f: (f.left == f.right) == (f.action == "a"), left=left, right=right
    )
    assert fit(log, context="left,right")[1].estimates["snips"].value == 1
    assert fit(log, context="left,right", model="linear")[1].estimates["snips"].value < 0.85


def test_units_outliers_and_missing_numbers_do_not_mislead():
    x = np.random.default_rng(0).normal(size=1000) * 1e9
    x[:5], x[5:200] = 1e30, np.nan
    log = uniform_log(1000, lambda f: (f.x.isna() | (f.x > 0)) == (f.action == "a"), x=x)
    policy, _ = fit(log, context="x", model="linear")
    assert [policy.act({"x": x}) for x in (-1e9, 1e9, "1e9", None, np.nan)] == [*"baaaa"]


def test_a_category_is_the_same_from_a_file_and_from_python():
    flag, shop = np.random.default_rng(0).choice(["True", "False"], 400), [3, 4] * 200
    by_flag = uniform_log(400, lambda f: (f.flag == "True") == (f.action == "a"), flag=flag)
    policy, _ = fit(by_flag, context="flag")
    assert [policy.act({"FLAG": flag}) for flag in (True, "false", np.False_)] == [*"abb"]
    by_shop = uniform_log(400, lambda f: (f.shop == 3) == (f.action == "a"), shop=shop)
    policy, _ = fit(by_shop, categorical="shop")
    assert [policy.act({"shop": shop}) for shop in (3, 3.0, 4, "4", 4.0)] == [*"aabbb"]
    assert policy.act({"shop": "new"}) in "ab"


def test_an_action_that_was_only_offered_is_the_last_resort():
    log = uniform_log(100, lambda f: -1 - (f.action == "a")).assign(candidates="a|b|untried")
    policy, _ = fit(log)
    assert (policy.actions, policy.act({})) == (("a", "b", "untried"), "b")
    assert policy.act({}, {"untried"}) == "untried"


def test_the_mask_that_served_a_bandit_means_the_same_to_the_policy_fitted_on_its_log(tmp_path):
    bandit, log = (
        LinUCB(["voucher", "shipping", "bundle"], epsilon=1, seed=0),
        DecisionLog(tmp_path),
    )
    masks = [[False, True, True], [True, True, False]]
    for index in range(60):
        decision = bandit.choose(mask=masks[index % 2])
        reward = {"voucher": 3, "bundle": 2, "shipping": 1}[decision.action]
        log.reward(log.record({}, decision, time=PAST), reward, time=PAST)
    policy, held_out = fit(tmp_path)
    assert policy.actions == bandit.actions
    assert [policy.act({}, mask) for mask in (*masks, {"shipping"})] == [
        "bundle",
        "voucher",
        "shipping",
    ]
    assert "order" not in " ".join(held_out.warnings)


def test_what_fit_has_to_assume_is_said():
    log = uniform_log(40, 1, age=range(40), candidates=["a|b", "b|a"] * 20)
    said = fit(log, split="latest", model="linear")[1].warnings[-3:]
    for warning, words in zip(said, ["['age']", "give --time", "a single order"], strict=True):
        assert words in warning
    assert "no context" not in " ".join(fit(log, context=(), model="linear")[1].warnings)


def test_the_latest_rows_judge_the_policy_and_then_teach_it():
    """Lately "b" has become so much better that it wins over the whole log."""
    day = np.random.default_rng(0).permutation(200)
    log = uniform_log(200, lambda f: np.where(f.action == "a", 1, 10 * (f.day >= 150)), day=day)
    log["when"] = pd.Timestamp("2025-01-01") + pd.to_timedelta(day, "D")
    options = {"split": "latest", "context": (), "model": "linear", "reward_range": (0, 10)}
    early, held_out = fit(log, time="when", **options)
    refitted, same = fit(log, time="day", refit=True, **options)
    assert (early.act({}), refitted.act({}), repr(same)) == ("a", "b", repr(held_out))
    assert held_out.logged.value == pytest.approx(log.reward[log.day >= 150].mean())
    assert held_out.summary.startswith("The target is worse")
    assert fit(log.sort_values("day"), **options)[1].logged == pytest.approx(held_out.logged)


def test_a_policy_takes_a_nested_context_and_may_lack_what_the_log_sometimes_lacked():
    ages = [20, 70] * 100
    log = uniform_log(
        200, lambda f: np.equal(ages, 20) == (f.action == "a"), user=[{"age": n} for n in ages]
    )
    policy, _ = fit(log.assign(coupon=[None, None, 1, 2] * 50), context="*", model="linear")
    assert [policy.act({"user": {"age": age}}) for age in (20, 70)] == ["a", "b"]
    with pytest.raises(TolmanError, match=r"has no 'user\.age'"):
        policy.act({"coupon": 1})


def test_without_propensities_only_the_direct_method_is_reported():
    _, held_out = fit(LOG[:400].drop(columns="propensity"), context="device")
    assert list(held_out.estimates) == ["dm"]
    assert "no propensities" in held_out.warnings[0]
    assert "cannot compare" in held_out.summary


def test_sampling_explores_with_its_true_probability(fitted):
    policy, person = fitted[0], {"age": 20, "device": "phone"}
    mask = [action in ("007", "banner") for action in policy.actions]
    decisions = [policy.sample(person, mask) for _ in range(200)]
    seen = {
        (d.action, round(d.extras["probability"], 9), d.extras["candidates"]) for d in decisions
    }
    assert seen == {("banner", 0.9, ("007", "banner")), ("007", 0.1, ("007", "banner"))}
    assert policy.act(person, [action == "007" for action in policy.actions]) == "007"


def test_a_saved_policy_acts_and_is_judged_as_the_fitted_one(fitted, tmp_path):
    policy, later = fitted[0], simulation.simulate(300, 1)
    policy.save(path := tmp_path / "policy.npz")
    loaded = tolman.load(path)
    loaded.reset()
    assert loaded.version == policy.version
    assert list(map(loaded.act, PEOPLE)) == list(map(policy.act, PEOPLE))
    later["chosen"] = [policy.act(row) for row in later.to_dict("records")]
    by_column = evaluate(later, "column:chosen", context=policy.features)
    assert repr(evaluate(later, path)) == repr(by_column)


def test_a_tilde_is_the_home_folder_for_saving_and_for_a_target(fitted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in "HOME", "USERPROFILE":
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    for saved in fitted[0], tolman.bandit.LinUCB(fitted[0].actions):
        (tmp_path / "home" / "saved.npz").unlink(missing_ok=True)
        saved.save("~/saved.npz")
        assert type(tolman.load(tmp_path / "home" / "saved.npz")) is type(saved)
    assert evaluate(simulation.simulate(50, 1), "~/saved.npz", estimators="ips").rows == 50


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"age": 30}, "has no 'device'"),
        ({"age": "old", "device": "phone"}, r"context\['age'\] is 'old'"),
        ([30, "phone"], "Give a mapping"),
    ],
)
def test_a_bad_row_is_refused(fitted, row, message):
    with pytest.raises(TolmanError, match=message):
        fitted[0].act(row)


def test_a_log_too_short_to_split_is_refused():
    with pytest.raises(TolmanError, match="leaves 2 to learn from and 1 to evaluate on"):
        fit(LOG[:3])


SERVE = """
import sys
sys.modules.update(dict.fromkeys(["duckdb", "jax", "pandas", "scipy", "sklearn"]))
import tolman, tolman.bandit as bandit
log, row = bandit.DecisionLog(sys.argv[2]), {"age": 20, "device": "phone"}
log.record(row, tolman.load(sys.argv[1]).sample(row))
log.record((), bandit.LinearThompson(2).choose())
try:
    bandit.evaluate(sys.argv[2], "uniform")
except tolman.TolmanError as error:
    print(error)
"""


def test_serving_needs_only_numpy(fitted, tmp_path):
    fitted[0].save(path := tmp_path / "policy.npz")
    said = subprocess.check_output([sys.executable, "-c", SERVE, path, tmp_path / "log"], text=True)
    assert "pip install 'tolman[bandit]'" in said


@pytest.mark.slow
def test_the_example_ends_with_a_better_policy_than_it_served(tmp_path, capsys):
    runpy.run_path(Path(__file__).parents[3] / "examples" / "bandit_service.py")["main"](tmp_path)
    *lines, summary = capsys.readouterr().out.splitlines()
    value = {line[:24].strip(): float(line[24:29]) for line in lines}
    assert summary.startswith("The target is better")
    assert value["uniform"] == pytest.approx((0.25 + 0.245 + 0.25) / 3, abs=0.03)
    assert value["uniform"] < value["the bandit"] < value["fitted, deployed"]
    assert value["fitted, held out"] == pytest.approx(value["fitted, deployed"], abs=0.08)
