import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from hypothesis import given, settings
from hypothesis import strategies as st

import tolman
from tolman import TolmanError, TolmanWarning

pytestmark = pytest.mark.filterwarnings("ignore:No action_space")

LOG = """day,hour,level,price,power,profit,tripped
1,0,0.5,80,1.5,10,false
1,1,0.6,81,-2.5,20,false
1,2,0.7,82,,,
2,0,0.1,90,0.5,1,false
2,1,0.2,91,2,-50,true
"""
NAMES = {
    "observation": ["level", "price"],
    "action": "power",
    "reward": "profit",
    "episode": "day",
    "terminated": "tripped",
}


@pytest.fixture
def read(tmp_path):
    def read(text=LOG, **names):
        (tmp_path / "log.csv").write_text(text)
        return tolman.read_episodes(tmp_path / "log.csv", **NAMES | names)

    return read


def of_actions(actions, **names):
    frame = pd.DataFrame({"x": 0.0, "action": actions, "reward": 1.0, "terminated": True})
    return tolman.read_episodes(frame.assign(**names.pop("more", {})), observation="x", **names)


def assert_is_the_log(episodes):
    assert episodes.lengths.tolist() == [2, 2]
    assert episodes.terminated.tolist() == [False, True]
    assert episodes.rewards.tolist() == [10, 20, 1, -50]
    assert episodes.returns.tolist() == [30, -49]
    assert episodes.actions.tolist() == [1.5, -2.5, 0.5, 2]
    assert episodes.observations["price"].tolist() == [80, 81, 82, 90, 91, 91]


def test_a_last_row_is_only_a_successor_unless_it_terminated(read):
    assert_is_the_log(read())


def test_parquet_frames_and_a_spreadsheets_csv_give_the_same_episodes(read, tmp_path):
    spreadsheet = "Plant 4\n\n" + LOG.replace(",", ";").replace(".", ",").replace("\n", "\r\n")
    with pytest.warns(TolmanWarning, match="above the header"):
        assert_is_the_log(read(spreadsheet.upper(), decimal_comma=True))
    read()
    frame = pd.read_csv(tmp_path / "log.csv")
    frame.to_parquet(tmp_path / "log.parquet")
    for source in (frame, tmp_path / "log.parquet"):
        assert_is_the_log(tolman.read_episodes(source, **NAMES))


def test_a_time_column_orders_mixed_rows(read):
    header, *rows = LOG.splitlines()
    mixed = "\n".join([header, *(rows[i] for i in (2, 4, 0, 3, 1))])
    assert_is_the_log(read(mixed, time="hour"))
    with pytest.raises(TolmanError, match=r"gap in the episode.*row 1 .*row 3 "):
        read(mixed)


def test_a_gap_is_refused_or_ends_the_episode(read):
    gapped = LOG.replace("1,2,0.7", "1,5,0.7")
    with pytest.raises(TolmanError, match=r"gap before row 3 .*'hour' moves by 4 where 1 is"):
        read(gapped, time="hour")
    assert read(gapped, time="hour", split_at_gaps=True).rewards.tolist() == [10, 1, -50]


@pytest.mark.parametrize(
    ("old", "new", "names", "message"),
    [
        ("0.6,81", "0.6,", {}, "'price' is empty in row 2 "),
        ("0.7,82", "NaN,82", {}, "'level' is 'NaN' in row 3 "),
        ("0.6,81", "0.6,ERR", {}, "'price' is 'ERR' in row 2 "),
        ("-2.5,20", ",20", {}, "'power' is empty in row 2 "),
        ("2,-50", "2,", {}, "'profit' is empty in row 5 "),
        ("20,false", ",false", {}, "'profit' is empty in row 2 "),
        ("20,false", "20,", {}, "'tripped' is empty in row 2 "),
        ("20,false", "20,maybe", {}, "'tripped' is 'maybe' in row 2 "),
        ("2,0,0.1", ",0,0.1", {}, "'day' is empty in row 4 "),
        ("1,1,", "1,0,", {"time": "hour"}, "'hour' does not move forward in row 2 "),
        ("", "", {"action_space": Box(-2, 2, (1,))}, "'power' is '-2.5' in row 2 "),
        ("", "", {"action_space": Discrete(9, start=-4)}, "'power' is '1.5' in row 1 "),
        ("", "", {"observation": ["level", "profit"]}, "'profit' is the reward"),
        ("", "", {"observation": ["levle"]}, "no column 'levle'. Did you mean 'level'"),
        ("", "", {"observation": None}, "The table has: day, hour"),
        ("", "", {"observation_space": Box(0, 99, (3,))}, "has 2 numbers"),
        ("", "", {"observation_space": Dict(depth=Box(0, 1))}, "has 'depth'"),
    ],
)
def test_what_cannot_be_used_is_named_with_its_row(read, old, new, names, message):
    with pytest.raises(TolmanError, match=message):
        read(LOG.replace(old, new), **names)


