import os
import signal
import subprocess
import sys
from contextlib import closing
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from numpy.testing import assert_array_equal, assert_equal

from benchmarks.conformance.features import MIXED, NESTED
from benchmarks.conformance.tasks import Cue
from tests.tasks import Counter, Growing, GrowingWithState, altered, play, vector_of
from tolman import TolmanError
from tolman.envs.pools import seeded_env
from tolman.envs.pools.pool import InexactRestore
from tolman.envs.source import EnvSource
from tolman.runtime.io.files import read_file, write_file


class Masked(Counter):
    """Allows only the action `time % 2`, and nothing once the episode has ended."""

    def reset(self, **options):
        return super().reset(**options)[0], {"action_mask": self.allowed()}

    def step(self, action):
        *result, info = super().step(action)
        return *result, {**info, "action_mask": self.allowed()}

    def allowed(self):
        return (np.arange(2) == self.time % 2) & (self.time < self.length)


class MaskedByMethod(Counter):
    action_masks = Masked.allowed


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
@pytest.mark.parametrize("make", [Masked, MaskedByMethod])
def test_every_valid_step_has_its_true_successor_mask_and_info(make, mode):
    pool = EnvSource(make if mode is None else vector_of(make, mode)).open_pool(2, ["time"])
    views, (outcome, valid) = play(pool, 12)
    shown = np.array([view.obs[:, 0] for view in views])[valid]
    assert set(shown) == {0, 1, 2, 3}
    assert_array_equal(outcome.next_obs[valid][:, 0], shown + 1)
    assert_array_equal(outcome.tracked["time"][valid], shown + 1)
    assert_array_equal(outcome.terminated[valid], shown == 3)
    assert_array_equal(np.array([view.mask for view in views])[valid].argmax(1), shown % 2)
    assert outcome.next_mask.any(-1).all()


def test_a_vector_environment_that_ignores_reset_mask_is_refused():
    class Deaf(gymnasium.vector.SyncVectorEnv):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=seed)

    env = Deaf([partial(Counter, 2), Counter], autoreset_mode=AutoresetMode.DISABLED)
    with pytest.raises(TolmanError, match="ignores reset_mask"):
        play(EnvSource(env).open_pool(2), 3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_environment_cannot_alter_stored_experience(dtype):
    shared = np.zeros(4, dtype)

    class Vandal(Counter):
        action_space = spaces.Box(-1, 1, (2,))

        def show(self):
            shared[:] = self.time
            return shared

        def step(self, action):
            action[:] = 99
            return super().step(action)

    pool, actions = EnvSource(Vandal).open_pool(2), np.zeros((2, 2), np.float32)
    pool.reset(0)
    for _ in range(5):
        pool.step(actions)
    assert_array_equal(pool.take_transitions().outcome.next_obs[..., 0].T, [[1, 2, 3, 4, 1]] * 2)
    assert not actions.any()


@pytest.mark.parametrize("reward", [np.array([1.5]), np.array([[1.5]]), np.float16(1.5), [1.5]])
def test_a_reward_of_size_one_is_a_number(reward):
    assert (
        play(EnvSource(partial(Counter, pay=reward)).open_pool(1), 2)[1].outcome.reward.tolist()
        == [[1.5]] * 2
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda o, *rest: (o[:3], *rest),
            r"Observation has shape \(3,\) in .*Expected shape \(4,\)",
        ),
        (lambda o, *rest: (o * [1, 1, np.nan, 1], *rest), r"Observation\[2\] is NaN"),
        (lambda o, *rest: (None, *rest), "Observation is None"),
        (lambda o, r, *rest: (o, np.inf, *rest), "The reward is inf"),
        (lambda o, r, *rest: (o, [1, 2], *rest), r"The reward is \[1, 2\]"),
        (lambda o, r, ended, _, info: (o, r, ended, info), "step returned 4 values.*Expected 5"),
        (lambda *x: (*x[:4], {"action_mask": [1, 1, 1]}), r"mask has shape \(3,\).*shape \(2,\)"),
        (lambda *x: (*x[:4], {"action_mask": [0, 0]}), "allows no action"),
        (lambda *x: (*x[:4], {}), "no 'action_mask'"),
    ],
)
def test_a_bad_step_names_what_came_the_environment_and_the_step(train, change, message):
    with pytest.raises(TolmanError, match=message) as caught:
        train(altered(change, at=3, make=Masked))
    assert "in environment 0 of <lambda> at step 6" in str(caught.value)


def test_nan_in_a_plain_observation_names_its_environment(train):
    made = iter([Counter, altered(lambda o, *rest: (o * np.nan, *rest), at=2)])
    with pytest.raises(TolmanError, match=r"Observation\[0\] is NaN in environment 1 .* step 4"):
        train(lambda: next(made)())


def test_a_missing_key_is_named_by_its_path():
    make = altered(
        lambda o, *rest: ({"b": o["b"]}, *rest), make=partial(Cue, NESTED, spaces.Discrete(2))
    )
    with pytest.raises(TolmanError, match=r"has the keys \['b'\] but no 'a' in environment 0"):
        play(EnvSource(make).open_pool(1), 1)


def test_an_unsupported_space_is_refused_by_its_path():
    make = partial(Cue, spaces.Dict(a=spaces.Tuple([spaces.Text(5)])), MIXED)
    with pytest.raises(TolmanError, match=r"observation_space\['a'\]\[0\] is a Text.*FilterObs"):
        EnvSource(make).open_pool(1)


