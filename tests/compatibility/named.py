"""What the stored runs name in their `config.toml`. Keep these names and this behaviour."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Tuple


class Nested(gymnasium.Env):
    """An image, a mask and mixed actions, with arguments that TOML has no type for."""

    action_space = Dict(pick=Discrete(3, start=-1), push=Box(-1, 2, (2,)))

    def __init__(self, shape, limit):
        assert isinstance(shape, tuple)
        assert limit is None
        parts = Tuple([Discrete(4), MultiBinary(2)])
        self.observation_space = Dict(image=Box(0, 255, shape, np.uint8), parts=parts)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show()

    def step(self, action):
        self.time += 1
        obs, info = self.show()
        return obs, float(action["push"][0] * action["pick"]), self.time == 3, False, info

    def show(self):
        image = self.np_random.integers(256, size=self.observation_space["image"].shape)
        obs = {"image": image.astype(np.uint8), "parts": (self.time, np.ones(2, np.int8))}
        return obs, {"action_mask": np.arange(3) != self.time}


class Line(gymnasium.Env):
    """Walk to a goal."""

    observation_space = Dict(achieved_goal=Box(-9, 9, (1,)), desired_goal=Box(-9, 9, (1,)))
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.place, self.goal = 0, 0, self.np_random.integers(-2, 3)
        return self.show(), {}

    def step(self, action):
        self.time, self.place = self.time + 1, self.place + 2 * action - 1
        reward = self.compute_reward(*self.show().values(), {})
        return self.show(), float(reward), False, self.time == 5, {}

    def compute_reward(self, achieved, desired, info):
        return (achieved == desired).all(axis=-1) - 1.0

    def show(self):
        return {"achieved_goal": np.float32([self.place]), "desired_goal": np.float32([self.goal])}
