"""A short trial of whether copies of an environment are independent, and whether a reset is whole.

It plays the same seeds and actions more than once, on copies that are made for it alone.
"""

import functools
import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace

import numpy as np

from tolman.envs import inspection, normalising
from tolman.envs.copies import Findings
from tolman.envs.factories import GymEnv
from tolman.envs.playing import Play
from tolman.envs.pools.pool import WorkerLost
from tolman.envs.pools.serial import SerialPool
from tolman.envs.pools.workers import run_in_worker
from tolman.envs.source import EnvSource
from tolman.runtime.player import RandomPlayer
from tolman.runtime.spaces import Spaces
from tolman.runtime.trees import leaves

_Signature = list[list[np.ndarray]]
"""The observations, masks, rewards and ends of each step of one play."""

_OTHER_SEED = 1_000_003
_TIMEOUTS = 10  # The whole trial may take as long as this many of the slowest steps allowed.
_CONFIRMATIONS = 2  # Unseeded noise that is rare can look like either fault in one pair of plays.
_IS_DISTURBED = (0, 0, 1, 0, 1, 1, 1, 0, 1, 0, 0, 1, 1, 0)
"""The plays of an unseeded environment. They follow no period that its state could have too."""


def try_copies(source: EnvSource, length: int, worker_timeout: float | None = None) -> Findings:
    """Run the trial, before any pool is open. With a `worker_timeout` it runs in a worker."""
    if source.is_known_independent or (source.kind == "single" and source.is_only_instance):
        return Findings()
    if source.kind == "vector":
        members = iter(inspection.members_of(source.stock.first))
        found = _CopiesTrial(members.__next__, source.spaces, length, borrowed=True).run()
    elif worker_timeout is None:
        found = _CopiesTrial(source.stock.take, source.spaces, length).run(source.stock.take_used)
    else:
        trial = functools.partial(_CopiesTrial, source.worker_env_fn, source.spaces, length)
        try:
            return run_in_worker(trial, _TIMEOUTS * worker_timeout, source.cluster)
        except WorkerLost:  # The run will meet it again, where a worker can be restarted.
            return Findings(repeats=False)
    if not source.is_only_instance:
        source.close()
    return found


class _CopiesTrial:
    """Plays `length` steps at a time. Sound copies are stepped three times that in all."""

    def __init__(
        self, make: Callable[[], GymEnv], spaces: Spaces, length: int, borrowed: bool = False
    ) -> None:
        self._make, self._spaces, self._length, self._borrowed = make, spaces, length, borrowed
        self._copies, self._steps = ExitStack(), 0

    def run(self, make_other: Callable[[], GymEnv] | None = None) -> Findings:
        """`make_other` gives the copy that only disturbs, which need not be new."""
        found = Findings()
        # The run itself will meet any error again, and can say where it happened.
        with global_randomness_kept(), suppress(Exception), self._copies:
            found = self._diagnose(self._copy(make_other or self._make))
        return replace(found, steps=self._steps)

    def close(self) -> None:
        """A worker calls this as it ends. `run` has already closed the copies."""

    def _diagnose(self, other: SerialPool) -> Findings:
        env = self._new_copy()
        if not (first := self._play(env)) or _same(first, disturbed := self._play(env, other)):
            return Findings()
        if all(_same(first, self._play(env)) for _ in range(_CONFIRMATIONS)):
            is_shared = all(
                _same(disturbed, self._play(env, other)) and _same(first, self._play(env))
                for _ in range(_CONFIRMATIONS)
            )
            return (
                Findings(shares_simulator=True) if is_shared else self._unseeded(first, disturbed)
            )
        # The copy does not repeat itself. If new copies do, then it has kept some state.
        again, second = self._play_twice_alone()
        if not _same(first, again) or _same(first, second):
            return self._unseeded(first, disturbed)
        if _same(disturbed, second):
            return Findings(carries_state=True)
        repeats = _same(second, self._play_twice_alone()[1])
        return Findings(shares_simulator=repeats, carries_state=repeats, repeats=repeats)

    def _unseeded(self, alone: _Signature, disturbed: _Signature) -> Findings:
        """No play repeats, but some numbers may, such as a clock. Sharing changes those too."""
        if not disturbed:
            return Findings(repeats=False)
        self._copies.close()
        env, other = self._new_copy(), self._new_copy()
        expected = _table(alone), _table(disturbed)
        suspects = ~_is_close(*expected).all(axis=0)
        for is_disturbed in _IS_DISTURBED:
            played = self._play(env, other if is_disturbed else None)
            suspects &= bool(played) and _is_close(expected[is_disturbed], _table(played)).all(0)
            if not suspects.any():
                return Findings(repeats=False)
        return Findings(shares_simulator=True, repeats=False)

    def _play_twice_alone(self) -> tuple[_Signature, _Signature]:
        self._copies.close()
        env = self._new_copy()
        return self._play(env), self._play(env)

    def _new_copy(self) -> SerialPool:
        return self._copy(self._make)

    def _copy(self, make: Callable[[], GymEnv]) -> SerialPool:
        env = make()
        pool = SerialPool(lambda: env, self._spaces, range(1), 1, (), self._borrowed)
        self._copies.enter_context(closing(pool))
        pool.freeze_statistics(normalising.observation_statistics(env))
        return pool

    def _play(self, env: SerialPool, other: SerialPool | None = None) -> _Signature:
        """With `other`, that copy plays too, between the steps of `env`. An error gives nothing."""
        random.seed(0)
        np.random.seed(0)
        beside, trace = self._steps_of(other, _OTHER_SEED) if other else iter(()), []
        with suppress(Exception):
            for step in self._steps_of(env, 0):
                trace.append(step)
                # Copies that only share these generators draw other noise, which does no harm.
                with global_randomness_kept():
                    next(beside, None)
            return trace
        return []

    def _steps_of(self, env: SerialPool, seed: int) -> Iterator[list[np.ndarray]]:
        play = Play(env, RandomPlayer(), seed, "in a trial of its copies")
        yield leaves(play.observations)
        for _ in range(self._length):
            self._steps += 1
            transitions = play.run(1)
            yield leaves((play.observations, transitions))


def _same(first: _Signature, second: _Signature) -> bool:
    pairs = zip(leaves(first), leaves(second), strict=True)
    return len(first) == len(second) and all(_is_close(*pair).all() for pair in pairs)


def _is_close(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Box2D keeps its contacts across a reset, which changes the last digits."""
    return np.isclose(first, second, rtol=1e-6, atol=1e-6)


def _table(signature: _Signature) -> np.ndarray:
    """`[steps, numbers]`, without the reset."""
    return np.array([np.concatenate(list(map(np.ravel, step))) for step in signature[1:]])


@contextmanager
def global_randomness_kept() -> Iterator[None]:
    python, numpy = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