def test_no_two_episodes_share_a_seed():
    seeds = []

    class Noting(Counter):
        def reset(self, *, seed=None, options=None):
            seeds.append(seed)
            return super().reset(seed=seed)

    play(EnvSource(Noting).open_pool(3), 8, seed=50)
    assert sorted(seeds) == list(range(50, 59))


def restored(env, tmp_path, steps, action=0):
    first, second = EnvSource(env).open_pool(1), EnvSource(env).open_pool(1)
    play(first, steps, action)
    write_file(tmp_path / "pool.npz", "checkpoint", first.snapshot())
    second.reset(1)
    second.restore(read_file(tmp_path / "pool.npz", "checkpoint")[1])
    return first, second


@pytest.mark.parametrize(
    ("env", "steps", "actions"),
    [
        ("Taxi-v4", 230, [1, 2]), ("LunarLander-v3", 150, [1, 2]), ("ALE/Pong-v5", 1100, [0, 2]),
        ("Hopper-v5", 70, np.float32([[0.1, -0.2, 0.3], [1, 0, 0]])),
        (GrowingWithState, 13, [0, 1]),
    ],
)  # fmt: skip
def test_a_restored_environment_goes_on_as_the_first_does(tmp_path, env, steps, actions):
    pools = restored(env, tmp_path, steps, actions[0])
    for time in range(40):
        assert_equal(*(pool.step(np.array([actions[time % 2]])).observations for pool in pools))
    assert_equal(*(pool.take_transitions().outcome.reward for pool in pools))


@pytest.mark.parametrize("steps", [12, 13])
def test_hidden_state_across_resets_is_caught_even_at_an_episodes_start(tmp_path, steps):
    with pytest.raises(InexactRestore, match="other rewards"):
        restored(Growing, tmp_path, steps)


def test_atari_gives_grey_frames_and_true_scores():
    pool = EnvSource("ALE/SpaceInvaders-v5").open_pool(1)
    views, (outcome, _) = play(pool, 150, action=1)
    assert (views[0].obs.shape, views[0].obs.dtype) == ((1, 84, 84), np.uint8)
    assert outcome.reward.max() >= 5


def test_workers_give_what_one_process_does_and_take_local_classes():
    class Chatty(gymnasium.Wrapper):
        def step(self, action):
            print("a line that is no reply")
            return super().step(action)

    source = EnvSource("Taxi-v4", {"max_episode_steps": 7}, wrappers=[Chatty])
    with closing(source.open_pool(5, workers=2)) as apart:
        together = source.open_pool(5)
        assert_equal(play(apart, 20), play(together, 20))
        assert apart.spaces.masked
        assert_equal(apart.restore(together.snapshot()), together.restore(apart.snapshot()))


@pytest.mark.parametrize(
    ("fail", "error", "message"),
    [
        (lambda *_: 1 / 0, RuntimeError, "ZeroDivisionError"),
        (lambda *_: os._exit(7), TolmanError, "exit code 7"),
    ],
)
def test_a_workers_failure_reaches_the_parent(fail, error, message):
    source = EnvSource(altered(fail))
    with closing(source.open_pool(1, workers=1)) as pool, pytest.raises(error, match=message):
        play(pool, 1)


def test_an_error_while_replaying_is_only_an_inexact_restore(tmp_path):
    made = iter([Counter, altered(lambda *_: 1 / 0)])
    with pytest.raises(InexactRestore, match="ZeroDivisionError"):
        restored(lambda: next(made)(), tmp_path, 2)


def test_state_hooks_work_from_the_first_episode(tmp_path):
    assert_equal(*(pool.snapshot() for pool in restored(GrowingWithState, tmp_path, 2)))


def test_scaled_floats_are_not_taken_for_an_image_of_bytes():
    make = partial(Cue, spaces.Box(0, 255, (4, 4), np.uint8), spaces.Discrete(2))
    with pytest.raises(TolmanError, match="whole numbers"):
        play(EnvSource(altered(lambda o, *rest: (o + 0.5, *rest), make=make)).open_pool(1), 1)


def test_a_workers_environment_may_be_a_scripts_id_and_may_end_its_own_subprocess():
    class External(Counter):
        def reset(self, *, seed=None, options=None):
            with subprocess.Popen([sys.executable, "-c", "import time; time.sleep(5)"]) as child:
                child.terminate()
            self.pay = float(child.returncode)
            return super().reset(seed=seed)

    gymnasium.register("External-v0", External)
    with closing(EnvSource(lambda: gymnasium.make("External-v0")).open_pool(1, workers=1)) as pool:
        assert play(pool, 1)[1].outcome.reward.item() == -signal.SIGTERM


def test_snapshots_along_an_episode_hold_its_actions_and_one_too_long_holds_none(monkeypatch):
    actions = np.random.default_rng(0).integers(2, size=(9, 1))
    monkeypatch.setattr(seeded_env, "REPLAY_LIMIT", 7)
    with closing(EnvSource(Counter, {"length": 100}).open_pool(1)) as pool:
        pool.reset(0)
        for taken, action in enumerate(actions):
            pool.step(action)  # A snapshot leaves out the rollout that is under way.
            (episode,) = pool.snapshot()[0]["episodes"]
            expected = [actions[:taken, 0].tolist()] if 0 < taken <= 7 else []
            assert [column.tolist() for column in episode["actions"]] == expected
            pool.take_transitions()
