import math
import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tolman
from benchmarks.bandits.players import play
from tolman import TolmanError
from tolman.bandit import LinearEpsilonGreedy, LinearThompson, LinUCB
from tolman.runtime import Categorical, EpsilonGreedy
from tolman.runtime.io.files import read_file, write_file

every_bandit = pytest.mark.parametrize("kind", [LinearEpsilonGreedy, LinUCB, LinearThompson])


def history(rows=60, actions=3, features=2):
    rng = np.random.default_rng(0)
    return rng.normal(size=(rows, features)), rng.integers(actions, size=rows), rng.random(rows)


def textbook(contexts, actions, rewards, context, ridge):
    """Each action's mean and standard deviation at `context`, by the normal equations."""
    inputs, x, found = np.column_stack([contexts, np.ones(len(actions))]), [*context, 1], []
    for action in np.unique(actions):
        rows = inputs[actions == action]
        inverse = np.linalg.inv(ridge * np.eye(len(x)) + rows.T @ rows)
        found.append((x @ inverse @ rows.T @ rewards[actions == action], (x @ inverse @ x) ** 0.5))
    return np.array(found).T


@pytest.mark.parametrize("kind", [LinearEpsilonGreedy, LinUCB])
@pytest.mark.parametrize(
    ("epsilon", "mask", "expected"),
    [(0.1, None, [0.025, 0.925, 0.025, 0.025]), (0.2, [0, 1, 0, 1], [0, 0.9, 0, 0.1])],
)
def test_the_probability_is_the_marginal_whichever_branch_chose(kind, epsilon, mask, expected):
    bandit = kind(4, epsilon=epsilon, seed=0)
    bandit.update([], [1] * 20, [5.0] * 20)
    reference = EpsilonGreedy(np.asarray(1), Categorical(np.zeros(4), mask=mask), epsilon)
    decisions = [bandit.choose(mask=mask) for _ in range(2000)]
    outcomes = {(d.action, d.extras["explored"]): d for d in decisions}
    assert {(1, True), (1, False), (3, True)} <= outcomes.keys()
    for (action, explored), decision in outcomes.items():
        assert explored or action == 1
        assert decision.extras["probability"] == pytest.approx(expected[action])
        assert decision.log_prob == pytest.approx(reference.log_prob(action))
        assert decision.extras["candidates"] == tuple(np.flatnonzero(expected))


@pytest.mark.parametrize(
    ("kind", "settings"), [(LinearEpsilonGreedy, {}), (LinUCB, {}), (LinearThompson, {"draws": 3})]
)
def test_inverse_probabilities_count_each_allowed_action_once(kind, settings):
    """E[1{a} / p] = 1 is what makes IPS unbiased, and it must hold even for very few draws."""
    bandit = kind(3, features=2, epsilon=0.3, seed=0, **settings)
    bandit.update(*history(12))
    decisions = [bandit.choose([0.5, -1], [True, False, True]) for _ in range(4000)]
    terms = np.array([np.eye(3)[d.action] * math.exp(-d.log_prob) for d in decisions])
    assert (abs(terms.mean(axis=0) - [1, 0, 1]) <= 4 * stats.sem(terms)).all()


def test_greedy_and_linucb_choose_as_the_normal_equations_say():
    data, disagreements = history(20), 0
    bandit = LinUCB(3, features=2, alpha=2, ridge=0.3, epsilon=0)
    bandit.update(*data)
    for context in np.random.default_rng(1).normal(size=(100, 2)):
        means, deviations = textbook(*data, context, ridge=0.3)
        assert bandit.act(context) == means.argmax()
        assert bandit.choose(context).action == (means + 2 * deviations).argmax()
        disagreements += bandit.act(context) != bandit.choose(context).action
    assert disagreements > 10


def test_thompson_gives_each_action_its_posterior_chance_of_being_best():
    data = history(10, actions=2)
    bandit = LinearThompson(2, features=2, noise=0.7, draws=100_000, epsilon=0.1, seed=0)
    bandit.update(*data)
    means, deviations = textbook(*data, [1, 1], ridge=1)
    best = stats.norm.cdf((means - means[::-1]) / (0.7 * np.hypot(*deviations)))
    for decision in (bandit.choose([1, 1]) for _ in range(10)):
        expected = 0.9 * best[decision.action] + 0.05
        assert decision.extras["probability"] == pytest.approx(expected, abs=0.007)
        assert decision.extras["explored"] == (decision.action != means.argmax())


@every_bandit
def test_order_batching_and_threads_do_not_change_what_is_learned(kind):
    contexts, actions, rewards = history(200)
    batched, scattered = kind(3, features=2, seed=0), kind(3, features=2, seed=0)
    batched.update(contexts, actions, rewards)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(scattered.update, contexts[::-1], actions[::-1], rewards[::-1]))
    assert scattered.version == 200
    for context in contexts[:50]:
        assert scattered.choose(context) == batched.choose(context)


