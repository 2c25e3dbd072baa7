"""Goal samplers: pure and seeded, under NumPy or JAX. Importing this imports no JAX."""

from tolman.goals.base import Goals, Sampler
from tolman.goals.combined import Concatenated, Mixed
from tolman.goals.request import GoalRequest
from tolman.goals.samplers import (
    Binary,
    Constant,
    Direction,
    Replay,
    Scheduled,
    Time,
    Uniform,
    Zero,
)

__all__ = [
    "Binary",
    "Concatenated",
    "Constant",
    "Direction",
    "GoalRequest",
    "Goals",
    "Mixed",
    "Replay",
    "Sampler",
    "Scheduled",
    "Time",
    "Uniform",
    "Zero",
]
