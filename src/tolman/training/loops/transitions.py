"""From the steps of a pool of games to each player's own transitions.

A player's transition runs from its move to its next call: its next turn, or its end. So the
players' rows fill at different rates, and a move may still be open when a rollout ends.
"""

from typing import NamedTuple

import numpy as np

from tolman.core.records import Outcome, Rollout
from tolman.runtime.model.network import Decision
from tolman.runtime.trees import Tree, leaves, tree_map, unflatten


class Moves(NamedTuple):
    """For `[S, R]` steps and rows. Only where a row was `acting` does the rest mean anything."""

    acting: np.ndarray
    obs: Tree
    mask: np.ndarray | None
    memory: Tree
    decision: Decision
    state: np.ndarray | None


def transitions(
    moves: Moves,
    outcome: Outcome,
    is_called: np.ndarray,
    open_moves: list[np.ndarray] | None,
    length: int,
) -> tuple[Rollout, np.ndarray | None, list[np.ndarray]]:
    """The `[length, R]` rollout, the state at each of its moves, and the moves that are still open.

    `outcome` is what each row was told after each step, where it `is_called`. A row's transitions
    come first, and the rest of it is padding. `open_moves` are those that the last call left.
    """
    if open_moves is None:
        first = tree_map(lambda x: x[0], moves._replace(acting=np.zeros_like(moves.acting)))
        open_moves = leaves(first)
    moves = tree_map(lambda x, y: np.concatenate([x[None], y]), unflatten(moves, open_moves), moves)
    steps, rows = len(is_called), np.arange(is_called.shape[1])
    calls = np.where(is_called, np.arange(steps)[:, None], steps)
    next_call = np.minimum.accumulate(calls[::-1])[::-1]
    next_call = np.concatenate([next_call[:1], next_call])  # An open move came before them all.
    is_closed = moves.acting & (next_call < steps)
    counts, places = is_closed.sum(axis=0), np.arange(length)[:, None]
    order = np.argsort(~is_closed, axis=0, kind="stable")
    taken, valid = order[np.clip(places, 0, np.maximum(counts - 1, 0)), rows], places < counts
    own = tree_map(lambda x: x[taken, rows], moves)
    told = tree_map(lambda x: x[np.minimum(next_call[taken, rows], steps - 1), rows], outcome)
    told = told._replace(reward=told.reward * valid)
    is_open = moves.acting & ~is_closed
    left = tree_map(lambda x: x[is_open.argmax(axis=0), rows], moves._replace(acting=is_open))
    return (
        Rollout(own.obs, own.mask, own.memory, own.decision, told, valid),
        own.state,
        leaves(left),
    )


def cut_at_padding(rollout: Rollout) -> Rollout:
    """For an agent that sums over later steps: each row's last transition bootstraps."""
    outcome, is_last = rollout.outcome, np.zeros_like(rollout.valid)
    is_last[:-1] = rollout.valid[:-1] & ~rollout.valid[1:]
    truncated = outcome.truncated | (is_last & ~outcome.terminated)
    return rollout._replace(outcome=outcome._replace(truncated=truncated))
