import contextlib
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tolman.remote.host import ProcessEnded
from tolman.remote.process import Process, serialise

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="These tests fork and signal.")


def open_simulator(leaves_the_group=False):
    """A worker whose object has forked a simulator, which holds the worker's pipes."""

    class Wrapper:
        def __init__(self):
            if not (pid := os.fork()):
                if leaves_the_group:
                    os.setsid()
                time.sleep(600)
                os._exit(0)
            self.pid = pid

        def crash(self):
            os._exit(3)

        def hang(self):
            time.sleep(600)

    worker = Process()
    for request in ("open", serialise(Wrapper)), ("pid",):
        worker.send(*request)
        succeeded, result = worker.receive()
        assert succeeded, result
    return worker, psutil.Process(result)


def has_ended(process):
    """Within a minute. In a container, nobody may be there to reap an orphan."""
    with contextlib.suppress(psutil.NoSuchProcess):
        for _ in range(6000):
            if process.status() == psutil.STATUS_ZOMBIE:
                return True
            time.sleep(0.01)
        process.kill()
        return False
    return True


def test_a_crash_is_reported_though_a_simulator_holds_the_pipe_and_the_simulator_is_ended():
    worker, simulator = open_simulator()
    worker.send("crash")
    with pytest.raises(ProcessEnded, match="exit code 3"):
        worker.receive(60)
    assert has_ended(simulator)


@pytest.mark.parametrize("leaves_the_group", [False, True])
def test_ending_a_hung_worker_ends_its_simulator(leaves_the_group):
    worker, simulator = open_simulator(leaves_the_group)
    worker.send("hang")
    worker.end()
    assert has_ended(simulator)


def test_a_simulator_can_still_be_terminated_by_whoever_started_it():
    worker, simulator = open_simulator()
    while simulator.status() != psutil.STATUS_SLEEPING:
        time.sleep(0.01)
    simulator.terminate()
    assert has_ended(simulator)
    worker.end()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_cannot_end_a_worker_that_is_starting(number):
    before = set(psutil.Process().children())
    worker = Process()
    (child,) = set(psutil.Process().children()) - before
    child.send_signal(number)
    worker.send("open", serialise(dict))
    assert worker.receive(60) == (True, None)
    worker.end()


PARENT = """
import os, subprocess, sys, time
from functools import partial
from tolman.remote.process import Process, serialise
worker = Process()
for request in ("open", serialise(partial(subprocess.Popen, ["sleep", "600"]))), ("pid",):
    worker.send(*request)
    reply = worker.receive()
if sys.argv[1] == "forks" and not os.fork():  # The fork outlives the parent, until its input ends.
    sys.stdin.read()
    os._exit(0)
print(reply[1], flush=True)
time.sleep(600)
"""


@pytest.mark.parametrize("how", ["alone", "forks"])
def test_a_simulator_ends_when_its_workers_parent_is_killed(how):
    command = [sys.executable, "-c", PARENT, how]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        simulator = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
        assert has_ended(simulator)


def test_a_worker_outlives_the_thread_that_started_it():
    with ThreadPoolExecutor(1) as thread:
        worker, _ = thread.submit(open_simulator).result()
    worker.send("pid")
    assert worker.receive(60)[0]
    worker.end()
