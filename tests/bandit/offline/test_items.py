import numpy as np
import pandas as pd
import pytest

import tolman
from tolman import TolmanError
from tolman.bandit import evaluate, fit
from tolman.bandit.fitted.policy import model_of

RNG = np.random.default_rng(0)
pytestmark = pytest.mark.filterwarnings("ignore::tolman.TolmanWarning")

ITEMS = pd.DataFrame(
    {
        "action": [f"i{n}" for n in range(41)],
        "price": RNG.uniform(1e3, 9e3, 41),
        "style": [*"xy" * 20, "x"],
    }
)
ITEMS.loc[40, "price"] = 3000


def reward(city, price, style):
    return ((city == "Oslo") == (style == "x")) - price / 10_000


SHOWN = ITEMS.iloc[RNG.integers(40, size=1500)].assign(city=RNG.choice(["Oslo", "Rome"], 1500))
LOG = SHOWN[["action", "city"]].assign(
    propensity=1 / 40,
    reward=reward(SHOWN.city, SHOWN.price, SHOWN["style"]) + RNG.normal(0, 0.1, 1500),
)


@pytest.fixture(scope="module")
def policy():
    return fit(LOG, context="city", items=ITEMS, model="linear")[0]


def test_an_item_that_was_never_logged_gets_the_value_of_its_features():
    oslo = LOG[(LOG.city == "Oslo") | (np.arange(1500) % 4 == 0)]
    found = evaluate(oslo, "constant:i40", context="city", items=ITEMS)
    assert found.estimates["dm"].value == pytest.approx(
        reward(oslo.city, 3000, "x").mean(), abs=0.03
    )
    assert "100% of the target's choices" in found.warnings[0]


def test_a_saved_policy_ranks_items_that_came_after_it(policy, tmp_path):
    policy.save(tmp_path / "policy.npz")
    loaded = tolman.load(tmp_path / "policy.npz")
    new = {"dear": (8000, "x"), "cheap": (2000, "x"), "other": (5000, "y")}
    new = {name: {"price": price, "style": style} for name, (price, style) in new.items()}
    assert [loaded.act({"city": city}, actions=new) for city in ("Oslo", "Rome")] == [
        "cheap",
        "other",
    ]
    assert loaded.sample({"city": "Oslo"}, {"dear"}, new).extras["candidates"] == ("dear",)
    assert (loaded.version, len(loaded.actions)) == (policy.version, 41)


def test_a_known_item_follows_a_change_of_its_features(policy):
    items = ITEMS.set_index("action").to_dict("index")
    best = policy.act({"city": "Oslo"})
    assert policy.act({"city": "Oslo"}, actions=items) == best
    items[best]["style"] = "y"
    assert policy.act({"city": "Oslo"}, actions=items) != best


def test_a_policy_is_judged_among_the_items_given(policy):
    few = ITEMS[:6].set_index("action").to_dict("index")
    log = LOG[:300].assign(
        chosen=[policy.act({"city": city}, actions=few) for city in LOG.city[:300]]
    )
    found = evaluate(log, policy, against="column:chosen", items=few, estimators="ips")
    assert found.estimates["ips"].value == found.against.estimates["ips"].value > 0
    assert "no features, because the items do not list" in found.warnings[0]


def test_an_items_numbers_may_be_declared_names_and_new_items_are_pointed_out():
    items = ITEMS.assign(style=[1, 2] * 20 + [1])
    policy, held_out = fit(
        LOG[:600], context="city", items=items, categorical="style", model="linear"
    )
    assert (policy.features, model_of(policy).items.encoder.numeric) == (
        ("city",),
        {"price": True, "style": False},
    )
    assert "never took: 1, such as 'i40'" in held_out.warnings[-1]


@pytest.mark.parametrize(
    ("items", "message"),
    [
        (ITEMS.rename(columns={"action": "id"}), "the same name as the log's action column"),
        (pd.concat([ITEMS, ITEMS[:1]]), "list 'i0' 2 times"),
        (ITEMS.assign(action=range(41)), "No action of the log"),
        (ITEMS[["action"]], "have no features"),
        (ITEMS.assign(price="5%"), "'price' is '5%' in row 1"),
    ],
)
def test_bad_items_are_refused(items, message):
    with pytest.raises(TolmanError, match=message):
        evaluate(LOG[:50], "uniform", items=items)
