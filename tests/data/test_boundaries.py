import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.frames import counted, read, seen, series
from tolman import TolmanError, TolmanWarning

pytestmark = pytest.mark.filterwarnings("ignore:No action_space")

NONE = np.nan


def shifts(**columns):
    """Six episodes of four rows, each with these cells."""
    repeated = {name: cells * 6 for name, cells in columns.items()}
    return series(24, **{"episode": np.arange(24) // 4} | repeated)


@pytest.mark.parametrize(
    ("name", "no", "yes"),
    [
        ("done", False, True),
        ("Is Terminal", "no", "YES"),
        ("terminals", "0.0", "1.0"),
        ("dones", "[False]", "[ True]"),
        ("episode_end", None, "x"),
        ("is_last", "FALSCH", "WAHR"),
    ],
)
def test_a_flag_of_a_usual_name_ends_the_episode_with_its_rows_step(name, no, yes):
    log = shifts(reward=[1, 1, 1, 2], **{name: [no, no, no, yes]}).drop(columns="episode")
    episodes = read(log, observation="*")
    assert list(episodes.observations) == ["x"]
    assert episodes.rewards.tolist() == [1, 1, 1, 2] * 6
    assert episodes.terminated.tolist() == [True] * 6


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ({"TimeLimit.truncated": [0, 0, 0, 1, 0, 0, 0, 0]}, {}),
        ({"timeouts": [0, 0, 0, 1, 0, 0, 0, 0]}, {"terminated": "done"}),
        ({"terminated": [0, 0, 0, 0, 0, 0, 0, 1]}, {}),
    ],
)
def test_done_is_a_termination_unless_another_flag_says_otherwise(flags, options):
    episodes = read(series(8, done=[0, 0, 0, 1] * 2, **flags), **options)
    assert (episodes.lengths.tolist(), episodes.terminated.tolist()) == ([3, 4], [False, True])


def test_a_column_that_only_has_a_flags_name_ends_nothing():
    log = series(6, done=[0, 1, 2, 0, 1, 3], terminal=list("ABABAB"), timeout=[0, 1] * 3)
    assert seen(read(log, observation="x,timeout")) == counted((6,))
    assert seen(read(series(6, done=[0, 1] * 3), terminated="")) == counted((6,))


@pytest.mark.parametrize("marks", [{"is_first": [1, 0, 0] * 2}, {"Episode ID": list("aaabbb")}])
def test_episodes_are_found_by_their_starts_or_their_ids(marks):
    assert seen(read(series(6, **marks))) == counted((3,), (3, 6))


@pytest.mark.parametrize(
    ("flags", "message"), [([0, 0, 1, 1], "every later row"), ([1, 0, 0, 0], "only in first rows")]
)
def test_flags_that_disagree_with_the_episodes_are_refused(flags, message):
    with pytest.raises(TolmanError, match=message):
        read(shifts(terminated=flags))


def test_a_flag_that_nobody_named_must_agree_with_named_episodes():
    log = shifts(done=[0, 1, 0, 0])
    with pytest.raises(TolmanError, match=r"row 2 .*terminated='done'.*terminated=''"):
        read(log)
    assert read(log, terminated="done").lengths.tolist() == [2, 1] * 6
    assert read(log, terminated="").lengths.tolist() == [3] * 6


@pytest.mark.parametrize("flags", [{}, {"truncated": [0, 0, 0, 1]}])
def test_a_reward_that_only_the_end_brings_is_learned_from(flags):
    episodes = read(shifts(reward=[-1, -2, -1, 50], **flags))
    assert episodes.rewards.tolist() == [-1, -2, -1, 50] * 6
    assert episodes.actions.tolist() == [0, 1] * 12
    assert episodes.terminated.all()


@pytest.mark.parametrize("last", [2, 0, NONE])
def test_an_ordinary_last_reward_counts_in_the_return_and_makes_no_false_step(last):
    episodes = read(shifts(reward=[3, 2, 3, last]))
    assert seen(episodes)[:2] == counted((4,), (4, 8))
    assert episodes.rewards.tolist() == [3, 2, 3] * 6
    assert episodes[1:3].returns.tolist() == [8 + np.nan_to_num(last)] * 2
    assert not episodes.terminated.any()


