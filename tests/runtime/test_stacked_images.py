from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box

import tolman
from tests.tasks import TINY, Counter
from tolman.envs import spaces
from tolman.runtime.io.files import read_file, write_file
from tolman.runtime.io.migrations import was_flat
from tolman.runtime.spaces import leaves


class Camera(Counter):
    observation_space = Box(0, 255, (4, 5, 3), np.uint8)

    def show(self):
        return self.np_random.integers(256, size=(4, 5, 3), dtype=np.uint8)


def stacked():
    return gymnasium.wrappers.FrameStackObservation(Camera(), 2)


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 3, 1, 2)], ids=["last", "first"])
def test_each_frame_of_a_stack_brings_its_channels(order):
    frames = np.random.default_rng(0).integers(256, size=(2, 6, 7, 3), dtype=np.uint8)
    given = frames.transpose(order)
    leaf = spaces.convert_spaces(Box(0, 255, given.shape, np.uint8), Counter.action_space)
    expected = np.concatenate(list(frames), axis=-1) / 255
    np.testing.assert_allclose(leaf.observation.encode(given[None], None)[0], expected, 1e-6)


@pytest.mark.slow
def test_stacked_colour_frames_train_as_an_image_and_export(train, tmp_path):
    run = train(stacked, tolman.PPO(**TINY, frame_stack=2), steps=64)
    assert run.actor().policy.network.encoder.convolutions
    assert run.export(tmp_path / "policy.onnx").exists()  # Export checks it against NumPy.


def test_a_run_that_read_four_axes_as_numbers_goes_on_so(train, monkeypatch):
    def as_numbers(*given):
        found = spaces.convert_spaces(*given)
        return replace(found, observation=replace(found.observation, is_flat=True))

    with monkeypatch.context() as earlier:
        earlier.setattr("tolman.envs.source.convert_spaces", as_numbers)
        run = train(stacked, steps=64)
    content = read_file(run.path / "policy.npz", "policy")[1]
    del content["network"]["spaces"]["observation"]["box"][2:]  # As format 1 stored a box.
    write_file(run.path / "policy.npz", "policy", content)
    assert run.evaluate(1).returns == [4]
    resumed = tolman.resume(run, steps=128, progress=False)
    assert (resumed.steps, resumed.actor().policy.network.spaces.observation.is_image) == (
        128,
        False,
    )


@pytest.mark.parametrize(
    ("shape", "dtype", "is_image", "was_image"),
    [
        ((10, 10, 4), bool, True, False),
        ((20, 20, 2), bool, True, True),
        ((20, 20, 2), np.uint8, True, False),
        ((6, 7, 2), np.int8, False, False),
        ((8, 8, 111), bool, False, False),
        ((10, 10, 4), np.float32, False, False),
    ],
)
def test_a_grid_is_an_image_except_where_format_1_read_it_flat(shape, dtype, is_image, was_image):
    box = leaves.Box(np.zeros(shape, dtype), np.ones(shape, dtype))
    stored = leaves.Box(box.low, box.high, was_flat(box))
    assert (box.is_image, stored.is_image) == (is_image, was_image)
