import errno
import os
import signal
import subprocess
import sys
import time
from functools import partial

import gymnasium
import numpy as np
import psutil
import pytest

import tolman
from benchmarks.faults import kills, mutations
from tests.tasks import Altered, curve, policy_bytes
from tolman import TolmanError, TolmanWarning


def cartpole(fault=None, at=None):
    return Altered(gymnasium.make("CartPole-v1"), fault or (lambda *result: result), at)


def once(marker, act):
    """A fault that happens in one process only, and not again after a restart."""

    def fault(*result):
        try:
            marker.touch(exist_ok=False)
        except FileExistsError:
            return result
        return act()

    return fault


@pytest.mark.parametrize(
    ("fault", "workers", "error", "message"),
    [
        (lambda *_: 1 / 0, 0, ZeroDivisionError, "division"),
        (lambda *_: 1 / 0, 2, RuntimeError, "ZeroDivisionError"),
        (lambda obs, *rest: (obs * np.nan, *rest), 0, TolmanError, r"\[0\] is NaN in .* step 150"),
    ],
)
def test_a_failing_environment_saves_the_last_iteration(
    train, tmp_path, fault, workers, error, message
):
    with pytest.raises(error, match=f"(?s){message}.*safe up to step 128.*tolman resume"):
        train(partial(cartpole, fault, 75), out=tmp_path / "a", workers=workers)
    with pytest.raises(TolmanError, match="Give it again"):
        tolman.resume(tmp_path / "a")
    resumed, whole = tolman.resume(tmp_path / "a", env=cartpole, progress=False), train(cartpole)
    assert (policy_bytes(resumed), curve(resumed)) == (policy_bytes(whole), curve(whole))


@pytest.mark.parametrize("at", [128, 256])
def test_a_failing_callback_loses_neither_its_iteration_nor_its_row(train, tmp_path, at):
    with pytest.raises(ZeroDivisionError, match=f"safe up to step {at}"):
        train(cartpole, out=tmp_path / "a", eval_every=100, callback=lambda x: 1 / (x.steps - at))
    seen = []
    resumed = tolman.resume(tmp_path / "a", callback=lambda x: seen.append(x.steps), progress=False)
    whole = train(cartpole, eval_every=100)
    assert seen[0] == at
    assert (policy_bytes(resumed), curve(resumed)) == (policy_bytes(whole), curve(whole))


@pytest.mark.slow
def test_a_hung_worker_is_reported_and_killed(train):
    with pytest.raises(TolmanError, match=r"environments 0 to 1 gave no answer in 3 s"):
        train(partial(cartpole, lambda *_: time.sleep(600), 40), workers=1, worker_timeout=3)
    assert not psutil.Process().children()


def test_a_dead_worker_is_replaced_as_often_as_is_allowed(train, tmp_path):
    env = partial(cartpole, once(tmp_path / "died", lambda: os._exit(9)), 40)
    with pytest.warns(TolmanWarning, match="exit code 9.*restart 1 of 1"):
        assert train(env, workers=2, worker_restarts=1).steps == 256
    with pytest.warns(TolmanWarning, match="1 of 1"), pytest.raises(TolmanError, match="code 9"):
        train(partial(cartpole, lambda *_: os._exit(9), 40), workers=1, worker_restarts=1)


def test_a_full_disk_keeps_the_checkpoint_before(train, tmp_path, monkeypatch):
    def write_part(file, **_):
        file.write(b"PK")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def fill(progress):
        if progress.steps == 192:
            monkeypatch.setattr(np, "savez", write_part)

    with pytest.raises(TolmanError, match=r"No space left.*safe up to step 128"):
        train(cartpole, out=tmp_path / "a", checkpoint_every=0, callback=fill)
    monkeypatch.undo()
    with (tmp_path / "a" / "metrics.jsonl").open("a") as file:
        file.write('{"steps": 2')
    resumed = tolman.resume(tmp_path / "a", callback=lambda _: None, progress=False)
    whole = train(cartpole)
    assert (policy_bytes(resumed), curve(resumed)) == (policy_bytes(whole), curve(whole))


def test_a_second_ctrl_c_leaves_without_finishing_the_iteration(train, tmp_path):

    def twice(*result):
        signal.raise_signal(signal.SIGINT)
        return result

    with pytest.raises(KeyboardInterrupt):
        train(partial(cartpole, twice, 40), out=tmp_path / "a")
    assert tolman.open_run(tmp_path / "a").steps == 64
    assert tolman.resume(tmp_path / "a", env=cartpole, progress=False).steps == 256


STUCK = """
import gymnasium, pathlib, re
class Stuck(gymnasium.Wrapper):
    def step(self, action):
        pathlib.Path("stuck").touch()
        re.match("(a+)+b", "a" * 99)  # This holds the interpreter's lock.
"""


def start(folder, ready, *flags):
    words = "train ppo CartPole-v1 --steps 1e9 --log-every 1 --out a --workers 1"
    command = [sys.executable, "-m", "tolman", *words.split(), *flags]
    child = psutil.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True)
    while not (folder / ready).exists():
        assert child.poll() is None, child.stderr.read()
        time.sleep(0.05)
    return child


@pytest.mark.slow
def test_sigterm_saves_and_says_how_to_go_on(tmp_path):
    child = start(tmp_path, "a/metrics.jsonl")
    child.terminate()
    assert "Go on with: tolman resume a" in child.communicate()[1]
    assert child.returncode == -signal.SIGTERM
    assert (
        tmp_path / f"a/checkpoints/step-{tolman.open_run(tmp_path / 'a').steps:012}.npz"
    ).exists()


@pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere a worker needs its interpreter.")
@pytest.mark.slow
def test_even_a_stuck_worker_ends_with_its_parent(tmp_path):
    (tmp_path / "mine.py").write_text(STUCK)
    child = start(tmp_path, "stuck", "--wrapper", "mine:Stuck")
    assert len(child.children()) == 1
    child.kill()
    child.communicate(timeout=60)  # The worker holds the other end of this pipe.


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_bits(tmp_path):
    moments, differences = kills.trial("dqn", "CartPole-v1", kills.REPLAY, tmp_path / "a", 2, 0)
    assert (len(moments), differences) == (2, [])


@pytest.mark.slow
def test_damaged_files_are_refused_or_right(tmp_path):
    subject = mutations.Subject("ppo", tmp_path)
    outcomes = {subject.attempt(seed) for seed in range(24)}
    assert outcomes >= {"policy refused", "settings refused", "checkpoint opened"}
