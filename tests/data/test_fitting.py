import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

from tests.frames import read, series
from tolman import TolmanError
from tolman.data.fitting import in_spaces
from tolman.data.stored import load_episodes, write_episodes
from tolman.envs.spaces import convert_spaces

pytestmark = pytest.mark.filterwarnings("ignore:No action_space")

NUMBER = Box(-np.inf, np.inf, ())


def steps(actions, **columns):
    return series(len(actions), action=actions, terminated=True, **columns)


def fitted(episodes, action, observation=NUMBER):
    return in_spaces(episodes, convert_spaces(observation, action))


@pytest.mark.parametrize(
    "labels",
    [["off", "eco", "full"], ["a", "b", "c"], [100, 0, 50], [2, 0, 1], ["[on]", "NA", "[1]"]],
)
def test_labels_take_their_declared_numbers_by_every_route(labels):
    log, order = steps([labels[i] for i in (2, 0, 0, 1)]), {"categorical": {"action": labels}}
    own = read(log, **order)
    assert own.actions.tolist() == in_spaces(own, own.spaces).actions.tolist() == [*log["action"]]
    assert fitted(own, Discrete(3, start=1)).actions.tolist() == [3, 1, 1, 2]
    assert read(log, action_space=Discrete(3), **order).actions.tolist() == [2, 0, 0, 1]


def test_words_are_never_matched_to_numbers_by_the_alphabet():
    log = steps(["off", "on"], sky=["sun", "rain"])
    with pytest.raises(TolmanError, match=r"categorical=\{'action'"):
        read(log, action_space=Discrete(2))
    with pytest.raises(TolmanError, match=r"holds words \(off, on\)"):
        fitted(read(log), Discrete(2))
    with pytest.raises(TolmanError, match=r"categorical=\{'sky'"):
        read(log, observation="sky", observation_space=Discrete(2))


@pytest.mark.parametrize("words", [["Voucher", "none"], ["[on]", "[off]"], ["yes", "no"]])
def test_spellings_of_a_word_are_one_label_that_stays_a_word(words):
    first, second = words
    log = steps([first, first.lower(), first, second])
    assert read(log).actions.tolist() == [first, first, first, second]
    declared = read(log, categorical={"action": [second, first.lower()]}, action_space=Discrete(2))
    assert declared.actions.tolist() == [1, 1, 1, 0]


def test_each_entry_of_a_space_counts_its_labels_from_its_own_start():
    order = {"action": ["lo", "hi"], "fan": ["b", "a"]}
    space = MultiDiscrete([2, 2], start=[0, 5])
    log = steps(["hi", "lo"], fan=["b", "a"])
    episodes = read(log, action="action,fan", categorical=order, action_space=space)
    assert episodes.actions.tolist() == [[1, 5], [0, 6]]


@pytest.mark.parametrize(
    "masks",
    [
        {"m": ["off|full", "eco", "Eco|full"]},
        {"m": [[1, 0, 1], [0, 1, 0], [0, 1, 1]]},
        {"m_full": [1, 0, 1], "m_off": [1, 0, 0], "m_eco": [0, 1, 1]},
    ],
)
def test_masks_follow_the_declared_labels(masks):
    log = steps(["off", "eco", "full"], **masks)
    for space in None, Discrete(3):
        order = {"action": ["off", "eco", "full"]}
        episodes = read(log, mask="m*", categorical=order, action_space=space)
        assert episodes.masks[::2].tolist() == [[1, 0, 1], [0, 1, 0], [0, 1, 1]]


def test_flags_for_words_need_an_order_unless_the_log_leaves_only_one():
    log = steps(["off", "eco", "off"], m=[[1, 1], [1, 1], [1, 0]])
    with pytest.raises(TolmanError, match="not which flag is for which"):
        read(log, mask="m")
    assert read(log.assign(m=[[1, 1], [1, 1], [0, 1]]), mask="m").masks[4].tolist() == [0, 1]


def test_a_list_of_allowed_numbers_is_not_taken_for_flags():
    episodes = read(steps([0, 1, 0], m=["[0, 1]", "[1]", "[0]"]), mask="m")
    assert episodes.masks[::2].tolist() == [[1, 1], [0, 1], [1, 0]]


def test_masks_move_with_their_options_into_an_environments_order():
    log = steps([1, 2], burner=[0, 1], m=[[1, 0, 1, 1], [1, 1, 0, 1]])
    episodes = read(log, action="action,burner", mask="m")
    space = Dict([("burner", Discrete(2)), ("action", Discrete(3))])
    assert fitted(episodes, space).masks[::2].tolist() == [[1, 1, 0, 1, 0], [0, 1, 0, 1, 1]]


def test_columns_in_the_wrong_order_are_refused_and_an_overshoot_is_kept():
    log, space = series(4, level=[0.2, 1.1, 0.5, 0.4], heat=300), Box(0, np.float32([1, 400]))
    with pytest.raises(TolmanError, match="'heat' runs from 300 to 300, mostly outside"):
        read(log, observation="heat,level", observation_space=space)
    with pytest.raises(TolmanError, match="mostly outside"):
        fitted(read(log, observation="heat,level"), Discrete(2), space)
    kept = read(log, observation="level,heat", observation_space=space)
    assert kept.observations[1, 0] == np.float32(1.1)


def test_numbered_columns_fill_a_box_in_the_order_of_their_numbers():
    log = series(2, **{f"q{i}": i for i in sorted(range(11), key=str)})
    space = Dict(q=Box(0, 10, (11,)))
    episodes = read(log, observation=[*log.columns[3:]], observation_space=space)
    assert episodes.observations["q"][0].tolist() == list(range(11))


def test_large_numbers_keep_their_small_changes_wherever_they_go(tmp_path):
    meter, orders = 3e9 + np.arange(4) / 8, [20_240_101, 20_240_103, 20_240_102, 20_240_101]
    log = series(4, meter=meter, action=orders, hertz=5e7 + np.arange(4) / 4, step=range(4))
    own = read(log, observation="x,meter", action="action,hertz")
    write_episodes(own, tmp_path / "copy.npz")
    for episodes in own, load_episodes(tmp_path / "copy.npz"):
        assert episodes.observations["meter"].tolist() == meter.tolist()
        assert episodes.actions["action"].tolist() == orders[:3]
        assert episodes.actions["hertz"].tolist() == log["hertz"][:3].tolist()
        assert (episodes.period, episodes.returns.tolist()) == (1, [4])
    space = Discrete(5, start=20_240_100)
    joined = fitted(read(log, observation="x,meter"), space, Box(0, np.inf, (2,)))
    assert joined.observations[:, 1].tolist() == meter.tolist()
    assert joined.actions.tolist() == orders[:3]
