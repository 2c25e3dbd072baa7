from collections import Counter

import numpy as np
import pandas as pd
import pytest

import tolman
from tolman import TolmanWarning
from tolman.bandit import evaluate, fit
from tolman.bandit.logs.reading import read_log
from tolman.runtime.io.files import read_file, write_file
from tolman.tables.spelling import Levels, check_spellings, spelling_key

pytestmark = pytest.mark.filterwarnings("ignore::tolman.TolmanWarning")

LOG = pd.DataFrame(
    {"action": ["voucher", "bundle"] * 20, "reward": 1, "propensity": 0.5, "city": "Oslo"}
)


@pytest.mark.parametrize(
    ("column", "odd"),
    [("action", "Voucher"), ("city", "Oslo."), ("city", "OSLO"), ("city", "Ｏｓｌｏ")],
)
def test_two_spellings_of_a_word_are_one_label(column, odd):
    frame = LOG.copy()
    frame.loc[0, column] = odd
    log = read_log(frame, {"context": "city"})
    assert (log.names, log.contexts["city"].names) == (["bundle", "voucher"], ["Oslo"])
    assert np.bincount(log.actions).tolist() == [20, 20]


def test_a_target_may_respell_an_action():
    result = evaluate(LOG.assign(reward=[1, 0] * 20), "constant:VOUCHER", estimators="ips")
    assert result.estimates["ips"].value == 1


def test_a_column_of_choices_keeps_the_logs_own_distinctions():
    log = LOG.assign(reward=[1, 0] * 20, choice=["Voucher", "voucher"] * 20)
    assert evaluate(log[::-1], "column:choice", estimators="ips").estimates["ips"].value == 1
    log = log.assign(action=log["choice"], candidates="voucher|Voucher")
    assert evaluate(log, "column:choice", estimators="ips").effective_sample_size == 40


def test_spellings_that_were_on_offer_together_are_two_actions():
    frame = LOG.assign(action=["Sale", "SALE"] * 20, candidates="Sale|SALE")
    assert read_log(frame, {}).names == ["SALE", "Sale"]


def test_codes_and_symbols_keep_their_case():
    labels = ["mW", "MW", "a", "A", "abc1", "ABC1", "Buy now", "Buy now!", "A-", "A+"]
    assert len(set(map(spelling_key, labels))) == len(labels)


def test_values_that_really_differ_are_not_called_spellings():
    values = ["A+", "A-", "C", "C#", "-1", "1", "1.5", "15", "1-2", "12", "free-shipping"]
    assert not list(check_spellings("x", Counter(values)))
    assert list(check_spellings("x", Counter([*values, "Free shipping"])))


def test_a_policy_takes_another_spelling_for_the_label_that_it_knows():
    cities = ["Oslo", "Oslo", "Rome", "Rome"] * 10
    log = LOG.assign(city=cities, reward=[1, 0, 0, 1] * 10)
    policy, _ = fit(log, context="city", model="linear")
    assert [policy.act({"city": x}) for x in ("OSLO", "rome")] == ["voucher", "bundle"]


def test_a_value_that_is_nearly_known_gets_a_warning():
    with pytest.warns(TolmanWarning, match="'a'.* the known 'A'"):
        assert Levels("grade", ["A"]).find("a") == -1


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("is_online", [True, False])
def test_a_bandit_that_was_stored_with_literal_spellings_keeps_them(is_online, tmp_path):
    cities, actions = ["Oslo", "Rome", "Bern"] * 40, ["a", "b"] * 60
    rewards = [
        float((x == "b") == (city == "Oslo")) for city, x in zip(cities, actions, strict=True)
    ]
    if is_online:
        bandit = tolman.bandit.LinUCB(["a", "b"], features=["city"])
        bandit.update({"city": cities}, actions, rewards)
    else:
        log = pd.DataFrame({"city": cities, "action": actions, "reward": rewards})
        bandit, _ = tolman.bandit.fit(log, context="city")
    bandit.save(path := tmp_path / "bandit.npz")
    assert tolman.load(path).act({"city": "OSLO"}) == "b"

    content = read_file(path, "bandit")[1]
    del content.get("contexts", content)["is_literal"]
    write_file(path, "bandit", content)
    tolman.load(path).save(path)
    assert [tolman.load(path).act({"city": x}) for x in ("Oslo", "OSLO", "Kiev")] == ["b", "a", "a"]
