import json
import pickle
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

import tolman
from tolman import TolmanError, TolmanWarning
from tolman.bandit import DecisionLog, LinUCB, evaluate, fit
from tolman.bandit.logs.reading import read_log

STORED = Path(__file__).parents[2] / "compatibility" / "format-1"
BANDIT = LinUCB(["007", "b", "c"], features=1, epsilon=1, seed=0)


def ago(seconds):
    return datetime.now(UTC) - timedelta(seconds=seconds)


def decide(log, seconds_ago, **options):
    return log.record({"x": 1}, BANDIT.choose([1]), time=ago(seconds_ago), **options)


def read(folder, **layout):
    return read_log(folder, layout)


def test_a_line_holds_the_id_time_version_and_candidates(tmp_path):
    bandit = LinUCB(["007", "b", "c"], features=2, epsilon=0.2, seed=0)
    bandit.update([0, 0], "b", 1)
    decision, when = bandit.choose([1, 2], [1, 0, 0]), datetime(2030, 1, 2, tzinfo=UTC)
    id = DecisionLog(tmp_path, wait=60).record(np.array([1, 2]), decision, time=when)
    (path,) = tmp_path.iterdir()
    assert json.loads(path.read_text()) == {
        "tolman": "decision", "id": id, "time": "2030-01-02T00:00:00+00:00", "version": 1,
        "action": "007", "propensity": 1, "explored": decision.extras["explored"],
        "candidates": ["007"], "features": ["x0", "x1"], "context": {"x0": 1, "x1": 2},
        "wait": 60, "default_reward": 0,
    }  # fmt: skip


def test_a_reward_finds_its_decision_in_another_workers_file(tmp_path):
    first, second, third = (
        DecisionLog(tmp_path / name, wait=100, default_reward=-1) for name in "abc"
    )
    early, _, late = decide(first, 900), decide(second, 800), decide(first, 700)
    third.reward(late, 3, time=ago(690))
    third.reward(early, 2, time=ago(810))
    log = read(tmp_path)
    assert len(list(tmp_path.rglob("*.jsonl"))) == 3
    assert (log.rewards.tolist(), log.warnings) == ([2, -1, 3], ())
    assert read(tmp_path, default_reward=0.5).rewards.tolist() == [2, 0.5, 3]


def test_the_copies_that_a_pool_sends_to_one_process_share_a_file(tmp_path):
    for _ in range(3):
        decide(pickle.loads(pickle.dumps(DecisionLog(tmp_path, wait=1))), 10)
    (path,) = tmp_path.iterdir()
    assert len(path.read_text().splitlines()) == 3


def test_late_and_repeated_rewards_count_and_a_copied_line_does_not(tmp_path):
    log = DecisionLog(tmp_path, wait=100)
    slow, twice, again = decide(log, 900), decide(log, 800), ago(780)
    for id, reward, time in (slow, 1, ago(500)), (twice, 9, again), (twice, 2, ago(790)):
        log.reward(id, reward, time=time)
    log.reward(twice, 9, time=again)
    log.reward("stray", 1)
    found = read(tmp_path)
    assert found.rewards.tolist() == [1, 11]
    causes = "after the wait", "several rewards", "no decision"
    for note, cause in zip(found.warnings, causes, strict=True):
        assert cause in note
        assert note.endswith(": 1.")
    assert read(tmp_path, wait=100).rewards.tolist() == [0, 11]
    assert read(tmp_path, repeats="first").rewards.tolist() == [1, 2]
    with pytest.warns(TolmanWarning):
        assert log.read()["reward"].tolist() == [1, 11]


def test_a_slow_action_is_not_judged_before_its_rewards_can_have_come(tmp_path):
    """A letter sells after 300 minutes, and does so three times as often as a banner at once."""
    log, bandit = DecisionLog(tmp_path), LinUCB(["banner", "letter"], epsilon=1, seed=0)
    for minute in range(600):
        decision, time = bandit.choose(), ago(60 * minute + 30)
        id = log.record({}, decision, time=time)
        delay, every = (300, 2) if decision.action == "letter" else (0, 6)
        if minute % every == 0 and minute >= delay:
            log.reward(id, 1, time=time + timedelta(minutes=delay))
    with pytest.warns(TolmanWarning) as said:
        found = evaluate(tmp_path, "constant:letter", against="constant:banner", estimators="snips")
    assert any("came after the wait" in str(each.message) for each in said)
    assert found.rows == 300
    assert found.difference.low < 1 / 2 - 1 / 6 < found.difference.high
    assert found.summary.startswith("The target is better")


def test_a_decision_within_its_wait_is_left_out_even_if_its_reward_has_come(tmp_path):
    log = DecisionLog(tmp_path, wait=1000)
    decide(log, 5000)
    log.reward(decide(log, 20), 1)
    assert read(tmp_path).rewards.tolist() == [0]
    assert read(tmp_path).warnings[0].endswith("is not over: 1.")


