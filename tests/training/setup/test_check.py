import gymnasium
import numpy as np

from tests.tasks import Counter
from tolman.training.setup.check import check_up


def test_a_sound_environment_is_described_without_warnings():
    report = check_up("Taxi-v4", {}, [])
    assert report["observation"] == {"": "Discrete(500)"}
    assert (report["masks"], report["seeding_repeats"], report["warnings"]) == (True, True, [])
    assert report["agents"] == ["ppo", "a2c", "trpo", "acktr", "dqn"]


def test_each_fault_of_an_unsound_one_is_named():
    unseeded = np.random.default_rng(0)

    class Unsound(Counter):
        observation_space = gymnasium.spaces.Box(0, 2e9, (3,), np.float64)

        def show(self):
            return np.array([unseeded.random(), 1.7e9 + self.time % 10, -1])

    text = "\n".join(check_up(Unsound, {"length": None}, [])["warnings"])
    for part in (
        "[1] varies too little",
        "[2] went outside",
        "No episode ended",
        "same seed",
        "Every reward was 1",
        "Gymnasium's checker",
    ):
        assert part in text
