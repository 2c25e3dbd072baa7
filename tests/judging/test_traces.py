import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

import tolman


class Namesakes(gymnasium.Env):
    observation_space = Dict({"tank.level": Box(0, 9, (1,)), "tank": Dict(level=Box(0, 9, (1,)))})
    action_space = Discrete(2)
    seen = (("tank.level", np.float32([1])), ("tank", {"level": np.float32([2])}))

    def reset(self, *, seed=None, options=None):
        return dict(self.seen), {}

    def step(self, action):
        return dict(self.seen), 3.0, True, False, {"step": 4, "info.step": 5, "\x1b[2J": 6}


def test_keys_that_would_share_a_name_each_keep_a_column():
    track = {"step": "sum", "info.step": "sum"}
    trace = tolman.evaluate(lambda obs: 0, Namesakes, episodes=1, trace=True, track=track).trace
    assert sorted(x[0] for x in trace.values() if x[0]) == [1, 2, 3, 4, 5]
    assert (trace["step"][0], trace["info.step"][0]) == (0, 5)


def test_a_key_cannot_steer_the_terminal_that_prints_a_result():
    result = tolman.evaluate(lambda obs: 0, Namesakes, episodes=1, track={"\x1b[2J": "sum"})
    assert "; \\x1b[2J 6" in str(result)
