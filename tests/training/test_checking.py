from functools import partial

import gymnasium
import numpy as np
import pytest

from tests.tasks import Counter, Days, sharing_one_world
from tolman.envs.tasks.classic import Pendulum
from tolman.training.checking import check_up


def test_a_sound_environment_is_described_without_warnings():
    report = check_up("Taxi-v4", {}, [])
    assert report["observation"] == {"": "Discrete(500)"}
    assert (report["masks"], report["seeding_repeats"], report["warnings"]) == (True, True, [])
    assert report["agents"] == ["ppo", "a2c", "trpo", "acktr", "dqn", "sac"]


def test_each_fault_of_an_unsound_one_is_named(monkeypatch):
    monkeypatch.setattr("tolman.training.checking.PATIENCE", 3000)
    unseeded = np.random.default_rng(0)

    class Unsound(Counter):
        observation_space = gymnasium.spaces.Box(0, 2e9, (3,), np.float64)

        def show(self):
            return np.array([unseeded.random(), 1.7e9 + self.time % 10, -1])

    text = "\n".join(check_up(Unsound, {"length": None}, [])["warnings"])
    for part in (
        "Observation[2] went outside",
        "No episode ended",
        "same seed",
        "Every reward was 1",
        "Gymnasium's checker",
    ):
        assert part in text


@pytest.fixture
def check(monkeypatch):
    """`check_up`, without building every agent."""
    monkeypatch.setattr("tolman.training.checking.fits", lambda *_: True)
    return lambda env, *keys: check_up(env, {}, [], keys)


class Strict(Counter):
    """Allows only the action `time % 2`. It reuses one buffer, and reports a count of its calls."""

    calls, buffer = 0, np.zeros(4, np.float32)

    def action_masks(self):
        return np.arange(2) == self.time % 2

    def step(self, action):
        assert self.action_masks()[action]
        self.calls += 1
        return *super().step(action)[:4], {"calls": self.calls}

    def show(self):
        self.buffer[:] = self.time
        return self.buffer


@pytest.mark.parametrize(
    "case",
    [
        [Strict], [partial(Counter, 12_000)], ["MountainCar-v0"], ["CliffWalking-v1"],
        ["minigrid:MiniGrid-Empty-5x5-v0", "mission"],
    ],
)  # fmt: skip
def test_a_correct_environment_gets_no_warning(check, case):
    assert check(*case)["warnings"] == []


def test_a_pure_environment_is_reset_after_each_episode(check, monkeypatch):
    monkeypatch.setattr("tolman.training.checking.STEPS", 100)
    monkeypatch.setattr("tolman.training.checking.SECONDS", np.inf)
    assert check(partial(Pendulum, max_episode_steps=10))["episodes_ended"] == 10


@pytest.mark.parametrize(
    ("env", "text"), [(sharing_one_world(), "share one simulator"), (Days, "keeps state")]
)
def test_copies_that_are_not_independent_are_named(check, env, text):
    assert any(text in warning for warning in check(env)["warnings"])