@pytest.mark.parametrize("has_names", [True, False])
@pytest.mark.parametrize(
    "layout",
    [
        {"action": [NONE, 5, 6, 7], "reward": [NONE, 1, 2, 3], "done": [NONE, 0, 0, 1]},
        {"action": [NONE, 5, 6, 7], "reward": [0, 1, 2, 3], "done": [0, 0, 0, 1]},
        {"action": [NONE, 5, 6, 7], "reward": [1, 2, 3, NONE], "done": [0, 0, 0, 1]},
        {"action": [5, 6, 7, NONE], "reward": [NONE, 1, 2, 3], "done": [0, 0, 0, 1]},
        {"action": [5, 6, 7, NONE], "reward": [0, 1, 2, 3], "done": [0, 0, 0, 1]},
        {"action": [5, 6, 7, NONE], "reward": [1, 2, 3, NONE], "done": [0, 0, 1, NONE]},
        {"action": [5, 6, 7, NONE], "reward": [1, 2, 3, NONE], "done": [0, 0, 0, 1]},
        {"action": [5, 6, 7, NONE], "reward": [1, 2, 1, 2], "done": [0, 0, 1, 1]},
    ],
)
def test_every_usual_layout_gives_the_same_steps(layout, has_names):
    episodes = read(shifts(**layout), episode=None if has_names else "")
    assert seen(episodes) == [list(range(4 * i, 4 * i + 4)) for i in range(6)]
    assert episodes.actions.tolist() == [5, 6, 7] * 6
    assert episodes.rewards.tolist() == [1, 2, 3] * 6
    assert episodes.terminated.all()


def test_one_terminated_row_without_an_action_lacks_it():
    with pytest.raises(TolmanError, match="'action' is empty in row 6 "):
        read(series(6, action=[0, 1, 0, 1, 0, NONE], done=[0, 0, 1] * 2))


def test_one_series_whose_first_row_has_no_action_may_be_either():
    log = series(7, action=[NONE, 1, 0, 1, 1, 0, 0])
    with pytest.raises(TolmanError, match=r"row 1 .*beside its result.*split_at_gaps"):
        read(log)
    assert seen(read(log, split_at_gaps=True)) == counted((1, 7))


@pytest.mark.filterwarnings("ignore::tolman.TolmanWarning")
@settings(max_examples=20)
@given(st.lists(st.sampled_from(["", "", "x", "action", "reward", "at", "row"]), max_size=14))
def test_no_step_crosses_a_gap_or_a_missing_value(faults):
    faults = ["", "", *faults, *[""] * 14]
    log = series(len(faults)).assign(at=lambda x: 60 * x["x"], reward=lambda x: x["x"] % 3)
    log = log.astype(float)
    for row, fault in enumerate(faults):
        if fault in log:
            log.loc[row, fault] = NONE
    episodes = read(log[np.array(faults) != "row"], time="at", split_at_gaps=True)
    is_seen = [fault in ("", "action", "reward") for fault in faults]
    expected = [i for i, fault in enumerate(faults[:-1]) if not fault and is_seen[i + 1]]
    pairs = [(x[i], x[i + 1]) for x in seen(episodes) for i in range(len(x) - 1)]
    assert pairs == [(i, i + 1) for i in expected]
    assert episodes.rewards.tolist() == [i % 3 for i in expected]
    assert (episodes.period, episodes.terminated.any()) == (60, False)


def test_a_column_that_costs_many_steps_is_named():
    log = series(20, y=[1, 2, 3, NONE] * 5)
    with pytest.warns(TolmanWarning, match="9 of 19 steps lack a value, and 'y'"):
        read(log, observation="x,y", split_at_gaps=True)
    with pytest.raises(TolmanError, match="19 of 19 steps lack a value, and 'y'"):
        read(log.assign(y=[1, NONE] * 10), observation="x,y", split_at_gaps=True)


@pytest.mark.parametrize(("word", "unpaid"), [("on", 0), ("on", NONE), ("None", NONE)])
def test_none_in_the_row_of_a_reset_is_no_action(word, unpaid):
    actions, rewards = ["None", word, "off"] * 9, [unpaid, 1, 2] * 9
    episodes = read(series(27, episode=np.arange(27) // 3, action=actions, reward=rewards))
    assert episodes.actions.tolist() == [word, "off"] * 9
    assert episodes.rewards.tolist() == [1, 2] * 9


def test_none_that_may_be_an_action_or_a_reset_is_refused_until_it_is_declared():
    actions = ["None", "None", "off", "off", "off"] * 9
    log = series(45, episode=np.arange(45) // 5, action=actions, reward=[0, 1, 2, 1, 2] * 9)
    with pytest.raises(TolmanError, match="None where episodes begin"):
        read(log)
    assert read(log, categorical={"action": ["None", "off"]}).actions[:4].tolist() == actions[:4]
