import tomllib

import numpy as np
import pytest
from gymnasium.spaces import Box

import tolman
from tests.frames import counted, read, seen, series
from tolman import TolmanError
from tolman.cli import main

pytestmark = pytest.mark.filterwarnings("ignore:No action_space")

EXPORT = """Timestamp,PV,SP,OP
2025-01-13 08:00,50,52,10
2025-01-13 08:01,51,52,20
2025-01-13 08:02,54,52,15
2025-01-13 08:03,Bad,52,15
2025-01-13 08:04,52,55,30
2025-01-13 08:05,53,55,30
2025-01-13 08:09,55,55,25
2025-01-13 08:10,56,55,Bad
"""
NAMES = {"observation": ["PV", "SP"], "action": "OP", "time": "Timestamp", "missing": ["Bad"]}


def tracking(step):
    error = step.next_obs["SP"] - step.next_obs["PV"]
    return -(error**2) - 0.5 * abs(step.action - step.last_action)


@pytest.fixture
def export(tmp_path):
    (tmp_path / "export.csv").write_text(EXPORT)
    return tmp_path / "export.csv"


@pytest.mark.filterwarnings("ignore:.*steps lack a value")
@pytest.mark.parametrize(
    "more",
    [
        {},
        {"reward": f"{__name__}:tracking", "action": ["OP"]},
        {"action_space": Box(0, 100, (1,)), "observation_space": Box(0, 99, (2,))},
    ],
)
def test_a_historians_export_gets_its_rewards_from_a_function(export, more):
    options = NAMES | {"reward": tracking} | more
    episodes = tolman.read_episodes(export, split_at_gaps=True, **options)
    assert episodes.lengths.tolist() == [2, 1, 1]
    assert episodes.rewards.tolist() == [-1, -4 - 5, -4, -1]
    assert episodes.period == 60


def test_a_function_sees_words_several_actions_and_unrounded_numbers():
    log = series(3, mode=["on", "off", "on"], meter=[1e9, 1e9 + 0.25, 1e9 + 1])

    def reward(step):
        used = step.next_obs["meter"] - step.obs["meter"]
        return used + 10 * (step.action["mode"] != step.last_action["mode"])

    episodes = read(log, observation="meter", action="mode,action", reward=reward)
    assert episodes.rewards.tolist() == [0.25, 10.75]


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        (lambda step: step.obs["xx"], "KeyError: 'xx'\n.*Did you mean 'x'"),
        (lambda step: max(step.action, 0), "ValueError(?s:.*)numpy.maximum"),
        (lambda obs, action: 0, "TypeError(?s:.*)takes one argument"),
        (lambda step: None, "returned None"),
        (lambda step: [[1], [1, 2]], r"returned \[\[1\], \[1, 2\]\]"),
        (lambda step: step.action[1:], r"returned the shape \(3,\).*\(4,\)"),
        (lambda step: step.action.sum(), "one number for all 4 steps"),
        (lambda step: np.log(step.obs["x"] - 1.5), r"nan for the step in row 1 .*1 more"),
        (lambda step: step.next_obs["x"], "row 4 .*no observation after it"),
        ("FIC101:PV", "neither a column nor a function"),
        ("math:pi", "no function"),
    ],
)
def test_a_function_that_gives_no_rewards_is_explained(reward, message):
    with pytest.raises(TolmanError, match=message):
        read(series(4, done=[0, 0, 0, 1]), reward=reward)


def test_a_column_comes_before_a_function_of_its_name():
    assert read(series(3, **{"math:sin": 7}), reward="math:sin").rewards.tolist() == [7, 7]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::tolman.TolmanWarning")
def test_a_run_names_its_reward_function_and_resumes_without_it(export, tmp_path):
    name, given = f"{__name__}:tracking", NAMES | {"split_at_gaps": True}
    flags = [f"--data-arg={key}={x}".replace("True", "true") for key, x in given.items()]
    flags += [f"--data-arg=reward={name}", f"--data={export}", "--steps=50"]
    with pytest.raises(SystemExit, match="0"):
        main(["train", "bc", *flags, f"--out={tmp_path / 'typed'}"])
    for out, reward in ("named", tracking), ("unnamed", lambda step: tracking(step)):
        arguments = given | {"reward": reward}
        tolman.train("bc", data=export, data_args=arguments, steps=50, out=tmp_path / out)
    for out in "typed", "named":
        config = tomllib.loads((tmp_path / out / "config.toml").read_text())
        assert config["data_args"]["reward"] == name
    export.unlink()
    assert tolman.resume(tmp_path / "unnamed", steps=100).steps == 100


def test_an_observation_that_repeats_what_the_action_earned_is_refused():
    rng = np.random.default_rng(0)
    log = series(200, action=np.repeat(rng.uniform(1, 9, 20), 10))
    log = log.assign(cost=3 * log["action"], reward=-3 * log["action"])
    with pytest.raises(TolmanError, match="'cost' is in the observation, and repeats the reward"):
        read(log, observation="x,cost")
    assert seen(read(log.assign(cost=log["cost"].shift(fill_value=0)), observation="x,cost"))


def test_a_state_may_be_its_own_cost():
    rng = np.random.default_rng(0)
    served = rng.integers(4, size=200)
    queue = 100 + np.cumsum(rng.poisson(1.5, 200) - np.roll(served, 1))
    log = series(200, action=served, queue=queue, reward=-queue)
    assert seen(read(log, observation="x,queue")) == counted((200,))
