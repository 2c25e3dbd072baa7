from dataclasses import dataclass

import gymnasium
import numpy as np
import pytest

import tolman
from tests.tasks import Counter, curve, policy_bytes
from tolman import TolmanError, TolmanWarning
from tolman.cli import main

DROP = {"drop_failed_episodes": True}
pytestmark = pytest.mark.filterwarnings("ignore:.*which was dropped")


class Solver(Counter):
    """Episodes of six steps. One in three fails at its step number `at`, where 0 is the reset."""

    def __init__(self, at=3, gives_nan=False, share=1 / 3):
        super().__init__(length=6)
        self.at, self.gives_nan, self.share = at, gives_nan, share

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.is_stiff = self.np_random.random() < self.share
        return self.show(), {}

    def show(self):
        if self.time == self.at and getattr(self, "is_stiff", False):
            self.is_stiff = False
            if not self.gives_nan:
                raise ArithmeticError("The solver did not converge.")
            return np.full(4, np.nan, np.float32)
        return super().show()


@pytest.mark.parametrize("args", [{}, {"gives_nan": True}, {"at": 0}], ids=str)
def test_failed_episodes_are_counted_and_left_out_of_the_statistics(train, args):
    with pytest.warns(TolmanWarning, match="dropped_episodes counts"):
        last = train(Solver, env_args=args, eval_every=10**6, eval_episodes=20, **DROP).metrics[-1]
    assert (last["episode_return"], last["episode_length"], last["eval_return"]) == (6, 6, 6)
    assert 0 < last["eval_dropped_episodes"] < 20
    assert last["dropped_episodes"] > 0
    calls = last["iteration"] * 64
    assert last["steps"] == calls - last["dropped_episodes"]


def test_the_advice_names_the_option_and_a_resume_takes_it(train, tmp_path):
    with pytest.raises(ArithmeticError, match=r"tolman resume \S+ --drop-failed-episodes"):
        train(Solver, out=tmp_path)
    with pytest.raises(SystemExit, match="0"):
        main(["resume", str(tmp_path), "--drop-failed-episodes"])
    stopped = train(Solver, callback=tolman.Progress.stop, **DROP)
    tolman.resume(stopped, callback=lambda _: None, progress=False)
    assert policy_bytes(stopped) == policy_bytes(tolman.open_run(tmp_path))
    assert curve(stopped)[1:] == curve(tolman.open_run(tmp_path))[1:]
    with pytest.raises(ArithmeticError):  # A final score hides nothing.
        stopped.evaluate(20)


def test_an_error_in_the_callback_gets_no_advice_about_episodes(train):
    with pytest.raises(ZeroDivisionError, match="Afterwards, resume with") as caught:
        train(Counter, callback=lambda _: 1 / 0)
    assert "drop_failed_episodes" not in "".join(caught.value.__notes__)


@dataclass(frozen=True)
class Auditor:
    """A learner that reports the worst transition that the replay gives it."""

    num_envs: int = 2
    rollout_steps: int = 2
    replay_size: int = 1000
    warmup_steps: int = 8
    batch_size: int = 256
    n_step: int = 1
    normalise_returns: bool = False

    def init(self, key, spaces):
        return tolman.DQN(hidden=(4,)).init(key, spaces)

    def policy(self, state, clock):
        return tolman.DQN(hidden=(4,)).policy(state, clock)

    def update(self, state, window, key, clock):
        jump = abs(window.next_obs[:, 0] - window.obs[:, 0] - 1) + abs(window.reward - 1)
        wrongly_ended = (window.discount == 0) != (window.next_obs[:, 0] == 6)
        return state, jump, {"wrong": ((jump + wrongly_ended) * (window.weight > 0)).max()}


def test_a_replay_holds_only_true_transitions_wherever_in_a_rollout_a_failure_falls(train):
    run = train(Solver, Auditor(), steps=200, log_every=1, **DROP)
    assert run.metrics[-1]["dropped_episodes"] > 5
    assert {row["wrong"] for row in run.metrics if "wrong" in row} == {0}


def test_an_environment_that_always_fails_still_stops_the_run(train):
    with pytest.raises(ArithmeticError, match="100 times in a row"):
        train(Solver, env_args={"at": 1, "share": 1}, **DROP)


@pytest.mark.parametrize(
    "env", ["tolman/CartPole-v1", lambda: gymnasium.make_vec("CartPole-v1", 2)]
)
def test_an_environment_that_cannot_drop_one_episode_is_refused(train, env):
    with pytest.raises(TolmanError, match="needs a single Gymnasium environment"):
        train(env, **DROP)
