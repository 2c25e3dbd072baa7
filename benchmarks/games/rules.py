"""Hand-written players. Those for the boards choose at random among their best moves."""

import functools
import itertools

import numpy as np

_LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]
_FOURS = np.array([
    [7 * (row + n * down) + column + n * right for n in range(4)]
    for row, column in np.ndindex(6, 7)
    for down, right in ((0, 1), (1, 0), (1, 1), (1, -1))
    if row + 3 * down < 6 and 0 <= column + 3 * right < 7
])  # fmt: skip


def _board(obs: dict) -> np.ndarray:
    """1 for the mover's own pieces, and -1 for the other's."""
    planes = np.asarray(obs["observation"], int)
    return (planes[..., 0] - planes[..., 1]).ravel()


@functools.cache
def _values(board: tuple[int, ...]) -> dict[int, int]:
    """Each free square's minimax value for the mover."""
    values = {}
    for square in (x for x in range(9) if not board[x]):
        after = (*board[:square], 1, *board[square + 1 :])
        is_won = any(after[a] == after[b] == after[c] == 1 for a, b, c in _LINES)
        replies = {} if is_won else _values(tuple(-x for x in after))
        values[square] = 1 if is_won else -max(replies.values(), default=0)
    return values


class PerfectTicTacToe:
    def __init__(self) -> None:
        self._rng = np.random.default_rng(0)

    def __call__(self, obs: dict) -> int:
        values = _values(tuple(_board(obs).tolist()))
        return int(self._rng.choice([x for x in values if values[x] == max(values.values())]))


class TwoMovesDeep:
    """Connect Four: it wins if it can, and otherwise avoids any move that lets the other win."""

    def __init__(self) -> None:
        self._rng = np.random.default_rng(0)

    def __call__(self, obs: dict) -> int:
        values = {}
        for column, after in _drops(_board(obs), 1):
            is_lost = any(_has_four(reply, -1) for _, reply in _drops(after, -1))
            values[column] = 1 if _has_four(after, 1) else -is_lost
        return int(self._rng.choice([x for x in values if values[x] == max(values.values())]))


def _drops(board: np.ndarray, piece: int) -> list[tuple[int, np.ndarray]]:
    found = []
    for column in np.flatnonzero(board[:7] == 0).tolist():
        (after := board.copy())[column + 7 * np.flatnonzero(board[column::7] == 0)[-1]] = piece
        found.append((column, after))
    return found


def _has_four(board: np.ndarray, piece: int) -> bool:
    return bool((board[_FOURS].sum(axis=1) == 4 * piece).any())


def assign_and_steer(obs: np.ndarray) -> int:
    """`simple_spread`: go to one's own landmark in the assignment with the least total distance."""
    velocity, landmarks = obs[:2], obs[4:10].reshape(3, 2)
    players = np.vstack([np.zeros(2), obs[10:14].reshape(2, 2)])
    distances = np.linalg.norm(players[:, None] - landmarks, axis=2)
    best = min(itertools.permutations(range(3)), key=lambda x: distances[range(3), x].sum())
    ahead = landmarks[best[0]] - 0.4 * velocity  # Where it would be from, after coasting to a stop.
    axis = int(abs(ahead).argmax())
    return 0 if abs(ahead[axis]) < 0.1 else 1 + 2 * axis + int(ahead[axis] > 0)


def silence(obs: np.ndarray) -> int:
    return 0
