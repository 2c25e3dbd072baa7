import json

import gymnasium
import minari
import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Tuple

import tolman
from tests.tasks import Counter
from tolman import TolmanError


class Camera(Counter):
    observation_space = Dict(
        {
            "image": Box(0, 255, (32, 32, 3), np.uint8),
            "m3/h": Tuple([Discrete(3, start=2), MultiBinary(2)]),
        }
    )
    action_space = Dict(gear=Discrete(3), speed=Box(0, 90, (1,)))

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return super().reset(seed=seed)[0], {"action_mask": [1, 1, 0]}

    def step(self, action):
        return *super().step(action)[:4], {"action_mask": [0, 1, 1], "wear": self.time}

    def show(self):
        return self.observation_space.sample()


def assert_same(first, second):
    for name in ("observations", "actions", "rewards", "lengths", "terminated", "masks", "costs"):
        np.testing.assert_equal(getattr(first, name), getattr(second, name))


def test_saving_loses_nothing_and_minari_opens_the_folder(tmp_path, monkeypatch):
    def rule(obs):
        return {"gear": 1, "speed": [40.0]}

    episodes = tolman.record(rule, Camera, episodes=3, noise=0.5, costs=["wear"])
    assert_same(tolman.read_episodes(episodes.save(tmp_path / "camera-v0")), episodes)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    dataset = minari.load_dataset("camera-v0")
    assert (dataset.total_steps, dataset.action_space) == (12, Camera.action_space)
    np.testing.assert_equal(dataset[0].observations["image"], episodes.observations["image"][:5])
    with pytest.raises(TolmanError, match="already exists"):
        episodes.save(tmp_path / "camera-v0")


@pytest.mark.filterwarnings("ignore:No action_space")
def test_a_tables_words_survive(tmp_path):
    frame = pd.DataFrame({"sky": ["sun", "rain", "sun"], "action": [500, 0, 0], "reward": 1.0})
    episodes = tolman.read_episodes(frame, observation="sky")
    assert_same(tolman.read_episodes(episodes.save(tmp_path / "log")), episodes)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_dataset_from_minaris_own_collector_is_read(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = minari.DataCollector(gymnasium.make("CartPole-v1", max_episode_steps=3))
    seen = [env.reset(seed=0)[0], *(env.step(action)[0] for action in (0, 1, 1))]
    dataset = env.create_dataset("cart-v0")
    for source in (dataset, tmp_path / "cart-v0"):
        episodes = tolman.read_episodes(source)
        np.testing.assert_equal(episodes.observations, seen)
        assert (episodes.actions.tolist(), episodes.terminated.tolist()) == ([0, 1, 1], [False])
    with pytest.raises(TolmanError, match="reward is only for reading a table"):
        tolman.read_episodes(dataset, reward="profit")


def test_a_damaged_dataset_or_one_without_its_spaces_is_refused(tmp_path):
    folder = tolman.record(lambda obs: 0, Counter, episodes=1).save(tmp_path / "log") / "data"
    (folder / "main_data.hdf5").write_bytes(b"half a file")
    with pytest.raises(TolmanError, match="damaged"):
        tolman.read_episodes(folder)
    (folder / "metadata.json").write_text(json.dumps({"env_spec": "{}"}))
    with pytest.raises(TolmanError, match="does not state its spaces"):
        tolman.read_episodes(folder)
