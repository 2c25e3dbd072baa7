import json
from functools import partial
from unittest import mock

import gymnasium
import pytest

import tolman
from tests.games import Nim
from tests.markets import Market, late, never
from tests.tasks import TINY, Counter, InProcess, in_process, policy_bytes, vector_of
from tests.timing import Clock, Slow
from tolman.auto.plan import Part, Plan
from tolman.auto.race import Race

pytestmark = pytest.mark.filterwarnings("ignore:The policy")

RATES = {"stuck": 0.0, "also stuck": 0.0, "learner": 0.01}


class TwoLanes(InProcess):
    """The favourite has a core of its own, so its time passes beside that of the others."""

    def train(self, job, monitor):
        began = Clock.now
        try:
            super().train(job, monitor)
        finally:
            Clock.now = began if job.path.name == "0" else Clock.now


@pytest.fixture
def race(train, clock, monkeypatch, tmp_path):
    """Only the last candidate can learn that selling always earns the most."""
    plans = [
        Plan("ppo", "", [Part(TINY | {"learning_rate": x, "activation": "relu"})], label=name)
        for name, x in RATES.items()
    ]
    monkeypatch.setattr("tolman.auto.choice.portfolio", lambda *_: plans)
    monkeypatch.setattr("tolman.auto.race.cores", lambda: 2)
    options = {"steps": None, "time": 60, "eval_every": None, "out": tmp_path / "run"}
    with in_process(TwoLanes()):
        yield partial(train, Buying, "auto", **options)


class Buying(Slow):
    """It pays for the action that shows whether the price is high, which must be learned."""

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, float(action == (self.price > 1.5)), *rest


def test_the_best_candidate_becomes_the_run_and_a_poor_one_is_dropped_early(race, clock):
    run = race(against=never)
    board = run.leaderboard
    assert [x["candidate"] for x in board] == ["learner", "stuck", "also stuck"]
    assert [x["dropped_at"] is None for x in board] == [True, True, False]
    assert board[2]["dropped_at"] < 35
    assert board[0]["score"] > 3.5 > board[1]["score"]
    assert 54 <= clock.now <= 63
    assert (run.verdict, run.steps) == ("win", board[0]["steps"])
    assert run.config["agent"]["learning_rate"] == RATES["learner"]
    assert run.evaluate(20).mean_return > 3.5
    assert (run.path / "curve.png").exists()
    assert not list(run.path.glob("candidates/*/checkpoints/*"))
    assert tolman.resume(run.path, time=70, progress=False).steps > board[0]["steps"]


@pytest.mark.parametrize(
    "moment", ["_drop_all_but", pytest.param("_crown", marks=pytest.mark.slow)]
)
def test_a_race_that_is_killed_goes_on_from_its_record(race, clock, tmp_path, moment):
    with mock.patch.object(Race, moment, side_effect=SystemExit), pytest.raises(SystemExit):
        race()
    before = json.loads((tmp_path / "run/race.json").read_text())
    with pytest.raises(tolman.TolmanError, match="still a race"):
        tolman.resume(tmp_path / "run", steps=10**6)
    clock.now += 1000
    run = tolman.resume(tmp_path / "run", progress=False)
    assert run.leaderboard[0]["candidate"] == "learner"
    assert run.leaderboard[2]["steps"] == before["entries"][1]["steps"]


@pytest.mark.slow
def test_a_race_in_which_all_fail_says_so_and_resumes_once_the_fault_is_mended(race, tmp_path):
    fault = mock.patch("tolman.training.state.TrainState.iterate", side_effect=OSError("licence"))
    with fault, pytest.raises(OSError, match="licence"):
        race()
    run = tolman.resume(tmp_path / "run", progress=False)
    assert [(x["candidate"], x["error"]) for x in run.leaderboard[:2]] == [
        ("learner", None),
        ("stuck", None),
    ]


@pytest.fixture
def race_by_steps(race, monkeypatch):
    monkeypatch.setattr("tolman.auto.race._FEWEST_STEPS", 1)
    return partial(race, steps=5120, time=None)


