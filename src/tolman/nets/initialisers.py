"""First weights. They are drawn with NumPy, which spares every run a second of compilation."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from tolman.runtime.trees import Tree

_HIDDEN_GAIN = math.sqrt(2)

InitLayer = Callable[[np.random.Generator, int, int], Tree]


def orthogonal(rng: np.random.Generator, inputs: int, outputs: int, gain: float) -> np.ndarray:
    """An `[inputs, outputs]` matrix with orthogonal rows or columns (Saxe et al. 2014)."""
    q, r = np.linalg.qr(rng.standard_normal((max(inputs, outputs), min(inputs, outputs))))
    q = gain * q * np.sign(np.diag(r))
    return np.ascontiguousarray(q if inputs >= outputs else q.T, np.float32)


def init_dense(
    rng: np.random.Generator, inputs: int, outputs: int, gain: float = _HIDDEN_GAIN
) -> Tree:
    return {"weight": orthogonal(rng, inputs, outputs, gain), "bias": np.zeros(outputs, np.float32)}


def init_uniform(rng: np.random.Generator, inputs: int, outputs: int) -> Tree:
    """Within ±1/√inputs. An orthogonal layer shrinks a few inputs as it widens them, and bends
    only at their origin; values are learned faster from this one."""
    drawn = rng.uniform(-1, 1, (inputs + 1, outputs)).astype(np.float32) / math.sqrt(inputs)
    return {"weight": drawn[:-1], "bias": drawn[-1]}


def init_mlp(
    rng: np.random.Generator, sizes: Sequence[int], output_gain: float,
    init_hidden: InitLayer = init_dense,
) -> list[Tree]:  # fmt: skip
    hidden = [init_hidden(rng, *pair) for pair in pairwise(sizes[:-1])]
    return [*hidden, init_dense(rng, sizes[-2], sizes[-1], output_gain)]


def init_cell(rng: np.random.Generator, kind: str, inputs: int, size: int) -> Tree:
    gates = {"lstm": 4, "gru": 3}[kind]

    def each_gate(rows: int) -> np.ndarray:
        return np.hstack([orthogonal(rng, rows, size, 1.0) for _ in range(gates)])

    weight, recurrent, bias = each_gate(inputs), each_gate(size), np.zeros(gates * size, np.float32)
    if kind == "lstm":
        return {"weight": np.vstack([weight, recurrent]), "bias": bias}
    return {"weight": weight, "recurrent_weight": recurrent, "bias": bias}
