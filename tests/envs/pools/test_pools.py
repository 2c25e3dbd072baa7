from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from numpy.testing import assert_array_equal, assert_equal

from benchmarks.conformance.features import NESTED
from benchmarks.conformance.tasks import Cue
from tests.tasks import Counter, altered, play, vector_of
from tolman import TolmanError, kernels
from tolman.envs.source import EnvSource


class Masked(Counter):
    """Allows only the action `time % 2`, and nothing once the episode has ended."""

    def reset(self, **options):
        return super().reset(**options)[0], {"action_mask": self.allowed()}

    def step(self, action):
        *result, info = super().step(action)
        return *result, {**info, "action_mask": self.allowed()}

    def allowed(self):
        return (np.arange(2) == self.time % 2) & (self.time < self.length)


class MaskedByMethod(Counter):
    action_masks = Masked.allowed


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
@pytest.mark.parametrize("make", [Masked, MaskedByMethod])
def test_every_valid_step_has_its_true_successor_mask_and_info(make, mode):
    pool = EnvSource.of(make if mode is None else vector_of(make, mode)).open_pool(2, ["time"])
    views, (outcome, valid) = play(pool, 12)
    shown = np.array([view.obs[:, 0] for view in views])[valid]
    assert set(shown) == {0, 1, 2, 3}
    assert_array_equal(outcome.next_obs[valid][:, 0], shown + 1)
    assert_array_equal(outcome.tracked["time"][valid], shown + 1)
    assert_array_equal(outcome.terminated[valid], shown == 3)
    assert_array_equal(np.array([view.mask for view in views])[valid].argmax(1), shown % 2)
    assert outcome.next_mask.any(-1).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_environment_cannot_alter_stored_experience(dtype):
    shared = np.zeros(4, dtype)

    class Vandal(Counter):
        action_space = spaces.Box(-1, 1, (2,))

        def show(self):
            shared[:] = self.time
            return shared

        def step(self, action):
            action[:] = 99
            return super().step(action)

    pool, actions = EnvSource.of(Vandal).open_pool(2), np.zeros((2, 2), np.float32)
    pool.reset(0)
    for _ in range(5):
        pool.step(actions)
    assert_array_equal(pool.take_transitions().outcome.next_obs[..., 0].T, [[1, 2, 3, 4, 1]] * 2)
    assert not actions.any()


@pytest.mark.parametrize("reward", [np.array([1.5]), np.array([[1.5]]), np.float16(1.5), [1.5]])
def test_a_reward_of_size_one_is_a_number(reward):
    assert (
        play(EnvSource.of(partial(Counter, pay=reward)).open_pool(1), 2)[1].outcome.reward.tolist()
        == [[1.5]] * 2
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda o, *rest: (o[:3], *rest),
            r"Observation has shape \(3,\) in .*Expected shape \(4,\)",
        ),
        (lambda o, *rest: (o * [1, 1, np.nan, 1], *rest), r"Observation\[2\] is NaN"),
        (lambda o, *rest: (None, *rest), "Observation is None"),
        (lambda o, r, *rest: (o, np.inf, *rest), "The reward is inf"),
        (lambda o, r, *rest: (o, [1, 2], *rest), r"The reward is \[1, 2\]"),
        (lambda o, r, ended, _, info: (o, r, ended, info), "step returned 4 values.*Expected 5"),
        (lambda *x: (*x[:4], {"action_mask": [1, 1, 1]}), r"mask has shape \(3,\).*shape \(2,\)"),
        (lambda *x: (*x[:4], {"action_mask": [0, 0]}), "allows no action"),
        (lambda *x: (*x[:4], {}), "no 'action_mask'"),
    ],
)
def test_a_bad_step_names_what_came_the_environment_and_the_step(train, change, message):
    with pytest.raises(TolmanError, match=message) as caught:
        train(altered(change, at=3, make=Masked))
    assert "in environment 0 of <lambda> at step 6" in str(caught.value)


def test_nan_in_a_plain_observation_names_its_environment():
    made = iter([Counter, altered(lambda o, *rest: (o * np.nan, *rest), at=2)])
    with pytest.raises(TolmanError, match=r"Observation\[0\] is NaN in environment 1"):
        play(EnvSource.of(lambda: next(made)()).open_pool(2), 2)


