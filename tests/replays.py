"""Rings filled by hand, beside a plain list of the same steps."""

from typing import NamedTuple

import jax
import numpy as np

from tolman.core.records import Outcome, Rollout
from tolman.replay.ring import Observation, Ring, Transition
from tolman.runtime import Decision

GOES_ON, TERMINATES, TRUNCATES, IS_RESET = range(4)


class Step(NamedTuple):
    position: int
    episode: int
    obs: int
    terminated: bool


def rollout_of(obs, next_obs, reward, terminated, truncated, valid=None):
    reward = np.asarray(reward, np.float32)
    outcome = Outcome(next_obs, None, reward, np.asarray(terminated), np.asarray(truncated))
    valid = np.ones(reward.shape, bool) if valid is None else valid
    return Rollout(obs, None, {}, Decision(None, reward.astype(np.int32), None, {}), outcome, valid)


def empty_ring(capacity, num_envs, obs=np.float32(0), extras=None):  # noqa: B008
    taken = Transition(np.int32(0), np.float32(0), np.False_, extras)
    return jax.device_put(Ring.empty(Observation(obs, None), taken, capacity, num_envs))


def scripted(events):
    """For `[T, N]` events, the rollout and each environment's list of steps.

    An observation is its own position plus 100 for each environment, and is also the reward.
    """
    events = np.asarray(events)
    obs, lists = np.zeros(events.shape, np.float32), []
    for env, column in enumerate(events.T):
        position, episode, steps = 0, 0, []
        for time, event in enumerate(column):
            obs[time, env] = 100 * env + position
            if event != IS_RESET:
                steps.append(Step(position, episode, obs[time, env], event == TERMINATES))
                position, episode = position + 1 + (event > 0), episode + (event > 0)
        lists.append(steps)
    ends = events == TERMINATES, events == TRUNCATES
    valid = events != IS_RESET
    return rollout_of(obs, obs + valid, obs, *ends, valid), lists


add = jax.jit(Ring.add)


def parts(rollout, length):
    for start in range(0, len(rollout.valid), length):
        yield jax.tree.map(lambda x, start=start: x[start : start + length], rollout)
