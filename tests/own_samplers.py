"""Goal samplers as a user would write them."""

import numpy as np

from tolman.goals import Sampler, Uniform


class Drifting(Sampler):
    """It starts at random, and moves by `speed` in every coordinate."""

    speed: float = 0.25

    def draw(self, request):
        return request.rng.random(size=(request.batch, request.space.size))

    def next_goal(self, goal, state, next_state):
        return goal + self.speed


class Halved(Uniform):
    def draw(self, request):
        return super().draw(request) / 2


class OnlyNumPy(Sampler):
    def draw(self, request):
        return np.zeros(request.space.size) + request.rng.uniform(size=(request.batch, 1))