@pytest.mark.parametrize(
    ("actions", "said"),
    [
        (["sell", "none", "buy"], "a choice, one of 'buy', 'none', 'sell'"),
        ([1, -1, 0], "a choice among the whole numbers from -1 to 1"),
        ([500, 0, 1000], "a choice, one of 0, 500, 1000"),
        ([0.5, 2, 1], "continuous, from 0.5 to 2 as logged"),
        (list(range(40)), "continuous, from 0 to 39 as logged"),
    ],
)
def test_it_says_what_it_takes_an_action_to_be_and_keeps_its_values(actions, said):
    with pytest.warns(TolmanWarning, match=said):
        assert of_actions(actions).actions.tolist() == actions


@pytest.mark.parametrize(
    "masks",
    [
        {"m": ["a|b", "b", "a|c"]},
        {"m": ['["a", "b"]', '["b"]', '["a", "c"]']},
        {"m": [[1, 1, 0], [0, 1, 0], [1, 0, 1]]},
        {"m": ["[ True  True False]", "[False  True False]", "[ True False  True]"]},
        {"m0": [1, 0, 1], "m1": [True, True, False], "m2": ["no", "no", "yes"]},
    ],
)
def test_masks_are_lists_or_a_column_for_each_option(masks):
    episodes = of_actions(["a", "b", "c"], mask="m*", more=masks)
    assert episodes.masks[::2].tolist() == [[1, 1, 0], [0, 1, 0], [1, 0, 1]]
    with pytest.raises(TolmanError, match=r"'a' in row 2 .*mask forbids"):
        of_actions(["b", "a", "c"], mask="m*", more=masks, categorical={"action": list("abc")})


def test_lists_patterns_text_and_costs_are_columns_too():
    frame = pd.DataFrame(
        {"at": ["[1. 2.]", "[3, 4e1]"], "t_1": [5, 6], "t_2": [True, False], "mode": ["b", "a"]}
    ).assign(action=[[0.5, 1], [0, 2.5]], reward=0, spill=[0.25, 7], terminated=[False, True])
    episodes = tolman.read_episodes(frame, observation="at, t_*, mode", costs=["spill"])
    observed = {name: x[:2].tolist() for name, x in episodes.observations.items()}
    assert observed == {"at": [[1, 2], [3, 40]], "t_1": [5, 6], "t_2": [1, 0], "mode": ["b", "a"]}
    assert episodes.actions.tolist() == [[0.5, 1], [0, 2.5]]
    assert episodes.costs["spill"].tolist() == [0.25, 7]
    with pytest.raises(TolmanError, match=r"row 2 .*a list of 2 numbers"):
        tolman.read_episodes(frame.assign(at=["[1, 2]", "[3, x]"]), observation="at")


@pytest.mark.filterwarnings("ignore::tolman.TolmanWarning")
@settings(max_examples=15)
@given(st.lists(st.sampled_from(["on", "on", "terminated", "truncated"]), max_size=12))
def test_each_step_leads_to_the_next_row_of_its_episode(ends):
    ends = np.array(["on", *ends, "truncated"])
    rows, flags = np.arange(len(ends)), {x: ends == x for x in ("terminated", "truncated")}
    frame = pd.DataFrame({"x": rows, "action": 0, "reward": rows, **flags})
    episodes = tolman.read_episodes(frame, observation="x")
    expected = [(i, i + (end == "on")) for i, end in enumerate(ends) if end != "truncated"]
    seen = np.split(episodes.observations["x"], np.cumsum(episodes.lengths + 1)[:-1])
    assert [(x[i], x[i + 1]) for x in seen for i in range(len(x) - 1)] == expected
    assert episodes.rewards.tolist() == [row for row, _ in expected]


def test_a_pattern_takes_no_dates_and_padded_hours_are_numbers():
    times = pd.date_range("2025-01-13", periods=24, freq="h")
    frame = pd.DataFrame({"at": times, "hour": times.strftime("%H"), "action": 0, "reward": 1})
    observed = tolman.read_episodes(frame, observation="*").observations
    assert {name: x.tolist() for name, x in observed.items()} == {"hour": list(range(24))}


def readings(**cells):
    """Forty steps, in which row 8 has these cells."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(10, 900, (40, 3)), columns=["heat", "action", "reward"])
    for name, value in cells.items():
        frame.loc[7, name] = value
    return frame.round(2)


@pytest.mark.filterwarnings("ignore:.*missing value")
@pytest.mark.parametrize(("name", "value"), [("heat", -9999), ("reward", -999.9), ("heat", 32767)])
def test_a_number_that_stands_for_no_reading_is_named_with_its_row(name, value, tmp_path):
    readings(**{name: value}).to_csv(tmp_path / "log.csv")
    for source in (tmp_path / "log.csv", readings(**{name: value})):
        with pytest.raises(TolmanError, match=rf"'{name}' is '{value}.* in row 8 .*missing value"):
            tolman.read_episodes(source, observation="heat")


@pytest.mark.filterwarnings("error:.*missing value")
def test_a_high_reading_or_a_rare_loss_is_taken_as_it_is():
    episodes = tolman.read_episodes(readings(heat=999, reward=-50_000), observation="heat")
    assert (episodes.observations["heat"][7], episodes.rewards[7]) == (999, -50_000)
