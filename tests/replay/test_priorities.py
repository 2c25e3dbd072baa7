import jax
import numpy as np
import pytest
from scipy import stats

from tests.replays import GOES_ON, TERMINATES, add, empty_ring, parts, scripted
from tolman.ops import KeyStream
from tolman.replay.priorities import Priorities, importance_weights


def sample(priorities, ring, count):
    found = jax.jit(lambda key: priorities.sample(ring, KeyStream(key), count))(jax.random.key(0))
    return jax.device_get(found)


def test_slots_are_drawn_in_proportion_through_every_level():
    slots, values = np.array([0, 31, 32, 1500, 2999]), np.array([1, 2, 3, 4, 10], np.float32)
    priorities = jax.jit(Priorities.set)(Priorities.empty(3000), slots, values)
    _, positions, chances = sample(priorities, empty_ring(3000, 1), 20_000)
    seen, first, counts = np.unique(positions, return_index=True, return_counts=True)
    assert (seen.tolist(), chances[first].tolist()) == (slots.tolist(), values.tolist())
    assert stats.chisquare(counts, 1000 * values).pvalue > 0.01


def test_only_steps_that_are_still_held_keep_a_priority():
    ring, priorities = empty_ring(11, 2), Priorities.empty(22)
    events = [[GOES_ON, GOES_ON], [GOES_ON, GOES_ON], [GOES_ON, TERMINATES]] * 8
    for part in parts(scripted(events)[0], 4):
        ring, written = add(ring, part)
        priorities = jax.jit(Priorities.add)(priorities, ring, written)
    envs, positions, _ = sample(priorities, ring, 2000)
    assert set(100 * envs + positions) == {*range(14, 24), 122, 124, 125, 126, 128, 129, 130}


def test_importance_weights_undo_the_priorities():
    weights = importance_weights(np.array([1.0, 4.0, 16.0, 0.0]), 0.5)
    assert weights.tolist() == pytest.approx([1, 0.5, 0.25, 0])
