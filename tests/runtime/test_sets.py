import numpy as np
import pytest
from gymnasium import spaces as gym
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector.utils import batch_space, iterate
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import tolman
from tests.set_tasks import MIXED, NUMBERS, ROWS, drawn, probabilities, random_policy, shop
from tolman import TolmanError
from tolman.envs import Pick
from tolman.envs.spaces import convert_spaces
from tolman.runtime import Actor
from tolman.runtime.io.files import read_file, write_file
from tolman.runtime.io.policy_file import save_policy
from tolman.runtime.spaces import member, read
from tolman.runtime.trees import tree_map

PICK = Pick("jobs", most=8)
POLICIES = [random_policy(shop(row, stack=False), PICK, attention_layers=2) for row in ROWS]
PLAIN = random_policy(shop(), PICK)


@given(st.integers(0, len(ROWS) - 1), st.integers(1, 12), st.randoms(), st.integers(0, 99))
def test_a_permutation_of_the_rows_permutes_the_probabilities(kind, count, random, seed):
    obs, order = drawn(shop(ROWS[kind], stack=False), count, seed), list(range(count))
    random.shuffle(order)
    mask = np.array([row == 0 or random.random() < 0.8 for row in range(count)])
    shuffled = {**obs, "jobs": tuple(obs["jobs"][row] for row in order)}
    before = probabilities(POLICIES[kind], obs, count, mask)
    after = probabilities(POLICIES[kind], shuffled, count, mask[order])
    assert_allclose(after, before[order], rtol=1e-3, atol=1e-6)
    assert before.sum() == pytest.approx(1, abs=1e-5)
    assert not before[~mask].any()


def test_rows_attend_to_each_other():
    """The mean row is cut off from the pointer here, so only attention carries news of a row."""

    def odds(policy, third):
        policy.params["weights"]["layers"][0]["weight"][-8:] = 0
        jobs = np.float32([[0.5, 0, -1], [0, 1, 0.3], [third] * 3])
        first, second = probabilities(policy, {"jobs": jobs, "clock": [0.5]}, 2)
        return np.log(first / second)

    attending, alone = (random_policy(shop(), PICK, attention_layers=n) for n in (1, 0))
    assert abs(odds(attending, 1) - odds(attending, -1)) > 1e-3
    assert odds(alone, 1) == pytest.approx(odds(alone, -1), abs=1e-5)


def test_neither_the_limit_nor_the_padding_changes_anything():
    obs = drawn(shop(), 5)
    expected = probabilities(PLAIN, obs, 5)
    assert np.ptp(expected) > 0.01
    for most in (2, 5, 64):
        policy = random_policy(shop(), Pick("jobs", most=most))
        assert_allclose(probabilities(policy, obs, 5), expected, rtol=1e-4)


@pytest.mark.filterwarnings("ignore:.*Casting input")
@pytest.mark.parametrize("count", [0, 1, 4])
@pytest.mark.parametrize("stack", [False, True])
@pytest.mark.parametrize("row", ROWS, ids=str)
def test_a_stored_set_comes_back_as_gymnasium_gave_it(row, stack, count):
    space = convert_spaces(shop(row, stack), PICK).observation
    obs = drawn(shop(row, stack), count)
    stored = tree_map(lambda x: x[None], read(space, obs))
    found = member(space, tree_map(lambda leaf, x: leaf.restore(x), space, stored), 0)
    assert found in shop(row, stack)
    assert data_equivalence(*(tree_map(np.float32, x["jobs"]) for x in (found, obs)))


@pytest.mark.parametrize("stack", [False, True])
@pytest.mark.parametrize("row_space", ROWS, ids=str)
def test_a_batch_of_sets_of_different_sizes_acts_as_each_does_alone(row_space, stack):
    space = gym.Sequence(row_space, stack=stack)
    actor = Actor(random_policy(space, Pick(most=8)))
    for counts in ([0, 0], [3, 3], [2, 0, 11]):
        batch = tuple(
            drawn(shop(row_space, stack), n, seed)["jobs"] for seed, n in enumerate(counts)
        )
        for jobs, row in zip(batch, actor.act(batch), strict=True):
            # Equal rows tie, and rounding then chooses among them.
            alone = actor.act(jobs)
            rows = list(iterate(batch_space(row_space), jobs)) if stack else jobs
            assert row == alone or data_equivalence(rows[row], rows[alone])


@pytest.mark.parametrize("jobs", [[], (), np.array([]), np.zeros((0, 3))], ids=repr)
def test_an_empty_set_gives_the_action_0(jobs):
    decision = Actor(PLAIN).sample({"jobs": jobs, "clock": [0.5]})
    assert (decision.action, decision.log_prob) == (0, 0)


