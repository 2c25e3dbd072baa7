import pickle
from contextlib import closing

import gymnasium
import pettingzoo
import pytest

import tolman
from tolman import TolmanError
from tolman.envs import registry
from tolman.envs.source import EnvSource


@pytest.mark.parametrize(
    ("name", "players", "takes_turns"),
    [
        ("classic/tictactoe-v3", 2, True),
        ("classic/tictactoe_v3", 2, True),
        ("pettingzoo:classic/rps-v2", 2, False),
        ("mpe/simple_spread-v4", 3, False),
    ],
)
@pytest.mark.filterwarnings("error:The old environment creation")
def test_an_id_makes_its_game(name, players, takes_turns):
    with closing(EnvSource.of(name)) as source:
        assert (len(source.players), source.stock.first.takes_turns) == (players, takes_turns)


def test_a_wrong_version_gets_the_right_one():
    with pytest.raises(TolmanError, match="Did you mean 'classic/tictactoe-v3'"):
        EnvSource.of("classic/tictactoe-v2")


def test_a_game_that_a_script_registered_travels_with_its_arguments(monkeypatch):
    monkeypatch.setattr(gymnasium, "registry", {**gymnasium.registry})
    entry = "pettingzoo.classic.rps.rps:parallel_env"
    pettingzoo.register("parallel", "own/short-v0", entry, max_cycles=3)
    with closing(EnvSource.of("own/short-v0")) as source:
        sent = pickle.dumps(source.registrations)
    del pettingzoo.parallel_registry["own/short-v0"]
    registry.register(pickle.loads(sent))
    for args, length in (({}, 3), ({"max_cycles": 5}, 5)):
        result = tolman.evaluate(lambda _: 0, "own/short-v0", env_args=args, episodes=2)
        assert result.lengths == [length] * 2
