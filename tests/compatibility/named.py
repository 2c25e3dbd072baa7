"""What the stored runs name in their `config.toml`. Keep these names and this behaviour."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Sequence, Tuple
from pettingzoo import AECEnv, ParallelEnv

from tolman.envs import Pick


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


class Reservoir(gymnasium.Env):
    """A meter rises for three steps. The best release is 30, and nothing bounds it from above."""

    observation_space, action_space = Box(0, 4e9, (1,), np.float64), Box(0, np.inf, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.meter = 0, 1.28e9 + self.np_random.uniform(-5, 5, 1)
        return self.meter, {}

    def step(self, action):
        self.time += 1
        return self.meter + self.time, -abs(float(action[0]) - 30), False, self.time == 3, {}


class Tank(gymnasium.Env):
    """Keep the level near 0 for four steps. The pump is off or on, or else has any speed."""

    observation_space = Box(-9, 9, (2,))

    def __init__(self, continuous=False):
        self.action_space = Box(0, 1, (1,)) if continuous else Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.level = 0, (options or {}).get("level", self.np_random.uniform(-1, 1))
        return np.float32([self.level, self.time]), {}

    def step(self, action):
        power = float(np.sum(action))
        self.time, self.level = self.time + 1, self.level + power - 0.5
        obs, info = np.float32([self.level, self.time]), {"power": power, "level": self.level}
        return obs, -abs(self.level), False, self.time == 4, info


def switch(obs):
    return int(obs[0] < 0)


def throttle(obs):
    return np.clip(0.5 - obs[:1], 0, 1)


class Jobs(gymnasium.Env):
    """Do three of the waiting jobs. Each earns its first number."""

    observation_space = Dict(jobs=Sequence(Box(0, 1, (2,)), stack=True), clock=Box(0, 3, (1,)))
    action_space = Pick("jobs", most=4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.jobs = self.np_random.random((self.np_random.integers(3, 5), 2), np.float32)
        return self.show(), {}

    def step(self, action):
        reward = float(self.jobs[action, 0])
        self.time, self.jobs = self.time + 1, np.delete(self.jobs, action, axis=0)
        return self.show(), reward, self.time == 3, False, {}

    def show(self):
        return {"jobs": self.jobs, "clock": np.float32([self.time])}


class Draft(AECEnv):
    """Two players take four cards in turn, and the higher total wins."""

    metadata = {}  # noqa: RUF012
    possible_agents = ("north", "south")

    def observation_space(self, agent):
        return Dict(cards=Box(0, 1, (4,)), action_mask=Box(0, 1, (4,), np.int8))

    def action_space(self, agent):
        return Discrete(4)

    def reset(self, seed=None, options=None):
        self.cards = np.random.default_rng(seed).uniform(0.1, 1, 4).astype(np.float32)
        self.agents, self.agent_selection, self.lead = list(self.possible_agents), "north", 0.0
        self.rewards = dict.fromkeys(self.agents, 0.0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0.0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}

    def observe(self, agent):
        return {"cards": self.cards.copy(), "action_mask": (self.cards > 0).astype(np.int8)}

    def step(self, action):
        if self.terminations[self.agent_selection]:
            self._was_dead_step(action)
            return
        is_north = self.agent_selection == "north"
        self.lead += self.cards[action] if is_north else -self.cards[action]
        self.cards[action], self.agent_selection = 0, "south" if is_north else "north"
        if not self.cards.any():
            self.rewards = {"north": float(np.sign(self.lead)), "south": -float(np.sign(self.lead))}
            self.terminations = dict.fromkeys(self.agents, True)
        self._accumulate_rewards()


def highest_card(obs):
    return np.argmax(obs["cards"])


class Crew(ParallelEnv):
    """Three rowers share a reward for each stroke that matches the current, for four steps."""

    metadata = {}  # noqa: RUF012
    possible_agents = ("bow", "middle", "stern")

    def observation_space(self, agent):
        return Box(-9, 9, (2,))

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        self.currents, self.time = np.random.default_rng(seed).uniform(-1, 1, 5), 0
        self.agents = list(self.possible_agents)
        return self.each(self.state()), self.each({})

    def step(self, actions):
        reward = float(sum(x == (self.currents[self.time] < 0) for x in actions.values()))
        self.time += 1
        if is_over := self.time == 4:
            self.agents = []
        return tuple(map(self.each, (self.state(), reward, is_over, False, {})))

    def state(self):
        return np.float32([self.currents[self.time], self.time])

    def each(self, value):
        return dict.fromkeys(self.possible_agents, value)
