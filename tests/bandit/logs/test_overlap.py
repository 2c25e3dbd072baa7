import numpy as np
import pandas as pd
import pytest

import tolman
from tolman import TolmanError
from tolman.bandit import LinUCB, evaluate, fit
from tolman.runtime.io.files import read_file, write_file

pytestmark = pytest.mark.filterwarnings("ignore::tolman.TolmanWarning")


def noise(rows, seed):
    """The reward is a coin's toss. Many rows are equal, within a log and between two."""
    rng = np.random.default_rng(seed)
    city = [f"city{number}" for number in rng.integers(100, size=rows)]
    columns = {"action": rng.choice([*"abcd"], rows), "reward": rng.integers(2, size=rows)}
    return pd.DataFrame({**columns, "propensity": 0.25, "city": city})


OLD, NEW = noise(1000, 0), noise(600, 1)
OPTIONS = {"context": "city", "model": "linear", "split": "latest"}


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    """It learned from the first 750 rows of `OLD`."""
    path = tmp_path_factory.mktemp("fitted") / "policy.npz"
    fit(OLD, **OPTIONS)[0].save(path)
    return path


def judged(log, target, **options):
    found = evaluate(log, target, estimators="ips", **options)
    return found.rows, round(found.estimates["ips"].value, 9)


@pytest.mark.parametrize(
    ("log", "unlearned"),
    [
        (OLD, OLD[750:]),
        (pd.concat([OLD, NEW]), pd.concat([OLD[750:], NEW])),
        (pd.concat([NEW, OLD]), pd.concat([OLD[750:], NEW])),
        (pd.concat([OLD[400:], NEW]), pd.concat([OLD[750:], NEW])),
        (pd.concat([OLD.drop(300), NEW]), pd.concat([OLD[750:], NEW])),
        (OLD.assign(reward=1 - OLD.reward), OLD.assign(reward=1 - OLD.reward)[750:]),
        (OLD[::-1], OLD[750:]),
        (OLD.sort_values(["city", "action"]), OLD[750:]),
        (pd.concat([OLD, NEW]).sample(frac=1, random_state=0), pd.concat([OLD[750:], NEW])),
        (OLD[750:].sample(frac=1, random_state=0), OLD[750:]),
        (NEW, NEW),
        (NEW.sort_values(["action", "city"]), NEW),
        (again := noise(1000, 2).assign(city=OLD.city), again),
    ],
    ids=[
        "same", "grown", "grown above", "rolled", "cleaned", "another reward", "reversed", "sorted",
        "grown and shuffled", "held out", "new", "new and sorted", "same visitors",
    ],
)  # fmt: skip
def test_a_policy_is_judged_on_just_the_rows_that_it_did_not_learn_from(policy, log, unlearned):
    loaded = tolman.load(policy)
    chosen = unlearned.city.map({city: loaded.act({"city": city}) for city in set(log.city)})
    ips = ((chosen == unlearned.action) * unlearned.reward).mean() / 0.25
    assert judged(log, policy) == (len(unlearned), pytest.approx(ips))


@pytest.mark.parametrize("log", [OLD[100:600], OLD.sample(500, random_state=0)])
def test_a_log_with_no_row_that_is_surely_new_is_refused(policy, log):
    with pytest.raises(TolmanError, match="learned from all 500 rows"):
        evaluate(log, policy)


@pytest.mark.parametrize("other", ["uniform", "constant:a", "probability:propensity", {"b": 1.0}])
def test_the_other_target_is_judged_on_the_same_rows(policy, other):
    assert judged(OLD, other, against=policy) == judged(OLD[750:], other)


def test_a_policy_that_was_refitted_has_learned_from_the_held_out_rows_too():
    refitted, _ = fit(OLD, refit=True, **OPTIONS)
    assert judged(pd.concat([OLD, NEW]), refitted) == judged(NEW, refitted)


def test_a_policy_from_an_older_file_leaves_out_its_whole_log(policy, tmp_path):
    content = read_file(policy, "bandit")[1]
    older = {key: each for key, each in content.items() if key not in ("seen", "decisions")}
    write_file(path := tmp_path / "older.npz", "bandit", older)
    assert judged(pd.concat([OLD, NEW]), path) == judged(NEW, path)


def test_a_bandit_is_not_judged_on_the_rows_that_it_was_updated_with(tmp_path):
    bandit = LinUCB([*"abcd"], features=["city"])
    for start in range(0, 300, 20):
        bandit.update(batch := OLD[start : start + 20], batch.action, batch.reward)
    bandit.save(path := tmp_path / "bandit.npz")
    assert judged(OLD, path) == judged(OLD[300:], path)
    assert judged(NEW, path)[0] == 600