def test_a_missing_key_is_named_by_its_path():
    make = altered(
        lambda o, *rest: ({"b": o["b"]}, *rest), make=partial(Cue, NESTED, spaces.Discrete(2))
    )
    with pytest.raises(TolmanError, match=r"has the keys \['b'\] but no 'a' in environment 0"):
        play(EnvSource.of(make).open_pool(1), 1)


def test_scaled_floats_are_not_taken_for_an_image_of_bytes():
    make = partial(Cue, spaces.Box(0, 255, (4, 4), np.uint8), spaces.Discrete(2))
    with pytest.raises(TolmanError, match="whole numbers"):
        play(EnvSource.of(altered(lambda o, *rest: (o + 0.5, *rest), make=make)).open_pool(1), 1)


@pytest.mark.parametrize("reward", [np.array([1.0, 2.0]), (1, 2), {"time": 1, "fuel": 2}])
def test_a_reward_of_several_parts_gets_a_cure(reward):
    with pytest.raises(TolmanError, match=r"Combine the parts.*TransformReward"):
        play(EnvSource.of(partial(Counter, pay=reward)).open_pool(1), 1)


@pytest.mark.parametrize("mode", [None, AutoresetMode.NEXT_STEP])
@pytest.mark.parametrize(
    ("attributes", "mask"),
    [
        ({"action_masks": property(lambda self: np.array([False, True]))}, [[False, True]] * 2),
        ({"action_masks": lambda self, player: None}, None),
        ({"default_params": {"mass": 1}, "evaluation_options": "see the manual"}, None),
    ],
)
def test_an_attribute_is_a_hook_only_if_it_has_a_hooks_form(attributes, mask, mode):
    def reset(self, *, seed=None, options=None):
        assert options is None
        return Counter.reset(self, seed=seed)

    make = type("Mine", (Counter,), {**attributes, "reset": reset})
    pool = EnvSource.of(make if mode is None else vector_of(make, mode)).open_pool(2)
    assert_equal(pool.reset(0, evaluating=2).mask, mask)


class Mixed(Masked):
    """Its steps have usual and unusual forms in turn, and its copies share their arrays."""

    observation_space = spaces.Dict({"time": spaces.Discrete(9), "level": spaces.Box(0, 9, (2,))})
    level = np.zeros(2)

    def show(self):
        self.level[:] = self.time, self.length
        return {"time": self.time, "level": self.level if self.time % 3 else range(2)}

    def step(self, action):
        *result, info = super().step(action)
        extra = [{}, {"is_success": True}, {"success": 0, "is_success": 1}, {"success": "no"}]
        return *result, info | extra[self.time % 4]


@pytest.mark.parametrize("path", [kernels.INSTRUCTION_SET, kernels.PLAIN])
def test_usual_and_unusual_steps_are_stored_alike(path, monkeypatch):
    monkeypatch.setattr(kernels, "INSTRUCTION_SET", path)
    lengths = iter([4, 2])
    pool = EnvSource.of(lambda: Mixed(length=next(lengths))).open_pool(2)
    views, (outcome, _) = play(pool, 5)
    assert [view.obs["time"].tolist() for view in views] == [[0, 0], [1, 1], [2, 0], [3, 1], [0, 0]]
    assert outcome.next_obs["time"].T.tolist() == [[1, 2, 3, 4, 1], [1, 2, 1, 2, 1]]
    assert outcome.next_obs["level"][:, 0].tolist() == [[1, 4], [2, 4], [0, 1], [4, 4], [1, 4]]
    assert outcome.next_mask[:, 1].tolist() == [[0, 1], [1, 1], [0, 1], [1, 1], [0, 1]]
    assert_array_equal(outcome.tracked["success"][:, 0], [1, 0, np.nan, np.nan, 1])


def test_copies_must_agree_on_whether_they_have_masks():
    made = iter([Counter, Masked])
    with pytest.raises(TolmanError, match=r"Only some copies gave an action mask.* environment 1"):
        EnvSource.of(lambda: next(made)()).open_pool(2).reset(0)
