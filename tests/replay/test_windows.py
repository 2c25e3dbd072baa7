import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tests.replays import GOES_ON, TERMINATES, TRUNCATES, add, empty_ring, parts, scripted
from tolman.ops import KeyStream
from tolman.replay.windows import Reader, WindowShape, read_window, sample_uniformly

CAPACITY, LENGTH, SHAPE = 11, 4, WindowShape(gamma=0.9, n_step=3, frame_stack=2)
EVENTS = st.lists(
    st.tuples(*[st.sampled_from([0, 0, 0, 0, 1, 2, 3])] * 2), min_size=24, max_size=24
)


@jax.jit
def read_all(ring):
    envs, ages = np.divmod(np.arange(2 * CAPACITY), CAPACITY)
    starts = ring.cursor[envs] - ages
    return envs, starts, read_window(Reader(ring, envs), starts, SHAPE)


def expected_window(steps, start, oldest):
    """The slow and obvious reading of a list; `None` where there is no whole step."""
    step = next((x for x in steps if x.position == start), None)
    episode = [x for x in steps if step and x.episode == step.episode]
    if step is None or max(episode[0].position, start - 1) < oldest:
        return None
    ahead = [x for x in episode if x.position >= start][:3]
    reward = sum(0.9**i * x.obs for i, x in enumerate(ahead))
    discount = 0 if ahead[-1].terminated else 0.9 ** len(ahead)
    frames = [max(episode[0].obs, step.obs - 1), step.obs, ahead[-1].obs, ahead[-1].obs + 1]
    return [step.obs, reward, discount, *frames]


@given(EVENTS)
def test_windows_match_a_plain_list_across_wrap_around(events):
    ring = empty_ring(CAPACITY, 2)
    for number, part in enumerate(parts(scripted(events)[0], LENGTH), start=1):
        ring, lists = add(ring, part)[0], scripted(events[: number * LENGTH])[1]
        envs, starts, window = jax.device_get(read_all(ring))
        cursors = np.asarray(ring.cursor)
        found = np.column_stack([window.sample, *window[2:4], window.obs, window.next_obs])
        for env, start, row, weight in zip(envs, starts, found, window.weight, strict=True):
            expected = expected_window(lists[env], start, max(0, cursors[env] + 1 - CAPACITY))
            assert (weight > 0) == (expected is not None)
            assert expected is None or row.tolist() == pytest.approx(expected, rel=1e-5)


def filled(events):
    ring = empty_ring(CAPACITY, 2)
    for part in parts(scripted(events)[0], LENGTH):
        ring = add(ring, part)[0]
    return ring


def test_a_time_limit_after_two_of_three_steps_still_bootstraps():
    rollout = scripted([[GOES_ON] * 2, [TRUNCATES, TERMINATES], *[[GOES_ON] * 2] * 2])[0]
    rollout = rollout._replace(outcome=rollout.outcome._replace(reward=np.ones((4, 2), np.float32)))
    _, starts, window = read_all(add(empty_ring(CAPACITY, 2), rollout)[0])
    assert window.reward[starts == 0].tolist() == pytest.approx([1.9, 1.9])
    assert window.discount[starts == 0].tolist() == pytest.approx([0.81, 0])


@pytest.mark.parametrize(
    ("horizon", "time_aware", "discounts"),
    [(2, True, [0, 0]), (2, False, [0.81, 0.81]), (3, True, [0.81, 0]), (1, True, [0.81, 0])],
)
def test_only_an_end_at_the_horizon_takes_its_meaning_from_time_awareness(
    horizon, time_aware, discounts
):
    rollout = scripted([[GOES_ON] * 2, [TRUNCATES, TERMINATES], *[[GOES_ON] * 2] * 2])[0]
    reader = Reader(add(empty_ring(CAPACITY, 2), rollout)[0], np.arange(2))
    shape = SHAPE._replace(horizon=horizon, time_aware=time_aware)
    assert read_window(reader, np.zeros(2, int), shape).discount.tolist() == pytest.approx(
        discounts
    )


def test_steps_that_do_not_follow_on_begin_a_new_episode():
    rollout = scripted([[GOES_ON] * 2] * LENGTH)[0]
    envs, starts, window = read_all(add(add(empty_ring(CAPACITY, 2), rollout)[0], rollout)[0])
    (row,) = np.flatnonzero((envs == 0) & (starts == 3))
    assert (window.reward[row], window.next_obs[row].tolist()) == (3, [3, 4])


def test_each_held_step_is_drawn_equally_often():
    ring = filled([[GOES_ON, GOES_ON], [GOES_ON, GOES_ON], [GOES_ON, TERMINATES]] * 8)
    draw = jax.jit(lambda key: sample_uniformly(ring, KeyStream(key), 20_000))
    envs, positions = jax.device_get(draw(jax.random.key(0)))
    seen, counts = np.unique(100 * envs + positions, return_counts=True)
    held = np.isin(seen, [*range(14, 24), 122, 124, 125, 126, 128, 129, 130])
    assert held.sum() == 17
    assert counts[~held].sum() < 30
    assert stats.chisquare(counts[held]).pvalue > 0.01


def test_a_sequence_starts_from_the_memory_stored_before_its_burn_in():
    rollout = scripted([[GOES_ON], [GOES_ON], [GOES_ON], [TERMINATES], [GOES_ON], [GOES_ON]])[0]
    ring = empty_ring(20, 1, extras={"memory": np.float32(0)})
    ring = add(ring, rollout, {"memory": -rollout.obs})[0]
    shape = WindowShape(0.9, length=4, burn_in=1)
    window = jax.jit(lambda: read_window(Reader(ring, np.zeros(1, int)), np.array([2]), shape))()
    past = window.sequences
    assert (past.memory.tolist(), past.burn_in.tolist()) == ([-1], [[1]])
    assert past.obs.tolist() == [[2, 3, 4, 5, 6]]
    assert past.ends.tolist() == [[False, False, True, False, False]]
    assert window.weight.tolist() == pytest.approx([1 / 3, 1 / 3, 0, 1 / 3])
