import json

import gymnasium
import minari
import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Text, Tuple

import tolman
from tests.frames import read, series
from tests.tasks import Counter
from tolman import TolmanError
from tolman.data.fitting import in_spaces
from tolman.envs.spaces import convert_spaces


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


def combined(tmp_path, monkeypatch, *parts):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    names = [part.save(tmp_path / f"part{i}-v0").name for i, part in enumerate(parts)]
    return tolman.read_episodes(minari.combine_datasets([*map(minari.load_dataset, names)], "a-v0"))


@pytest.mark.filterwarnings("ignore:No action_space")
def test_combined_datasets_keep_all_that_minari_has_no_place_for(tmp_path, monkeypatch):
    log = series(3, action=["b", "a", "a"], step=[0, 5, 10], **{"m3/h": [1, 2, 3], "kg/h": 4})
    part = read(log, observation="m3/h", costs="kg/h", categorical={"action": ["a", "b"]})
    both = combined(tmp_path, monkeypatch, part, part)
    assert_same(both[1], part)
    assert (both.period, both.returns.tolist()) == (5, [3, 3])
    spaces = convert_spaces(Box(0, 9, ()), Discrete(2))
    assert in_spaces(both, spaces).actions.tolist() == [1, 0, 1, 0]


@pytest.mark.filterwarnings("ignore:No action_space")
def test_datasets_with_different_labels_are_combined_by_label(tmp_path, monkeypatch):
    may = series(3, action=[50, 0, 0], sky=["sun", "fog", "sun"], m=["50", "0|50", "0"])
    june = series(3, action=[25, 0, 0], sky=["sun", "wet", "wet"], m=["25", "0", "0|25"])
    both = combined(
        tmp_path, monkeypatch, *(read(x, observation="sky", mask="m") for x in (may, june))
    )
    assert both.actions.tolist() == [50, 0, 25, 0]
    assert both.observations["sky"].tolist() == [*may["sky"], *june["sky"]]
    assert both.masks[[0, 1, 3, 5]].tolist() == [[0, 0, 1], [1, 0, 1], [0, 1, 0], [1, 1, 0]]


class Errand(Counter):
    """It says what to do in words, and its mask is only advice."""

    observation_space = Dict(order=Text(4), time=Discrete(9))

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], {"action_mask": np.int8([1, 0])}

    def step(self, action):
        return *super().step(action)[:4], {"action_mask": np.int8([1, 0])}

    def show(self):
        return {"order": "stop" if self.time else "go", "time": self.time}


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_text_is_a_choice_and_an_action_taken_against_advice_is_allowed(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = minari.DataCollector(Errand(), record_infos=True)
    env.reset(seed=0)
    for action in 0, 1, 0, 0:
        env.step(action)
    episodes = tolman.read_episodes(env.create_dataset("errand-v0"))
    assert episodes.observations["order"].tolist() == ["go", *["stop"] * 4]
    assert episodes.masks[:4].tolist() == [[1, 0], [1, 1], [1, 0], [1, 0]]


@pytest.mark.filterwarnings("ignore:No action_space")
def test_a_folder_of_tables_with_a_metadata_file_is_no_dataset(tmp_path):
    series(3).to_csv(tmp_path / "log.csv")
    (tmp_path / "metadata.json").write_text('{"site": "north"}')
    assert read(tmp_path).steps == 2


@pytest.mark.filterwarnings("ignore:No action_space")
def test_combined_datasets_of_format_2_get_their_labels_from_their_sources(tmp_path, monkeypatch):
    with monkeypatch.context() as before:  # They had no notes in their episodes.
        buffer = minari.data_collector.EpisodeBuffer
        before.setattr(minari.data_collector, "EpisodeBuffer", lambda infos, **x: buffer(**x))
        for name, level in ("may-v0", 50), ("june-v0", 25):
            read(series(3, action=[level, 0, 0])).save(tmp_path / name)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    minari.combine_datasets([*map(minari.load_dataset, ["may-v0", "june-v0"])], "both-v0")
    assert tolman.read_episodes(tmp_path / "both-v0").actions.tolist() == [50, 0, 25, 0]
    (tmp_path / "may-v0").rename(tmp_path / "gone")
    with pytest.raises(TolmanError, match="combined from may-v0, june-v0"):
        tolman.read_episodes(tmp_path / "both-v0")
