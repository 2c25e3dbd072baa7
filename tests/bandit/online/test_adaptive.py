import pickle

import numpy as np
import pandas as pd
import pytest

import tolman
from tolman import TolmanError, TolmanWarning
from tolman.bandit import LinearEpsilonGreedy, LinearThompson, LinUCB
from tolman.runtime.io.files import read_file, write_file

pytestmark = pytest.mark.filterwarnings("error")
OFFERS, FEATURES = ["voucher", "bundle"], ["basket", "city", "user"]


def visits(count, seed=0):
    """Contexts as a shop has them. The age first appears in the tenth."""
    rng = np.random.default_rng(seed)
    return [
        {
            "basket": None if index > 5 and rng.random() < 0.2 else rng.normal(50_000, 8000),
            "city": [None, "Oslo", "Rome", "NA"][rng.integers(4)],
            "user": {"age": int(rng.integers(18, 80))} if index >= 9 else None,
        }
        for index in range(count)
    ]


def taught(contexts, reward, kind=LinUCB, **settings):
    """A bandit that has seen both offers in each context. The bundle always earns 0.5."""
    bandit = kind(OFFERS, **{"features": FEATURES, "seed": 0, **settings})
    bandit.update(contexts, ["voucher"] * len(contexts), [reward(each) for each in contexts])
    bandit.update(contexts, ["bundle"] * len(contexts), [0.5] * len(contexts))
    return bandit


def predictions(bandit, context):
    """Each action's mean and deviation."""
    posterior, (_, inputs) = bandit._model.posterior, bandit._offer(bandit._model, context, None)
    return np.array(
        [bandit._arms.means(posterior, inputs), bandit._arms.deviations(posterior, inputs)]
    )


def test_it_is_ridge_regression_on_standardised_numbers_flags_and_levels():
    """The numbers have mean 1005 and deviation 4.1, which round to 1004 and 4."""
    contexts = [{"x": x, "c": c} for x, c in [(1000, "a"), (1010, "b"), (None, "a"), (1005, None)]]
    inputs = np.array([[-1, 0, 1, 0, 1], [1.5, 0, 0, 1, 1], [0, 1, 1, 0, 1], [0.25, 0, 0, 0, 1]])
    bandit, rewards = LinUCB(1, features=["x", "c"], ridge=0.5), [1.0, 4.0, 2.0, 3.0]
    for context, reward in zip(contexts, rewards, strict=True):
        bandit.update(context, 0, reward)
    inverse = np.linalg.inv(0.5 * np.eye(5) + inputs.T @ inputs)
    for context, x in [((1012, "b"), [2, 0, 0, 1, 1]), ((None, "new"), [0, 1, 0, 0, 1])]:
        expected = [x @ inverse @ inputs.T @ rewards, (x @ inverse @ x) ** 0.5]
        assert predictions(bandit, context)[:, 0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("unit", "origin"), [(1e-9, 0), (1, 0), (1e12, 0), (1, 273.15), (60, 1.8e9)]
)
def test_a_number_is_learned_in_any_unit(unit, origin):
    contexts = [{"x": origin + unit * x} for x in np.linspace(-1, 1, 40)]
    bandit = taught(contexts, lambda context: context["x"] > origin, features=["x"])
    assert [bandit.act({"x": origin + unit * x}) for x in (-0.2, 0.2)] == ["bundle", "voucher"]


@pytest.mark.parametrize(
    ("reward", "key", "good", "bad"),
    [
        (lambda c: c["city"] == "NA", "city", "NA", "Oslo"),
        (lambda c: c["basket"] is None, "basket", np.nan, 50_000),
        (lambda c: bool(c["user"]) and c["user"]["age"] > 49, "user", {"age": 70}, {"age": 25}),
    ],
)
def test_text_missing_values_and_nested_keys_decide_the_choice(reward, key, good, bad):
    bandit, usual = (
        taught(visits(150), reward),
        {"basket": 5e4, "city": "Rome", "user": {"age": 49}},
    )
    assert [bandit.act({**usual, key: value}) for value in (good, bad)] == OFFERS


def test_order_and_batching_do_not_change_what_is_learned():
    contexts, rng = visits(60), np.random.default_rng(0)
    actions, rewards = rng.choice(OFFERS, 60), rng.random(60)
    batched, forwards, backwards = (LinUCB(OFFERS, features=FEATURES) for _ in range(3))
    batched.update(pd.DataFrame(contexts), actions, rewards)
    for bandit, order in (forwards, range(60)), (backwards, range(59, -1, -1)):
        for row in order:
            bandit.update(contexts[row], actions[row], rewards[row])
        for context in visits(20, seed=1):
            np.testing.assert_allclose(predictions(bandit, context), predictions(batched, context))


@pytest.mark.parametrize("kind", [LinearEpsilonGreedy, LinUCB, LinearThompson])
def test_a_saved_or_pickled_bandit_carries_on_with_its_reading(kind, tmp_path):
    saved = taught(visits(20), lambda context: context["city"] == "Oslo", kind)
    saved.save(tmp_path / "bandit.npz")
    copies = tolman.load(tmp_path / "bandit.npz", seed=0), pickle.loads(pickle.dumps(saved))
    for context in [*visits(12, seed=1), {"basket": 1, "city": "Lima", "user": {"pro": True}}]:
        decision = saved.choose(context)
        assert [copy.choose(context) for copy in copies] == [decision] * 2
        for bandit in saved, *copies:
            bandit.update(context, decision.action, 1)