def test_named_features_take_mappings_and_data_frames():
    contexts, actions, rewards = history()
    frame, names = pd.DataFrame(contexts, columns=["age", "spend"]), np.array(["007", "b", "c"])
    for given in frame[["spend", "age"]], frame.to_dict("records"):
        bandit = LinUCB(names, features=["age", "spend"])
        bandit.update(given, names[actions], rewards)
        for age, spend in contexts[:20]:
            best = textbook(contexts, actions, rewards, [age, spend], 1)[0].argmax()
            assert bandit.act({" Spend": spend, "AGE": age, "other": "x"}) == names[best]


@every_bandit
def test_a_catalogue_ranks_an_item_that_it_has_never_seen(kind):
    rng, bandit = np.random.default_rng(0), kind(features=1, action_features=1, epsilon=0, seed=0)
    for step in range(200):
        context, items = rng.normal(size=1), {f"{step}-{i}": rng.normal(size=1) for i in range(3)}
        action = bandit.choose(context, actions=items).action
        bandit.update(context, action, context[0] * items[action][0], actions=items)
    new = {"warm": [1.0], "cool": [-1.0], "hot": [2.0]}
    assert bandit.choose([1.0], actions=new).action == "hot"
    assert bandit.choose([-1.0], actions=new).action == "cool"
    assert bandit.choose([1.0], [1, 1, 0], new).extras["candidates"] == ("warm", "cool")
    assert bandit.act([1.0], [1, 1, 0], new) == "warm"


def test_a_catalogue_draws_one_model_for_all_its_items():
    """Under the prior, a middle item lies between its neighbours in every draw."""
    bandit = LinearThompson(action_features=1, epsilon=0, seed=0)
    items = {"low": [-1], "middle": [0], "high": [1]}
    assert {bandit.choose(actions=items).action for _ in range(100)} == {"low", "high"}


def test_thompson_still_samples_after_a_million_collinear_updates():
    rng, bandit = np.random.default_rng(0), LinearThompson(2, features=3, ridge=1e-6, seed=0)
    for _ in range(500):
        scale, actions = rng.random(2000), rng.integers(2, size=2000)
        bandit.update(scale[:, None] * [1e6, 2e6, 1e6], actions, scale * actions)
    assert bandit.version == 10**6
    decisions = [bandit.choose([5e5, 1e6, 5e5]) for _ in range(20)]
    assert {round(d.extras["probability"], 9) for d in decisions if d.action == 1} == {0.975}
    assert 0.3 < bandit.choose([1.0, -1.0, 1.0]).extras["probability"] < 0.7  # An unseen direction.


@pytest.mark.parametrize("name", ["LinUCB", "LinearThompson"])
def test_regret_on_wine_in_raw_units_is_under_half_that_of_uniform_choice(name):
    assert np.mean(play(name, "wine", seed=0)["wrong"]) < 0.5 * 2 / 3


@every_bandit
@pytest.mark.parametrize("items", [None, {0: [1, 0], 1: [0, 1], 2: [1, 1]}])
def test_a_loaded_bandit_carries_on_as_the_saved_one(kind, items, tmp_path):
    shape = {"actions": 3} if items is None else {"action_features": 2}
    saved = kind(**shape, features=2, epsilon=0.4, ridge=2.0, seed=7)
    saved.update(*history(), actions=items)
    names = [name for name in vars(saved) if name[0] != "_"]
    saved.note = "the user's own"
    saved.save(tmp_path / "bandit.npz")
    loaded = tolman.load(tmp_path / "bandit.npz", seed=7)
    assert type(loaded) is kind
    assert list(read_file(tmp_path / "bandit.npz", "bandit")[1]["settings"]) == names
    for context, action, reward in zip(*history(20), strict=True):
        assert loaded.choose(context, actions=items) == saved.choose(context, actions=items)
        for bandit in saved, loaded:
            bandit.update(context, action, -reward, actions=items)


def test_a_subclass_is_refused_when_saved_and_not_when_loaded(tmp_path):
    class Mine(LinUCB):
        pass

    with pytest.raises(TolmanError, match="Cannot save a Mine"):
        Mine(2).save(tmp_path / "bandit.npz")
    assert not list(tmp_path.iterdir())


