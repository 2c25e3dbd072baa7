"""Stepping a policy on the host, for a whole pool at once."""

import functools
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np

from tolman.envs.pools.pool import Observations
from tolman.kernels.tapes import Tape
from tolman.remote.process import serialise
from tolman.runtime.labels import Labelled
from tolman.runtime.model.network import Model, Network, Proposal
from tolman.runtime.policy import Policy
from tolman.runtime.trees import Tree, leaves, tree_map

Stepper = Callable[[Tree, Any, Tree, np.random.Generator | None], tuple[Proposal, Tree]]
"""From observations, their mask, the memory and any `rng`, to actions and the next memory."""


def stepper(policy: Policy, observations: Observations, explores: bool) -> Stepper:
    """A function that steps `policy` on observations of these shapes.

    NumPy steps plain layers, where a compiled call costs more than the arithmetic. XLA steps
    convolutions and custom torsos, and actions that are labels, which no tape can look up. The
    choice never follows a timing, so that runs repeat.
    """
    has_labels = any(isinstance(x, Labelled) for x in leaves(policy.network.spaces.action))
    if policy.network.torso is None and not (policy.network.has_images or has_labels):
        rng = np.random.default_rng(0) if explores else None
        return _tape(policy, observations, rng).bind(policy.params)
    return _by_xla(policy)


def acts_row_by_row(policy: Policy, observations: Observations, explores: bool = True) -> bool:
    """Whether some rows of a pool, stepped alone, get exactly what they get with the others.

    The kernels add in one order, whereas that of NumPy and of XLA depends on the number of rows.
    """
    network = policy.network
    if not isinstance(network, Network) or network.torso is not None or network.has_images:
        return False
    return _tape(policy, observations, np.random.default_rng(0) if explores else None).is_compiled


def sent_rows(policy: Policy, rows: slice) -> Callable[[], Policy]:
    """What makes the policy of some rows of a pool in another process."""
    params = policy.params
    if np.ndim(params.get("exploration", 0)):
        params = params | {"exploration": params["exploration"][rows]}
    return functools.partial(_received, _pickled(policy.network), params)


def _received(network: bytes, params: Tree) -> Policy:
    return Policy(_unpickled(network), params)


_pickled = functools.lru_cache(maxsize=4)(serialise)
_unpickled = functools.lru_cache(maxsize=4)(pickle.loads)
"""It gives the same object every time, so that its tape is recorded only once."""


class RowDraws(np.random.Generator):
    """For some `rows` of a pool, the random numbers that they would get as a part of it."""

    def __init__(self, bits: np.random.BitGenerator, rows: range, total: int) -> None:
        super().__init__(bits)
        self.rows, self.total = rows, total

    def random(self, *, size: tuple[int, ...]) -> np.ndarray:  # type: ignore[override]
        return self._own(super().random, size)

    def standard_normal(self, *, size: tuple[int, ...]) -> np.ndarray:  # type: ignore[override]
        return self._own(super().standard_normal, size)

    def gumbel(self, *, size: tuple[int, ...]) -> np.ndarray:  # type: ignore[override]
        return self._own(super().gumbel, size)

    def _own(self, draw: Callable[..., np.ndarray], size: tuple[int, ...]) -> np.ndarray:
        return draw(size=(self.total, *size[1:]))[self.rows.start : self.rows.stop]


def stepper_of_rows(policy: Policy, observations: Observations, rng: RowDraws) -> Stepper:
    """As `stepper`, for a policy that `acts_row_by_row` and explores with `rng`."""
    example = RowDraws(np.random.PCG64(0), rng.rows, rng.total)
    return _tape(policy, observations, example).bind(policy.params)


def _tape(policy: Policy, observations: Observations, rng: np.random.Generator | None) -> Tape:
    network, tapes = policy.network, _tapes(policy.network)
    form = type(rng), *(x.shape for x in leaves((policy.params, observations)))
    if form not in tapes:
        memory = network.initial_memory(len(leaves(observations)[0]))
        tapes[form] = Tape(network.propose, policy.params, *observations, memory, rng)
    return tapes[form]


@functools.lru_cache(maxsize=4)
def _tapes(network: Model) -> dict[tuple[Any, ...], Tape]:
    return {}


def _by_xla(policy: Policy) -> Stepper:
    import jax

    from tolman.ops.draws import key_bits

    network, params = policy.network, jax.device_put(policy.params)

    def step(obs: Tree, mask: Any, memory: Tree, rng: Any) -> tuple[Proposal, Tree]:
        bits = None if rng is None else key_bits(rng)
        proposal, memory = tree_map(np.array, _compiled(network)(params, obs, mask, memory, bits))
        return proposal._replace(action=network.decode(proposal.sample)), memory

    return step


@functools.lru_cache(maxsize=4)
def _compiled(network: Model) -> Any:
    from tolman.nets.products import device_product
    from tolman.ops.draws import KeyStream, as_key
    from tolman.ops.jit import exact_jit

    def step(params: Tree, obs: Tree, mask: Any, memory: Tree, bits: Any) -> tuple[Proposal, Tree]:
        rng = None if bits is None else KeyStream(as_key(bits))
        proposal, memory = network.propose(params, obs, mask, memory, rng, device_product)
        return proposal._replace(action=None), memory  # JAX has no float64 to decode into.

    return exact_jit(step)
