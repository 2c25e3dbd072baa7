"""Classification as a bandit: guess the label, and hear only whether the guess was right.

Run in the peer's environment, this plays Tolman and Vowpal Wabbit in one process and prints JSON.
"""

import json
import sys
import time
from functools import partial
from importlib import metadata

import numpy as np
from sklearn import datasets

from tolman.bandit import LinearEpsilonGreedy, LinearThompson, LinUCB

DATA = {
    "wine": datasets.load_wine,
    "breast cancer": datasets.load_breast_cancer,
    "digits": datasets.load_digits,
}


class Tolman:
    """A bandit with its default settings, given each row as a mapping in its raw units."""

    def __init__(self, kind: type, rows: np.ndarray, labels: int, seed: int) -> None:
        names = [f"f{index}" for index in range(rows.shape[1])]
        self.contexts = [dict(zip(names, row, strict=True)) for row in rows.tolist()]
        self.bandit = kind(labels, features=names, seed=seed)

    def choose(self, row: int) -> int:
        return self.bandit.choose(self.contexts[row]).action

    def update(self, row: int, action: int, reward: float) -> None:
        self.bandit.update(self.contexts[row], action, reward)


class VowpalWabbit:
    """`--cb_explore_adf` with its defaults. Without `-q`, no choice could depend on the context."""

    def __init__(self, miss: float, rows: np.ndarray, labels: int, seed: int) -> None:
        """A wrong guess costs `miss`, and a right one costs 1 less."""
        from vowpalwabbit import Workspace

        self.contexts = [
            "shared |U " + " ".join(f"f{index}:{value}" for index, value in enumerate(row) if value)
            for row in rows.tolist()
        ]
        self.actions, self.miss = [f"|A a{label}" for label in range(labels)], miss
        self.model, self.rng = (
            Workspace("--cb_explore_adf -q UA --quiet"),
            np.random.default_rng(seed),
        )

    def choose(self, row: int) -> int:
        self.probabilities = self.model.predict([self.contexts[row], *self.actions])
        totals = np.cumsum(self.probabilities)
        return int(totals.searchsorted(self.rng.random() * totals[-1]))

    def update(self, row: int, action: int, reward: float) -> None:
        lines = list(self.actions)
        lines[action] = f"0:{self.miss - reward}:{self.probabilities[action]} {lines[action]}"
        self.model.learn([self.contexts[row], *lines])


PLAYERS = {
    "Vowpal Wabbit, costs -1 and 0": partial(VowpalWabbit, 0.0),
    "Vowpal Wabbit, costs 0 and 1": partial(VowpalWabbit, 1.0),
    **{
        kind.__name__: partial(Tolman, kind)
        for kind in (LinearEpsilonGreedy, LinearThompson, LinUCB)
    },
}


def play(name: str, data: str, seed: int, rounds: int | None = None) -> dict[str, list]:
    """One shuffled pass: whether each guess was wrong, and the CPU seconds to choose and update."""
    rows, labels = DATA[data](return_X_y=True)
    player, wrong, seconds = PLAYERS[name](rows, int(labels.max()) + 1, seed), [], np.zeros(2)
    for row in np.random.default_rng([seed, 1]).permutation(len(labels))[:rounds].tolist():
        start = time.process_time()
        action = player.choose(row)
        chosen = time.process_time()
        player.update(row, action, float(action == labels[row]))
        seconds += chosen - start, time.process_time() - chosen
        wrong.append(int(action != labels[row]))
    return {"wrong": wrong, "seconds": seconds.tolist()}


if __name__ == "__main__":
    seeds = range(int(sys.argv[1]))
    passes = {
        data: [{name: play(name, data, seed) for name in PLAYERS} for seed in seeds]
        for data in DATA
    }
    print(json.dumps({"passes": passes, "vowpalwabbit": metadata.version("vowpalwabbit")}))