def test_without_time_the_steps_count_for_all_the_candidates_together(race_by_steps, clock):
    run = race_by_steps(eval_episodes=4)
    board = run.leaderboard
    assert [(x["candidate"], x["dropped_at"] is None) for x in board] == [
        ("learner", True),
        ("stuck", False),
        ("also stuck", False),
    ]
    assert [x["steps"] for x in board] == [5120 - 2 * 640, 640, 640]
    assert run.steps == 5120
    assert run.metrics[-1]["iteration"] * 64 == board[0]["steps"]
    assert run.evaluate(20).mean_return > 3.5


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["_leader", "_crown"])
def test_a_race_by_steps_that_is_killed_ends_as_an_unbroken_one(race_by_steps, tmp_path, moment):
    whole = race_by_steps(out=tmp_path / "whole")
    with mock.patch.object(Race, moment, side_effect=SystemExit), pytest.raises(SystemExit):
        race_by_steps()
    assert policy_bytes(tolman.resume(tmp_path / "run", progress=False)) == policy_bytes(whole)


def test_a_run_that_cannot_race_trains_the_favourite_for_all_the_time(race, clock):
    run = race(callback=lambda _: None)
    assert (run.leaderboard, run.config["agent"]["learning_rate"]) == ([], 0)
    assert 54 <= clock.now <= 60


def test_auto_takes_five_minutes_unless_it_is_told_otherwise(race):
    assert race(time=None, callback=lambda now: now.stop()).config["time"] == 300


@pytest.mark.parametrize(
    ("env", "chosen"),
    [
        (partial(Counter, 50), (8, 1.0)),
        (vector_of(partial(Counter, 50), "SameStep"), (1, 1.0)),
        (partial(gymnasium.make, "CartPole-v1"), (1, 0.99)),
    ],
)
def test_the_favourite_is_paired_and_undiscounted_where_it_can_be(env, chosen):
    agent = tolman.preset("auto", env, steps=2e6)
    assert (agent.paired_copies, agent.gamma) == chosen


def test_a_discounted_learner_makes_more_updates_than_one_of_whole_episodes():
    whole, discounted = (
        tolman.preset("auto", x, steps=2_400_000)
        for x in (partial(Counter, 50), partial(gymnasium.make, "CartPole-v1"))
    )
    assert whole.num_envs * whole.rollout_steps == 12_800
    assert 2_400_000 / (discounted.num_envs * discounted.rollout_steps) == pytest.approx(600, 0.05)


@pytest.mark.parametrize(("high", "optimiser"), [(1, "soap"), (255, "adam")])
def test_the_favourite_has_soap_on_a_grid_but_not_on_a_picture(high, optimiser):
    space = gymnasium.spaces.Box(0, high, (10, 10, 4), "uint8")

    def make():
        return gymnasium.wrappers.TransformObservation(Counter(), lambda _: space.low, space)

    assert tolman.preset("auto", make, steps=2e6).optimiser == optimiser


def test_a_race_with_time_for_one_challenger_gives_that_turn_to_the_clone(train, clock, tmp_path):
    options = {"steps": None, "time": 25, "eval_every": None, "out": tmp_path / "run"}
    with (
        mock.patch("tolman.auto.race.cores", return_value=2),
        mock.patch.object(Race, "run", side_effect=SystemExit),
        pytest.raises(SystemExit),
    ):
        train(partial(Slow, 1e-6), "auto", against=late, **options)
    entries = json.loads((tmp_path / "run/race.json").read_text())["entries"]
    assert [x["candidate"] for x in entries] == [
        "paired PPO",
        "paired PPO, from a clone of the rule",
    ]


def test_a_slow_simulator_favours_a_replay(clock):
    quick, slow = (tolman.preset("auto", partial(Slow, x), time="2m") for x in (1e-5, 0.05))
    assert (type(quick), type(slow)) == (tolman.PPO, tolman.DQN)
    assert slow.warmup_steps < 200


@pytest.mark.slow
def test_a_race_in_processes_beats_a_rule(train):
    run = train(Market, "auto", steps=None, time=15, eval_every=None, against=late)
    assert (run.verdict, len(run.leaderboard) > 1) == ("win", True)


@pytest.mark.slow
def test_candidates_race_in_a_game(train):
    run = train(Nim, "auto", steps=None, time=30, eval_every=None)
    assert {x["candidate"] for x in run.leaderboard if x["steps"]} == {"DQN", "PPO"}
    assert not any(x["error"] for x in run.leaderboard)