def test_a_file_of_the_first_release_keeps_its_numbers_as_they_are(tmp_path):
    saved = LinUCB(2, features=["x"], normalise=False)
    saved.update([[100], [300]], [0, 0], [1, 0])
    saved.save(path := tmp_path / "bandit.npz")
    content = read_file(path, "bandit")[1]
    settings = {
        k: v for k, v in content["settings"].items() if k not in ("normalise", "categorical")
    }
    old = {key: content[key] for key in ("type", "factor", "rewards")}
    write_file(path, "bandit", {**old, "settings": settings})
    inputs = np.array([[100, 1], [300, 1]])
    weights = np.linalg.solve(np.eye(2) + inputs.T @ inputs, inputs[0])
    assert predictions(tolman.load(path), {"x": 200})[0, 0] == pytest.approx(weights @ [200, 1])


def test_declared_numbers_are_names():
    contexts = [{"shop": shop} for shop in [1, 2, 3] * 10]
    bandit = taught(contexts, lambda c: c["shop"] == 2, features=["shop"], categorical="shop")
    assert [bandit.act({"shop": shop}) for shop in (1, 2.0, "2", 3)] == [
        OFFERS[i] for i in (1, 0, 0, 1)
    ]


def test_a_catalogue_reads_its_items_as_they_come():
    rng = np.random.default_rng(0)
    bandit = LinUCB(features=["city"], action_features=["price", "colour"], seed=0)
    for step in range(150):
        city = rng.choice(["Oslo", "Rome"])
        items = {
            f"{step}{c}": {"price": rng.uniform(1e4, 9e4), "colour": c} for c in ("red", "blue")
        }
        item = items[action := bandit.choose({"city": city}, actions=items).action]
        reward = ((item["colour"] == "red") == (city == "Oslo")) - item["price"] / 2e5
        bandit.update({"city": city}, action, reward, actions=items)
    new = {"dear": [8e4, "red"], "cheap": [2e4, "red"], "blue": [5e4, "blue"]}
    assert [bandit.act([city], actions=new) for city in ("Oslo", "Rome")] == ["cheap", "blue"]


def test_numbers_that_follow_a_word_are_numbers_and_the_word_is_a_category(tmp_path):
    bandit = LinUCB(["only"], features=["size"], ridge=1e-6)
    bandit.update(["unknown"], "only", 50.0)
    for size in (1, 2.5, 4):
        bandit.update([size], "only", 2.0 * size)
    bandit.save(tmp_path / "bandit.npz")
    for each in bandit, tolman.load(tmp_path / "bandit.npz"):
        means = [predictions(each, [size])[0, 0] for size in (3, "3", 10.5, "unknown")]
        assert means == pytest.approx([6, 6, 21, 50], abs=0.01)


def test_a_number_that_spells_a_known_category_is_that_category():
    bandit = LinUCB(["only"], features=["room"], ridge=1e-6)
    bandit.update([["hall"], ["12"], [None]], ["only"] * 3, [1, 5, 0])
    bandit.update([12], "only", 7)
    assert predictions(bandit, ["12"])[0, 0] == pytest.approx(6, abs=0.01)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda b: b.choose({"basket": 1, "city": "na", "user": None}),
            "'na'.* the known 'NA'",
        ),
        (lambda b: b.choose({"basket": 1, "town": "Oslo", "user": None}), "'city' is absent"),
        (
            lambda b: b.update(
                [[1, f"c{i}", None] for i in range(101)], OFFERS[:1] * 101, [0] * 101
            ),
            "over 100",
        ),
    ],
)
def test_a_doubtful_context_is_served_with_a_warning(call, message):
    bandit = taught(visits(20), lambda context: 1)
    with pytest.warns(TolmanWarning, match=message):
        call(bandit)


@pytest.mark.parametrize(
    ("context", "message"),
    [
        (["12,5", "Oslo", None], r"context\['basket'\] is '12,5'.*categorical="),
        ([np.inf, "Oslo", None], r"context\['basket'\] is inf"),
        ([1, "Oslo"], "Give a mapping with the keys"),
    ],
)
def test_a_bad_context_is_refused_and_teaches_nothing(context, message):
    for bandit in LinUCB(OFFERS, features=FEATURES), taught(visits(20), lambda context: 1):
        before = bandit._model
        with pytest.raises(TolmanError, match=message):
            bandit.update(context, "bundle", 1)
        assert bandit._model is before


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"features": ["city"], "categorical": ["citty"]}, "Did you mean 'city'"),
        ({"features": 2, "categorical": ["x0"]}, "Give features= as names"),
        ({"normalise": "yes"}, "Give True or False"),
    ],
)
def test_bad_settings_of_the_reading_are_refused(settings, message):
    with pytest.raises(TolmanError, match=message):
        LinUCB(2, **settings)


@pytest.mark.parametrize("key", ["Bakset", "baskets", "bas_ket"])
def test_a_misspelled_key_is_refused(key):
    bandit = taught(visits(20), lambda context: 1)
    with pytest.raises(TolmanError, match=f"has '{key}', but no 'basket'"):
        bandit.choose({key: 1, "city": "Oslo", "user": None})
    bandit.choose({key: 1, "basket": None, "city": "Oslo", "user": None})


def test_a_similar_feature_is_no_misspelling():
    bandit = LinUCB(OFFERS, features=["country", "county", "clicks_1d"])
    with pytest.warns(TolmanWarning, match="is absent"):
        bandit.choose({"country": "Norway", "clicks_7d": 3})
