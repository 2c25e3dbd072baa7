"""Small PettingZoo games with known answers."""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv


class Nim(AECEnv):
    """Take 1 to 3 stones. Whoever takes the last wins, so leave a multiple of 4."""

    metadata = {"render_fps": 2}  # noqa: RUF012

    def __init__(self, most=10, render_mode=None):
        self.possible_agents, self.most, self.render_mode = ["north", "south"], most, render_mode

    def observation_space(self, agent):
        mask = spaces.Box(0, 1, (3,), np.int8)
        return spaces.Dict(stones=spaces.Discrete(self.most + 1), action_mask=mask)

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        drawn = np.random.default_rng(seed).integers(5, self.most + 1)
        self.stones, self.agents = (options or {}).get("stones", drawn), [*self.possible_agents]
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in "ab")
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in "ab")
        self.infos, self.agent_selection = {x: {} for x in self.agents}, "north"

    def observe(self, agent):
        is_allowed = (np.arange(3) < self.stones) & (agent == self.agent_selection)
        return {"stones": self.stones, "action_mask": is_allowed.astype(np.int8)}

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        assert action < self.stones
        self.stones, self._cumulative_rewards[mover] = self.stones - action - 1, 0
        self.agent_selection = "south" if mover == "north" else "north"
        if not self.stones:
            self.rewards = {mover: 1, self.agent_selection: -1}
            self.terminations = dict.fromkeys(self.agents, True)
        return self._accumulate_rewards()

    def render(self):
        return np.full((16, 16, 3), 20 * self.stones, np.uint8)


def perfect_nim(obs):
    return max(obs["stones"] % 4, 1) - 1


class Parallel(ParallelEnv):
    def observation_space(self, agent):
        return spaces.Box(0, 100, (2,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.rng, self.time, self.agents = np.random.default_rng(seed), 0, self.first_players()
        self.begin()
        return {x: self.observe(x) for x in self.agents}, {x: {} for x in self.agents}

    def first_players(self):
        return [*self.possible_agents]

    def begin(self):
        pass

    def ending(self, movers, rewards, terminated, truncated=()):
        self.agents = [x for x in self.agents if x not in terminated and x not in truncated]
        told = [*dict.fromkeys([*movers, *self.agents])]
        return (
            {x: self.observe(x) for x in told}, {x: rewards.get(x, 0.0) for x in told},
            {x: x in terminated for x in told}, {x: x in truncated for x in told},
            {x: {"clock": self.time} for x in told},
        )  # fmt: skip


class Shifts(Parallel):
    """`early` works steps 0 to 2, and `late` steps 2 to 5. A player sees the time and its seat.

    It earns 10 times the time, and 1 more for the action that matches its seat.
    """

    possible_agents = ["early", "late"]  # noqa: RUF012

    def first_players(self):
        return ["early"]

    def observe(self, agent):
        return np.float32([self.time, agent == "late"])

    def step(self, actions):
        assert list(actions) == self.agents
        rewards = {x: 10.0 * self.time + (a == (x == "late")) for x, a in actions.items()}
        self.time += 1
        self.agents = self.agents + ["late"] * (self.time == 2)
        return self.ending(
            actions, rewards, ["early"] * (self.time == 3), ["late"] * (self.time == 6)
        )


class Signal(Parallel):
    """The speaker sees a colour and says a word. Both earn 1 if the listener then names it."""

    possible_agents = ["speaker", "listener"]  # noqa: RUF012

    def observation_space(self, agent):
        return spaces.Discrete(2) if agent == "speaker" else spaces.Box(0, 1, (2,))

    def begin(self):
        self.colour, self.heard = int(self.rng.integers(2)), np.zeros(2, np.float32)

    def observe(self, agent):
        return self.colour if agent == "speaker" else self.heard

    def state(self):
        return np.float32([self.colour, self.time])

    def step(self, actions):
        self.time += 1
        self.heard = np.eye(2, dtype=np.float32)[actions["speaker"]]
        reward = float(self.time == 2 and actions["listener"] == self.colour)
        return self.ending(actions, dict.fromkeys(actions, reward), [*actions] * (self.time == 2))


class Doors(Parallel):
    """Two players who see the same must take different doors."""

    possible_agents = ["left", "right"]  # noqa: RUF012

    def observe(self, agent):
        return np.zeros(2, np.float32)

    def step(self, actions):
        reward = float(actions["left"] != actions["right"])
        return self.ending(actions, dict.fromkeys(actions, reward), [*actions])


class Recall(Parallel):
    """Each player sees a bit of its own at the start, and must give it two steps later."""

    possible_agents = ["a", "b"]  # noqa: RUF012

    def begin(self):
        self.bits = dict(zip(self.agents, self.rng.integers(2, size=2), strict=True))

    def observe(self, agent):
        return np.float32([self.time, (1 + self.bits[agent]) * (self.time == 0)])

    def step(self, actions):
        self.time += 1
        rewards = {x: float(self.time == 3 and a == self.bits[x]) for x, a in actions.items()}
        return self.ending(actions, rewards, [*actions] * (self.time == 3))
