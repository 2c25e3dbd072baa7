import os
import threading

import pytest

from tests.tasks import Counter, Growing, policy_bytes
from tolman import TolmanWarning, kernels
from tolman.envs.pools.workers import WorkerPool
from tolman.envs.source import EnvSource
from tolman.training.loops import spreading

pytestmark = pytest.mark.skipif(kernels.INSTRUCTION_SET == kernels.PLAIN, reason="None acts alone")

TIMED = {"time": 86_400, "steps": 448, "track": {"is_away": "max"}, "log_every": 1}
SLOW = pytest.mark.slow


@pytest.fixture(autouse=True)
def eager(monkeypatch):
    """Any collecting pays for two workers, and the run waits for them to start."""
    monkeypatch.setattr(spreading, "LEAST_MEASURED", 0)
    monkeypatch.setattr(spreading, "LEAST_FOR_A_WORKER", 1e-9)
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
def test_a_run_with_time_moves_into_workers_and_learns_the_same(train):
    moved, stayed = (train(telling_where(), **TIMED, **x) for x in ({}, {"workers": 0}))
    assert was_away(moved) == [False] * 4 + [True] * 3
    assert not any(was_away(stayed))
    assert policy_bytes(moved) == policy_bytes(stayed)


@pytest.mark.parametrize("options", [{"time": None}, {"callback": lambda _: None}])
def test_no_worker_starts_without_time_or_with_a_callback(train, options, monkeypatch):
    started = []
    monkeypatch.setattr(EnvSource, "start_workers", lambda *x, **_: started.append(x))
    train(telling_where(), **TIMED | options)
    assert not started


@pytest.mark.filterwarnings("ignore:.*keeps state across resets")
@pytest.mark.parametrize(
    "env", [telling_where(held=threading.Lock()), pytest.param(telling_where(Growing), marks=SLOW)]
)
def test_an_environment_that_cannot_be_sent_or_restored_stays(train, env):
    assert was_away(train(env, **TIMED)) == [False] * 7


@SLOW
def test_a_run_goes_on_alone_when_it_loses_a_worker_that_it_started(train):
    with pytest.warns(TolmanWarning, match="exit code 9. Continuing from fresh episodes"):
        assert train(telling_where(dies_at=50), **TIMED).steps == 448
