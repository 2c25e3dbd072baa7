"""A task with a log whose best policy, and every policy's return, can be worked out by hand."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

SMALL = {"hidden": (16,), "batch_size": 64, "learning_rate": 1e-2}


class Kiln(gymnasium.Env):
    """Two steps. The cue is the burner to light, unless it is forbidden, and 100 × (1 + cue) is
    the best heat. Both are paid for only at the second step. The best return is 2."""

    observation_space = Dict(cue=Discrete(2), state=Dict(earned=Box(-9, 9, ()), step=Discrete(3)))
    action_space = Dict(burner=Discrete(3), heat=Box(0, 300, (1,)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time, self.earned = int(self.np_random.integers(2)), 0, 0.0
        return self.show()

    def step(self, action):
        reward, self.time = self.earned, self.time + 1
        miss = (action["heat"][0] - 100 * (1 + self.cue)) / 100
        self.earned = float(action["burner"] == self.cue) + 1 - min(abs(miss), 2)
        obs, info = self.show()
        return obs, reward, self.time == 2, False, info

    def show(self):
        state = {"earned": np.float32(self.earned), "step": self.time}
        return {"cue": self.cue, "state": state}, {"action_mask": [1, 1, self.cue]}


def habit(obs):
    """It returns 1.5 with the cue 0, and 0.5 with the cue 1."""
    return {"burner": 0, "heat": [150.0]}
