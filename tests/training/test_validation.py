import warnings
from functools import partial

import pytest

import tolman
from tests.tasks import Counter, Days, curve, vector_of


def metered(length):
    """A simulator, and the count of its copies and of its steps."""
    meter = {"copies": 0, "steps": 0}

    class Metered(Counter):
        def __init__(self):
            super().__init__(length)
            meter["copies"] += 1

        def step(self, action):
            meter["steps"] += 1
            return super().step(action)

    return Metered, meter


def evaluated(run):
    return [row for row in run.metrics if "eval_return" in row]


@pytest.mark.parametrize("length", [1, 7, 30, 100])
def test_evaluation_costs_a_fifth_at_most_is_reported_and_reuses_its_copy(train, length):
    env, meter = metered(length)
    with warnings.catch_warnings(action="error", category=tolman.TolmanWarning):
        run = train(env, steps=640, eval_every=None)
    assert meter["steps"] == run.steps + run.evaluation_steps
    assert 640 / 10 < run.evaluation_steps <= 640 / 5
    assert meter["copies"] == 2 + 2 + 1  # The trial's, training's and evaluation's.
    assert run.metrics[-1]["eval_length"] == length


def test_every_member_of_a_vector_counts_towards_the_budget(train):
    env, meter = metered(10)
    run = train(Counter, steps=640, eval_every=None, eval_env=vector_of(env, "SameStep", 4))
    assert 0 < meter["steps"] <= run.evaluation_steps <= 640 / 5


def test_the_last_evaluation_plays_one_whole_episode_whatever_it_costs(train):
    run = train(partial(Counter, 300), steps=128, eval_every=None)
    assert [row["eval_return"] for row in evaluated(run)] == [300]


@pytest.mark.parametrize("given", [{"eval_every": 64}, {"eval_every": None, "eval_episodes": 10}])
def test_a_user_who_sets_the_times_or_the_episodes_gets_them(train, given):
    run = train(partial(Counter, 30), **given)
    trial, play_off = 3 * 4, 3 * 30
    assert (len(evaluated(run)), run.evaluation_steps) == (4, trial + 4 * 10 * 30 + play_off)


def test_a_budgeted_run_resumes_as_an_unbroken_one(train, tmp_path):
    options = {"steps": 1280, "eval_every": None}
    with pytest.raises(ZeroDivisionError):
        train(Counter, out=tmp_path / "a", callback=lambda x: 1 / (x.steps - 640), **options)
    resumed = tolman.resume(tmp_path / "a", callback=lambda _: None, progress=False)
    assert curve(resumed) == curve(train(Counter, **options))
    assert len(evaluated(resumed)) > 2


class QuietDays(Days):
    """Its day moves on only every 40 resets, which a short trial cannot see."""

    resets = 0

    def reset(self, *, seed=None, options=None):
        self.day, self.resets = self.resets // 40 - 1, self.resets + 1
        return super().reset(seed=seed)


@pytest.mark.filterwarnings("ignore:.*keeps state across resets")
@pytest.mark.parametrize(("env", "episodes", "mean"), [(Days, 10, 4.5), (QuietDays, 80, 0.5)])
def test_every_evaluation_plays_the_same_days(train, env, episodes, mean):
    run = train(env, eval_every=64, eval_episodes=episodes)
    assert [row["eval_return"] for row in evaluated(run)] == [mean] * 4


def test_episodes_of_unknown_length_are_not_begun_side_by_side(train, monkeypatch):
    monkeypatch.setattr("tolman.envs.source.EnvSource.is_known_independent", True)
    run = train(partial(Counter, 50), steps=640, eval_every=None)
    assert run.evaluation_steps == 2 * 50


class Mending(Counter):
    """Its info has a crash only while that list is not empty."""

    def __init__(self, crashes):
        super().__init__()
        self.crashes = crashes

    def step(self, action):
        return *super().step(action)[:4], {"crash": 1.0} if self.crashes else {}


def test_a_policy_that_never_meets_a_tracked_cost_is_the_best_by_that_cost(train):
    crashes = [True]

    def mend(progress):
        crashes.clear()

    run = train(
        lambda: Mending(crashes),
        track={"crash": "sum"},
        best_by="-crash",
        eval_every=64,
        callback=mend,
    )
    assert [row["eval_crash"] for row in run.metrics] == [4, 0, 0, 0]
    assert [row["episode_crash"] for row in run.metrics] == pytest.approx([4, 2, 4 / 3, 1])
    assert (run.path / "best.npz").read_bytes() == (run.path / "policy.npz").read_bytes()