def test_rows_of_dictionaries_are_taken_in_either_form():
    policy, rows = random_policy(shop(MIXED), PICK), drawn(shop(MIXED, stack=False), 4)
    columns = {**rows, "jobs": {key: [x[key] for x in rows["jobs"]] for key in MIXED}}
    assert_array_equal(probabilities(policy, rows, 4), probabilities(policy, columns, 4))


def test_a_pick_in_a_nest_keeps_to_its_own_set_and_its_own_mask():
    seen = gym.Dict(jobs=gym.Sequence(NUMBERS), fleet=gym.Tuple([gym.Sequence(gym.Discrete(3))]))
    action = gym.Dict(job=PICK, speed=gym.Box(0, 1), van=Pick("fleet.0", most=5))
    actor = Actor(random_policy(seen, action, masked=True), seed=0)
    obs = {"jobs": drawn(shop(), 4)["jobs"], "fleet": ([2, 0],)}
    chosen = [actor.sample(obs, {"job": [1, 0, 0, 1]}).action for _ in range(100)]
    assert {x["job"] for x in chosen} == {0, 3}
    assert {x["van"] for x in chosen} == {0, 1}


@pytest.mark.parametrize(
    ("jobs", "mask", "message"),
    [
        (np.zeros((2, 4)), None, r"\['jobs'\] has shape \(2, 4\). Expected shape \(2, 3\)"),
        ([[0, 0, 0], [0, np.nan, 0]], None, r"\['jobs'\]\[1, 1\] is NaN"),
        (None, None, r"\['jobs'\] is None. Expected a Set"),
        (np.zeros((4097, 3)), None, "has 4097 rows. The limit is 4096"),
        (np.zeros((3, 3)), [1, 1], "an entry for each of the 3 rows, or 8"),
        (np.zeros((3, 3)), np.arange(8) > 2, "allows no action"),
    ],
)
def test_a_set_or_mask_that_does_not_fit_is_refused(jobs, mask, message):
    with pytest.raises(TolmanError, match=message):
        Actor(PLAIN).act({"jobs": jobs, "clock": [0.5]}, mask)


def test_its_output_weights_scale_the_scores_of_rows():
    policy, obs = random_policy(shop(), PICK), drawn(shop(), 4)
    before = np.log(probabilities(policy, obs, 4))
    for array in policy.network.output_weights(policy.params["weights"]):
        array *= 0.25
    assert_allclose(np.diff(np.log(probabilities(policy, obs, 4))), np.diff(before) / 4, atol=1e-5)


def test_a_frame_stack_reads_earlier_sets_and_keeps_its_limit():
    policy = random_policy(shop(), PICK, frame_stack=2)
    memories = [policy.step(drawn(shop(), 3, seed), policy.initial_memory())[1] for seed in (1, 2)]
    first, second = (policy.step(drawn(shop(), 4), x)[0].log_prob for x in memories)
    assert first != second
    with pytest.raises(TolmanError, match=r"9 rows\. The limit is 8"):
        Actor(policy).act(drawn(shop(), 9))


def test_an_outlier_is_named_by_its_column_and_padding_is_none():
    policy = random_policy(shop(MIXED), PICK)
    obs = drawn(shop(MIXED), 2)
    policy.params["normaliser"][0].update(
        low=np.full(4, 100.0), high=np.full(4, 110.0), mean=np.full(4, 105.0)
    )
    obs["jobs"]["due"][:] = 105
    Actor(policy).act(obs)
    obs["jobs"]["due"][1, 1, 0] = -9999
    with pytest.warns(
        tolman.TolmanWarning, match=r"\['jobs'\]\[:\]\['due'\]\[1, 0\] is -9999"
    ) as w:
        Actor(policy).act(obs)
    assert len(w) == 1


def test_a_file_holds_the_sets_and_is_refused_if_they_are_huge(tmp_path):
    obs, path = drawn(shop(MIXED, stack=False), 6), tmp_path / "policy.npz"
    save_policy(POLICIES[1], path, {})
    loaded = tolman.load(path).policy
    assert_array_equal(probabilities(loaded, obs, 6), probabilities(POLICIES[1], obs, 6))
    content = read_file(path, "policy")[1]
    dict(content["network"]["spaces"]["observation"]["dict"])["jobs"]["set"][1] = 10**6
    write_file(path, "policy", content)
    with pytest.raises(TolmanError, match="number of rows is 1000000"):
        tolman.load(path)