def test_a_file_whose_matrices_do_not_fit_is_called_damaged(tmp_path):
    LinUCB(3, features=2).save(path := tmp_path / "bandit.npz")
    _, content = read_file(path, "bandit")
    write_file(path, "bandit", {**content, "factor": content["factor"][:2]})
    with pytest.raises(TolmanError, match="is damaged"):
        tolman.load(path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ridge": 0}, "ridge is 0. Give a number above 0"),
        ({"ridge": math.inf}, "ridge is inf"),
        ({"epsilon": 1.5}, "epsilon is 1.5. Give a number from 0 to 1"),
        ({"alpha": math.nan}, "alpha is nan"),
        ({"actions": 0}, "actions is 0"),
        ({"actions": "abc"}, "a list of names"),
        ({"actions": [1, "1"]}, "holds '1' twice"),
        ({"actions": None}, "Give either actions"),
        ({"action_features": 2}, "Give either actions"),
        ({"actions": 10**9}, "past the limit of 1 GiB"),
        ({"features": 10**9}, "past the limit of 1 GiB"),
        ({"seed": -1}, "seed is -1"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(TolmanError, match=message):
        LinUCB(**{"actions": 2, **settings})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda b: b.choose(np.array([1, np.nan])), r"context\[1\] is nan"),
        (lambda b: b.choose(np.zeros(3)), r"shape \(3,\). Give numbers of shape \(2,\)"),
        (lambda b: b.choose({"x0": 1}), "has no 'x1'"),
        (lambda b: b.choose({"x0": 1, "x1": "red"}), r"context\['x1'\] is 'red'"),
        (lambda b: b.choose([1, 2], [0, 0]), "allows no action"),
        (lambda b: b.choose([1, 2], [1, 0, 1]), r"Expected shape \(2,\)"),
        (lambda b: b.choose([1, 2], actions={"a": [1]}), "has fixed actions"),
        (lambda b: b.update([1, 2], b.choose([1, 2]), 1), "Give decision.action"),
        (lambda b: b.update([[1, 2]] * 2, ["cat", "dgo"], [1, 1]), "Did you mean 'dog'"),
        (lambda b: b.update([[1, 2]] * 2, ["cat", "dog"], [1, np.inf]), r"reward\[1\] is inf"),
        (lambda b: b.update([[1, 2]], ["cat", "dog"], [1, 1]), r"context has shape \(1, 2\)"),
    ],
)
def test_bad_calls_are_refused_and_teach_nothing(call, message):
    bandit = LinUCB(["cat", "dog"], features=2)
    with pytest.raises(TolmanError, match=message):
        call(bandit)
    assert bandit.version == 0


@pytest.mark.parametrize(
    ("items", "message"),
    [(None, "at least one entry"), ({"a": [1, 2], "b": [1]}, r"actions\['b'\] has shape \(1,\)")],
)
def test_a_bad_catalogue_is_refused(items, message):
    with pytest.raises(TolmanError, match=message):
        LinUCB(action_features=2).choose(actions=items)


FORKED = """
import copy, os
from tolman.bandit import LinUCB
bandit = LinUCB(1000, epsilon=1, seed=0)
bandit = {served}
for _ in range(2):
    if os.fork() == 0:
        print([bandit.choose().action for _ in range(10)], flush=True)
        os._exit(0)
    os.wait()
"""


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.parametrize("served", ["bandit", "copy.deepcopy(bandit)"])
def test_forked_workers_do_not_explore_in_step(served):
    script = FORKED.format(served=served)
    first, second = subprocess.check_output([sys.executable, "-c", script]).splitlines()
    assert first != second


FORKED_WHILE_BUSY = """
import os, signal, sys, threading
from tolman.bandit import DecisionLog, LinUCB
from tolman.bandit.online import ridge
bandit, log, inside = LinUCB(2), DecisionLog(sys.argv[1]), threading.Barrier(3)
calls = [lambda: bandit.update((), 0, 1), lambda: log.reward("a", 1)]
working = ridge.Posterior.learn, DecisionLog._new_file
ridge.Posterior.learn = DecisionLog._new_file = lambda *_: (inside.wait(), signal.pause())
for call in calls:
    threading.Thread(target=call, daemon=True).start()
inside.wait()
ridge.Posterior.learn, DecisionLog._new_file = working
if os.fork() == 0:
    signal.alarm(30)
    print([call() for call in calls], bandit.version, flush=True)
    os._exit(0)
os.wait()
"""


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_worker_forked_while_other_threads_learn_and_log_can_do_both(tmp_path):
    said = subprocess.check_output([sys.executable, "-c", FORKED_WHILE_BUSY, tmp_path], text=True)
    assert said == "[None, None] 1\n"


@pytest.mark.parametrize(("base", "change"), [(1.28e9, 3), (48.137154, 1e-6), (0, 1e-6), (290, 1)])
def test_counted_features_show_a_small_change_in_any_reading(base, change, tmp_path):
    signs, actions = np.tile([-1, -1, 1, 1], 10), np.tile([0, 1], 20)
    contexts = np.column_stack([base + change * signs, np.ones(40), np.zeros(40)])
    bandit, shop = LinUCB(2, features=3), LinUCB(action_features=1)
    bandit.update(contexts, actions, 1.0 * (actions == (signs > 0)))
    items = {0: [base - change], 1: [base + change]}
    shop.update([[]] * 40, actions, 1.0 - actions, actions=items)
    bandit.save(tmp_path / "bandit.npz")
    for each in bandit, tolman.load(tmp_path / "bandit.npz"):
        assert [each.act([base + change * sign, 1, 0]) for sign in (-1, 1)] == [0, 1]
    assert shop.act(actions=items) == 0
