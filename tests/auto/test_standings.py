from contextlib import closing

import pytest

from tests.markets import Market, always, never
from tolman.auto.standings import compare_policies
from tolman.core.random_streams import Stream
from tolman.judging.players import find_player
from tolman.training.settings.options import RunOptions
from tolman.training.tasks.opening import open_task


def choosy(obs):
    return int(obs[1] > 1.02)


def failing(obs):
    raise OSError("licence")


def test_those_far_behind_leave_the_episodes_to_the_close_ones():
    options = RunOptions(env=Market, steps=80_000)
    players = dict(enumerate(map(find_player, [never, choosy, always, failing])))
    with (
        open_task(options, None, None) as task,
        task.judging(options) as judging,
        closing(judging.open(Stream.RACE, False)) as judge,
    ):
        figures, scores, errors = compare_policies(players, judge, options)
    assert [len(figures[at]["return"]) for at in range(3)] == [8, 246, 246]
    assert scores[2] == pytest.approx(4 * 1.5, abs=0.2)
    assert scores[2] > scores[1] > 5 > 1 > scores[0]
    assert [*errors] == [3]
