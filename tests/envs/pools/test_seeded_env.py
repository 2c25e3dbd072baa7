from contextlib import closing

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_equal

from tests.tasks import Counter, Growing, GrowingWithState, altered, play
from tolman.envs.pools import seeded_env
from tolman.envs.pools.pool import InexactRestore
from tolman.envs.source import EnvSource
from tolman.runtime.io.files import read_file, write_file


def test_no_two_episodes_share_a_seed():
    seeds = []

    class Noting(Counter):
        def reset(self, *, seed=None, options=None):
            seeds.append(seed)
            return super().reset(seed=seed)

    play(EnvSource.of(Noting).open_pool(3), 8, seed=50)
    assert sorted(seeds) == list(range(50, 59))


def restored(env, tmp_path, steps, action=0):
    first, second = EnvSource.of(env).open_pool(1), EnvSource.of(env).open_pool(1)
    play(first, steps, action)
    write_file(tmp_path / "pool.npz", "checkpoint", first.snapshot())
    second.reset(1)
    second.restore(read_file(tmp_path / "pool.npz", "checkpoint")[1])
    return first, second


@pytest.mark.parametrize(
    ("env", "steps", "actions"),
    [
        ("Taxi-v4", 230, [1, 2]),
        ("LunarLander-v3", 150, [1, 2]),
        ("ALE/Pong-v5", 1100, [0, 2]),
        ("Hopper-v5", 70, np.float32([[0.1, -0.2, 0.3], [1, 0, 0]])),
        (GrowingWithState, 13, [0, 1]),
    ],
)
def test_a_restored_environment_goes_on_as_the_first_does(tmp_path, env, steps, actions):
    pools = restored(env, tmp_path, steps, actions[0])
    for time in range(40):
        assert_equal(*(pool.step(np.array([actions[time % 2]])).observations for pool in pools))
    assert_equal(*(pool.take_transitions().outcome.reward for pool in pools))


@pytest.mark.parametrize("steps", [12, 13])
def test_hidden_state_across_resets_is_caught_even_at_an_episodes_start(tmp_path, steps):
    with pytest.raises(InexactRestore, match="other rewards"):
        restored(Growing, tmp_path, steps)


def test_an_error_while_replaying_is_only_an_inexact_restore(tmp_path):
    made = iter([Counter, altered(lambda *_: 1 / 0)])
    with pytest.raises(InexactRestore, match="ZeroDivisionError"):
        restored(lambda: next(made)(), tmp_path, 2)


def test_state_hooks_work_from_the_first_episode(tmp_path):
    assert_equal(*(pool.snapshot() for pool in restored(GrowingWithState, tmp_path, 2)))


class Board:
    pass


def searchable(get_state, set_state=lambda self, state: None, base=Counter):
    return type("Searchable", (base,), {"get_state": get_state, "set_state": set_state})


@pytest.mark.parametrize(
    "env",
    [
        searchable(lambda self: Board()),
        searchable(lambda self: 1 / 0),
        searchable(lambda self: self.time, lambda self, state: self.board),
        searchable(lambda self, player: 0),
    ],
)
def test_state_methods_written_for_another_purpose_do_no_harm(tmp_path, env):
    pools = restored(env, tmp_path, 6)
    assert [pool.step(np.array([0])).observations.obs[0, 0] for pool in pools] == [3, 3]


def test_state_that_cannot_be_stored_is_named_when_it_was_needed(tmp_path):
    with pytest.raises(InexactRestore, match="get_state returns, a Board cannot be stored"):
        restored(searchable(lambda self: Board(), base=Growing), tmp_path, 13)


def test_the_state_of_every_layer_is_restored(tmp_path):
    class Bonus(gymnasium.Wrapper):
        bonus = 0

        def step(self, action):
            self.bonus += 100
            obs, reward, *rest = self.env.step(action)
            return obs, reward + self.bonus, *rest

        def get_state(self):
            return self.bonus

        def set_state(self, state):
            self.bonus = state

    second = restored(lambda: Bonus(GrowingWithState()), tmp_path, 13)[1]
    second.step(np.array([0]))
    assert second.take_transitions().outcome.reward.item() == 1400 - 4


def test_normalising_wrappers_are_restored_exactly(tmp_path):
    def make():
        wrappers = gymnasium.wrappers
        return wrappers.NormalizeReward(wrappers.NormalizeObservation(Counter()))

    pools = restored(make, tmp_path, 21)
    for pool in pools:
        pool.step(np.array([0]))
    assert_equal(*(pool.take_transitions() for pool in pools))


def test_snapshots_along_an_episode_hold_its_actions_and_one_too_long_holds_none(monkeypatch):
    actions = np.random.default_rng(0).integers(2, size=(9, 1))
    monkeypatch.setattr(seeded_env, "REPLAY_LIMIT", 7)
    with closing(EnvSource.of(Counter, {"length": 100}).open_pool(1)) as pool:
        pool.reset(0)
        for taken, action in enumerate(actions):
            pool.step(action)  # A snapshot leaves out the rollout that is under way.
            (episode,) = pool.snapshot()[0]["episodes"]
            expected = [actions[:taken, 0].tolist()] if 0 < taken <= 7 else []
            assert [column.tolist() for column in episode["actions"]] == expected
            pool.take_transitions()
