"""Goal samplers as a user would write them."""

import numpy as np

from tolman.goals import Goals, Sampler, Uniform


class Drifting(Sampler):
    """It starts at random, and moves by `speed` in every coordinate."""

    speed: float = 0.25

    def draw(self, request):
        return request.rng.random(size=(request.batch, request.space.size))

    def next_goal(self, goal, state, next_state):
        return goal + self.speed


class Halved(Uniform):
    def sample(self, *arguments, **options):
        return Goals(*(x / 2 for x in super().sample(*arguments, **options)))


class OnlyNumPy(Sampler):
    def draw(self, request):
        return np.zeros(request.space.size) + request.rng.uniform(size=(request.batch, 1))
