"""Small logs as data frames, whose `x` counts the rows in the order in which they happened."""

import numpy as np
import pandas as pd

import tolman


def series(rows, **columns):
    x = np.arange(rows)
    return pd.DataFrame({"x": x, "action": x % 2, "reward": 1.0, **columns})


def read(frame, **options):
    return tolman.read_episodes(frame, **{"observation": "x"} | options)


def seen(episodes):
    """The `x` of each observation, by episode."""
    parts = np.split(episodes.observations["x"], np.cumsum(episodes.lengths + 1)[:-1])
    return [part.tolist() for part in parts]


def counted(*stretches):
    return [list(range(*each)) for each in stretches]