def test_a_log_with_nothing_settled_says_so(tmp_path):
    decide(DecisionLog(tmp_path), 10)
    with pytest.raises(TolmanError, match="All 1 decisions are still within their wait"):
        read(tmp_path)
    assert read(tmp_path, wait=1).rewards.tolist() == [0]


def test_a_line_torn_by_a_crash_costs_only_itself(tmp_path):
    log = DecisionLog(tmp_path, wait=1)
    decide(log, 20), decide(log, 10)
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:-30])
    decide(DecisionLog(tmp_path, wait=1), 5)
    found = read(tmp_path)
    assert len(found.rewards) == 2
    assert found.warnings == (f"The last line of {path} is unfinished, and was left out.",)


def test_the_joined_log_reads_back_as_columns(tmp_path):
    log, bandit = DecisionLog(tmp_path / "log", wait=100), LinUCB([7], epsilon=0)
    assert len(log.read()["reward"]) == 0
    log.record({"time": "day", "user": {"age": np.nan}}, bandit.choose(), id="b", time=ago(500))
    log.record({"time": "007", "user": {"age": 3}}, bandit.choose(), id="a", time=ago(900))
    log.record({}, bandit.choose(), id="waiting")
    log.reward("a", 2.5, time=ago(890))
    columns = log.read()
    assert len(columns.pop("decision.time")) == 2
    np.testing.assert_array_equal(columns.pop("user.age"), [3, np.nan])
    assert {name: each.tolist() for name, each in columns.items()} == {
        "id": ["a", "b"], "version": [0, 0], "action": [7, 7], "propensity": [1, 1],
        "explored": [False, False], "candidates": [[7], [7]], "reward": [2.5, 0],
        "time": ["007", "day"],
    }  # fmt: skip


def test_an_actors_decision_is_logged_with_its_probability(tmp_path):
    actor, log = tolman.load(STORED / "dqn", seed=0), DecisionLog(tmp_path)
    obs = np.arange(4, dtype=np.float32)
    log.record(obs, decision := actor.sample(obs), time=ago(4000))
    found = read(tmp_path, context="*")
    assert (found.names, list(found.contexts)) == ([str(decision.action)], ["x0", "x1", "x2", "x3"])
    assert found.propensities == pytest.approx([np.exp(decision.log_prob)])
    with pytest.raises(TolmanError, match="for a batch"):
        log.record(obs, actor.sample(np.array([obs, obs])))


def test_a_continuous_action_is_logged_without_a_propensity(tmp_path):
    log = DecisionLog(tmp_path)
    log.record([0, 0, 0], tolman.load(STORED / "sac").sample(np.zeros(3)), time=ago(4000))
    assert log.read()["propensity"].tolist() == [None]


def test_a_copied_decision_counts_once_and_two_that_share_an_id_cost_only_themselves(tmp_path):
    log = DecisionLog(tmp_path, wait=1)
    decide(log, 30, id="request-1"), decide(log, 20, id="request-1")
    log.reward("request-1", 5, time=ago(20))
    log.reward(decide(log, 10), 2, time=ago(10))
    (path,) = tmp_path.iterdir()
    path.with_stem("copy").write_bytes(path.read_bytes())
    found = read(tmp_path)
    assert found.rewards.tolist() == [2]
    assert found.warnings == (
        "Decisions left out because they share an id (give each its own): 2.",
    )


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such modes.")
def test_only_its_owner_reads_a_log_unless_its_folder_is_made_for_a_group(tmp_path):
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared").chmod(0o2770)
    for name in "own", "shared":
        decide(DecisionLog(tmp_path / name), 1)
    modes = {x.parent.name: x.stat().st_mode & 0o777 for x in tmp_path.glob("*/*")}
    assert modes == {"own": 0o600, "shared": 0o640}
    assert (tmp_path / "own").stat().st_mode & 0o777 == 0o700


ODD_REQUESTS = [
    {"query": "pizza \ud83c"},
    {"query": "#DIV/0!"},
    {"query": "a\u2028b\x00\r"},
    {"\udc00": 1, "": 2, "QUERY": "x", "a\x00b": 3},
    {"basket": 10**5000},
    {"basket": float("inf")},
    {"basket": "1e999"},
    {"basket": "1,250"},
    {"basket": "plenty"},
    {"user": {"age": "old"}},
    {"user": {"age": [0] * 3000}},
    {"notes": list(range(3000))},
]


