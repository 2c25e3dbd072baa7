import math
import os
import threading
from types import SimpleNamespace
from unittest import mock

import pytest

from tests.tasks import Counter, Growing, policy_bytes
from tolman import TolmanWarning, kernels
from tolman.envs.pools.workers import WorkerPool
from tolman.envs.source import EnvSource
from tolman.training.loops import spreading

pytestmark = pytest.mark.skipif(kernels.INSTRUCTION_SET == kernels.PLAIN, reason="None acts alone")

TIMED = {"time": 86_400, "steps": 448, "track": {"is_away": "max"}, "log_every": 1}
SLOW = pytest.mark.slow


@pytest.fixture
def eager(monkeypatch):
    """Any collecting pays for two workers, and the run waits for them to start."""
    monkeypatch.setattr(spreading, "_SECONDS_MEASURED", 0)
    monkeypatch.setattr(spreading, "_SECONDS_FOR_A_WORKER", 1e-9)
    monkeypatch.setattr(spreading, "_SLOW_ROLLOUT", math.inf)
    monkeypatch.setattr(spreading, "_LEAST_SHARE", 0)
    monkeypatch.setattr(spreading, "free_host_memory", lambda: 2**50)
    monkeypatch.setattr(WorkerPool, "is_opening", False)
    monkeypatch.setattr("tolman.training.trainer.own_cores", lambda: 2)


def telling_where(base=Counter, held=None, dies_at=None):
    home = os.getpid()

    class Telling(base):
        kept, steps = held, 0

        def step(self, action):
            self.steps += 1
            if (is_away := os.getpid() != home) and self.steps == dies_at:
                os._exit(9)
            obs, reward, *ends, _ = super().step(action)
            return obs, reward * float(action), *ends, {"is_away": is_away}

    return Telling


def was_away(run):
    return [row["episode_is_away"] > 0 for row in run.metrics]


@SLOW
def test_a_run_with_time_moves_into_workers_and_learns_the_same(train, eager):
    moved, stayed = (train(telling_where(), **TIMED, **x) for x in ({}, {"workers": 0}))
    assert was_away(moved) == [False] * 3 + [True] * 4
    assert not any(was_away(stayed))
    assert policy_bytes(moved) == policy_bytes(stayed)


@pytest.mark.parametrize("options", [{"time": None}, {"callback": lambda _: None}])
def test_no_worker_starts_without_time_or_with_a_callback(train, eager, options, monkeypatch):
    started = []
    monkeypatch.setattr(EnvSource, "start_workers", lambda *x, **_: started.append(x))
    train(telling_where(), **TIMED | options)
    assert not started


@pytest.mark.filterwarnings("ignore:.*keeps state across resets")
@pytest.mark.parametrize(
    "env", [telling_where(held=threading.Lock()), pytest.param(telling_where(Growing), marks=SLOW)]
)
def test_an_environment_that_cannot_be_sent_or_restored_stays(train, eager, env):
    assert was_away(train(env, **TIMED)) == [False] * 7


@SLOW
def test_a_run_goes_on_alone_when_it_loses_a_worker_that_it_started(train, eager):
    with pytest.warns(TolmanWarning, match="exit code 9. Continuing from fresh episodes"):
        assert train(telling_where(dies_at=50), **TIMED).steps == 448


@pytest.mark.parametrize(
    ("collecting", "learning", "has_overlap", "cores", "room", "expected"),
    [
        (0.125, 0.125, False, 4, 99, (8, 4)),  # It measures for a second.
        (0.125, 0.125, False, 1, 99, None),
        (0.125, 0.125, False, 4, 5, (8, 2)),  # Five times its memory is free.
        (1 / 32, 0.0, False, 8, 99, (32, 3)),  # Each worker needs a hundredth of a second.
        (1.0, 0.0, False, 64, 99, (3, 16)),  # There are 16 environments.
        (0.125, 0.5, False, 4, 99, None),
        (0.125, 0.125, True, 4, 99, None),
        (8.0, 0.0, False, 4, 99, (1, 4)),
    ],
)
def test_workers_start_where_they_pay(
    collecting, learning, has_overlap, cores, room, expected, monkeypatch
):
    """`expected` is the rollouts before they start, and how many they are."""
    passed, started = {"collecting": 0, "learning": 0}, []
    clocks = SimpleNamespace(
        perf_counter=lambda: sum(passed.values()),
        process_time=lambda: sum(passed.values()),
        thread_time=lambda: passed["collecting"],
    )
    monkeypatch.setattr(spreading, "time", clocks)
    monkeypatch.setattr(spreading, "free_host_memory", lambda: room)
    monkeypatch.setattr("psutil.Process.memory_info", lambda _: SimpleNamespace(rss=1))

    def start(count):
        started.append((passed["collecting"] / collecting, count))
        return mock.Mock(is_opening=True)

    run = spreading.Spreading(mock.Mock(size=16), start, has_overlap)
    run.cores = cores
    for _ in range(40):
        run.move_if_due(lambda: True)
        with run.measuring():
            passed["collecting"] += collecting
        passed["learning"] += learning
    assert started == ([expected] if expected else [])
