from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

import tolman
from tolman import TolmanError, TolmanWarning
from tolman.bandit import DecisionLog, LinUCB, evaluate

pytestmark = pytest.mark.filterwarnings("error")


def fresh():
    return LinUCB([7, "b"], features=["user", "city"], epsilon=1, seed=0)


def serve(bandit, log, count, hours_ago):
    """The young click on 7, and the old on "b". Silence is a reward of 0."""
    then, served = datetime.now(UTC) - timedelta(hours=hours_ago), []
    for index in range(count):
        context = {"user": {"age": 20 + index % 2 * 50}, "city": [None, "Oslo", "007"][index % 3]}
        id = log.record(context, decision := bandit.choose(context), time=then)
        if clicked := (decision.action == 7) == (index % 2 == 0):
            log.reward(id, 1, time=then)
        served.append((context, decision.action, clicked))
    return served


def weights(bandit):
    return bandit._model.posterior.weights


def test_each_decision_counts_once_across_restarts_and_late_files(tmp_path):
    bandit, log, twin = fresh(), DecisionLog(tmp_path / "log"), fresh()
    served = serve(bandit, DecisionLog(log.folder / "first"), 30, hours_ago=5)
    assert (bandit.learn(log), bandit.learn(log)) == (30, 0)
    bandit.save(tmp_path / "bandit.npz")
    served += serve(bandit, DecisionLog(log.folder / "slow-server"), 12, hours_ago=9)
    serve(bandit, log, 9, hours_ago=0)
    restarted = tolman.load(tmp_path / "bandit.npz")
    assert (restarted.learn(log), restarted.version) == (12, 42)
    twin.update(*zip(*served, strict=True))
    assert weights(restarted) == pytest.approx(weights(twin))
    assert [restarted.act([{"age": age}, "Oslo"]) for age in (20, 70)] == [7, "b"]


def test_threads_that_learn_at_once_share_the_decisions_out(tmp_path):
    serve(bandit := fresh(), log := DecisionLog(tmp_path), 20, hours_ago=5)
    with ThreadPoolExecutor(3) as pool:
        assert sum(pool.map(bandit.learn, [log] * 3)) == bandit.version == 20


def test_the_columns_of_a_log_teach_the_same(tmp_path):
    serve(bandit := fresh(), log := DecisionLog(tmp_path), 20, hours_ago=5)
    bandit.learn(log)
    twin, columns = fresh(), log.read()
    twin.update(columns, columns["action"], columns["reward"])
    assert weights(twin) == pytest.approx(weights(bandit))


def test_a_decision_within_its_wait_teaches_nothing_even_if_its_reward_has_come(tmp_path):
    bandit, log = fresh(), DecisionLog(tmp_path / "log")
    assert bandit.learn(log) == 0
    log.reward(log.record({}, bandit.choose([None, None])), 1)
    assert bandit.learn(log) == 0
    with pytest.raises(TolmanError, match=r"Give DecisionLog\(folder\)"):
        bandit.learn(log.folder)


def test_a_decision_that_does_not_fit_holds_up_no_other(tmp_path):
    serve(bandit := fresh(), log := DecisionLog(tmp_path), 20, hours_ago=5)
    then, context = datetime(2020, 1, 1, tzinfo=UTC), {"user": {"age": "old"}, "city": "Oslo"}
    log.record(context, bandit.choose(context), id="typo", time=then)
    log.record(context, LinUCB(["retired"]).choose(), time=then)
    with pytest.warns(TolmanWarning, match="cannot learn from: 2, such as 'typo'.* is 'old'"):
        assert bandit.learn(log) == 20


def test_a_catalogue_learns_from_vectors_with_its_items(tmp_path):
    bandit, twin = (
        LinUCB(features=["x", "c"], action_features=1, epsilon=1, seed=0) for _ in range(2)
    )
    log, items = DecisionLog(tmp_path), {"hat": [1], "cap": [-1]}
    then = datetime(2020, 1, 1, tzinfo=UTC)
    for x in range(10):
        decision = bandit.choose([x, "ab"[x % 2]], actions=items)
        log.reward(log.record([x, "ab"[x % 2]], decision, time=then), x, time=then)
        twin.update([x, "ab"[x % 2]], decision.action, x, items)
    assert bandit.learn(log, items) == 10
    assert weights(bandit) == pytest.approx(weights(twin))
    with pytest.raises(TolmanError, match="learned from all 10 rows"):
        evaluate(tmp_path, bandit, items=items)


def test_a_saved_bandit_is_judged_only_on_the_decisions_that_it_did_not_learn(tmp_path):
    serve(bandit := fresh(), log := DecisionLog(tmp_path / "log"), 60, hours_ago=5)
    bandit.learn(log)
    bandit.save(path := tmp_path / "bandit.npz")
    serve(bandit, log, 20, hours_ago=9)
    with pytest.warns(TolmanWarning):
        found = evaluate(log.folder, path, estimators="snips")
    assert (found.rows, found.estimates["snips"].value) == (20, 1)


def test_a_bandit_that_was_updated_as_it_served_is_judged_only_on_later_decisions(tmp_path):
    bandit, log = fresh(), DecisionLog(tmp_path)
    for count in 5, 7:
        bandit.update(*zip(*serve(bandit, log, count, hours_ago=5)[::-1], strict=True))
    serve(bandit, log, 9, hours_ago=4)
    with pytest.warns(TolmanWarning):
        assert evaluate(tmp_path, bandit, estimators="ips").rows == 9


@pytest.mark.parametrize("features", [2, ["basket", "city"]], ids=["vector", "named"])
def test_a_reward_that_comes_after_its_decision_was_learned_counts_in_full(features, tmp_path):
    rng, log = np.random.default_rng(0), DecisionLog(tmp_path / "log", wait=1, default_reward=-1)
    early, late = (LinUCB(["a", "b"], features=features, epsilon=1, seed=0) for _ in range(2))
    contexts = [[rng.uniform(1e4, 9e4), rng.choice(["Oslo", "Rome"])] for _ in range(12)]
    contexts = rng.normal(size=(12, 2)).tolist() if features == 2 else contexts
    then = datetime(2024, 1, 1, tzinfo=UTC)
    ids = [log.record(x, early.choose(x), time=then) for x in contexts]
    log.reward(ids[0], 2, time=then)
    assert early.learn(log) == 12
    early.save(tmp_path / "bandit.npz")
    early = tolman.load(tmp_path / "bandit.npz")
    for amount, id in enumerate(ids[:4]):
        log.reward(id, amount + 1, time=then + timedelta(hours=1))
    with pytest.warns(TolmanWarning, match="after the wait|several rewards"):
        assert (early.learn(log), early.learn(log), late.learn(log)) == (0, 0, 12)
    weights = [x._model.posterior.weights for x in (early, late)]
    np.testing.assert_allclose(*weights, rtol=1e-6, atol=1e-9)


def test_a_decision_within_its_wait_is_not_learned_even_if_its_reward_has_come(tmp_path):
    bandit, log = LinUCB(["a", "b"]), DecisionLog(tmp_path, wait=600)
    log.reward(log.record({}, bandit.choose()), 1)
    assert bandit.learn(log) == 0