@pytest.mark.filterwarnings("ignore::tolman.TolmanWarning")
def test_odd_requests_leave_the_other_decisions_usable(tmp_path):
    log = DecisionLog(tmp_path, wait=1)
    bandit = LinUCB(["a", "b"], features=["query", "basket", "user"], seed=0)
    for number, odd in enumerate([{}] * 60 + ODD_REQUESTS):
        usual = {"query": "pizza", "basket": number, "user": {"age": number}}
        log.record(usual | odd, bandit.choose(usual), time=ago(10))
    count = 60 + len(ODD_REQUESTS)
    assert len(log.read()["id"]) == evaluate(tmp_path, "uniform", context="*").rows == count
    assert {"basket", "user.age"} <= set(fit(tmp_path, model="linear")[0].features)
    assert bandit.learn(log) >= 60


def test_lines_that_an_earlier_release_could_write_but_not_read_cost_only_themselves(tmp_path):
    log = DecisionLog(tmp_path, wait=1)
    decide(log, 20)
    (path,) = tmp_path.iterdir()
    line = json.loads(path.read_text())
    odd = [{"context": {"x": "\ud83c"}}, {"context": {"x": "y" * 2**25}}, {"time": "never"}, {}]
    with path.open("a") as file:
        file.writelines(json.dumps(line | x | {"id": str(i)}) + "\n" for i, x in enumerate(odd))
    found = read(tmp_path, context="*")
    assert len(found.rewards) == 2
    assert [note.rpartition(" ")[2] for note in found.warnings[:2]] == ["2.", "1."]


@pytest.mark.parametrize("says_what_it_read", [True, False])
@pytest.mark.filterwarnings("ignore:The (estimate|direct)", "ignore:There (is|are) no")
def test_a_fitted_policy_holds_nothing_personal_that_the_bandit_never_read(
    says_what_it_read, tmp_path
):
    rng, log = np.random.default_rng(0), DecisionLog(tmp_path / "log", wait=1)
    bandit = LinUCB(["a", "b"], features=["basket"] if says_what_it_read else 0, epsilon=1, seed=0)
    for person in rng.integers(8, size=400).tolist():
        request = {
            "basket": rng.random(),
            "night": bool(rng.integers(2)),
            "salary": rng.random(),
            "contact": f"person{person}@example.com",
            "user": {"fullName": "Kim " + "ABCDEFGH"[person], "phone": 91_000_000 + person},
        }
        decision = bandit.choose(request if says_what_it_read else ())
        reward = (decision.action == "a") * (request["night"] + (person < 4))
        log.reward(log.record(request, decision, time=ago(10)), reward, time=ago(10))
    with pytest.warns(TolmanWarning, match="does not read .*contact.*fullName.*phone"):
        policy, _ = fit(log.folder, model="linear")
    assert policy.features == ("basket", "night", "salary")[: 2 if says_what_it_read else 3]
    policy.save(tmp_path / "policy.npz")
    assert not re.search(b"example|Kim ", (tmp_path / "policy.npz").read_bytes())


@pytest.mark.filterwarnings("ignore:The estimate depends", "ignore:The direct", "ignore:Rows left")
def test_threads_share_a_log_that_fit_and_evaluate_read_as_it_is(tmp_path):
    log = DecisionLog(tmp_path / "log")

    def serve(number):
        decision, night = BANDIT.choose([0]), number % 2 == 0
        context, then = {"time": "night" if night else "day", "n": np.float32(1)}, ago(4000)
        id = log.record(context, decision, time=then)
        log.reward(id, decision.action == ("007" if night else "c"), time=then)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(serve, range(300)))
    found = evaluate(log.folder, "uniform")
    assert (found.rows, found.effective_sample_size) == (300, pytest.approx(300))
    policy, held_out = fit(log.folder)
    assert policy.features == ("time", "n")
    assert [policy.act({"time": time, "n": 1}) for time in ("night", "day")] == ["007", "c"]
    assert held_out.estimates["snips"].value == 1
    assert evaluate(log.folder, policy, estimators="ips").rows == 75


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda log: log.reward("a", np.nan), "reward is nan"),
        (lambda log: log.reward(None, 1), "The id is None"),
        (lambda log: log.reward("a", 1, time=12.5), "Give a datetime"),
        (lambda log: log.record({}, "b"), "Give what a bandit's choose"),
        (lambda log: log.record({"Reward": 1}, BANDIT.choose([1])), "Rename that context field"),
        (lambda log: log.record({"x": "y" * 2**23}, BANDIT.choose([1])), "Shorten its context"),
        (lambda log: log.record(dict.fromkeys(range(2001)), BANDIT.choose([1])), "2,001 keys"),
        (lambda log: DecisionLog(log.folder, wait=0), "wait is 0"),
    ],
)
def test_a_bad_entry_is_refused_and_not_written(call, message, tmp_path):
    with pytest.raises(TolmanError, match=message):
        call(DecisionLog(tmp_path))
    assert not list(tmp_path.iterdir())


def test_a_folder_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(TolmanError, match=r"Cannot write to .*file"):
        DecisionLog(tmp_path / "file").reward("a", 1)
