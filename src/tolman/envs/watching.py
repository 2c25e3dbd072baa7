"""A short trial of the wrappers whose class does not say whether they change what passes through.

A policy that was trained behind one that does would act wrongly wherever it is left out.
"""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import gymnasium
import numpy as np

from tolman.envs import inspection, normalising
from tolman.envs.factories import is_game
from tolman.envs.games.game import Game
from tolman.envs.independence import global_randomness_kept
from tolman.envs.inspection import Layer
from tolman.envs.playing import Play
from tolman.envs.pools.pool import Pool, WorkerLost
from tolman.envs.pools.serial import SerialPool
from tolman.envs.pools.validation import SUCCESS
from tolman.envs.pools.vector import VectorEnvPool
from tolman.envs.pools.workers import run_in_worker
from tolman.envs.source import EnvSource
from tolman.runtime.player import RandomPlayer
from tolman.runtime.spaces import Spaces
from tolman.runtime.wrappers import NORMALISER

LEAST_STEPS, MOST_STEPS = 16, 1000
_TRUSTED = ("gymnasium", "pettingzoo", "tolman")
"""The packages whose wrappers declare, by their class or their spaces, what they change."""
_SHOWING = ("step", "observe", "last")
"""The methods that give observations. A `reset` is left out: it may move the simulator to another
start, and then show that."""


def with_watched_wrappers(
    source: EnvSource, steps: int, seconds: float, worker_timeout: float | None = None
) -> EnvSource:
    """The source, with every wrapper that changed an observation or an action in so many steps.

    Call it before any pool is open. With a `worker_timeout` the trial runs in a worker.
    """
    layers = source.stock.layers
    if not list(_undeclared(layers + _inside_game(layers[-1]))):
        return source
    trial = partial(_Trial, source.spaces, int(np.clip(steps, LEAST_STEPS, MOST_STEPS)), seconds)
    names: list[str] = []
    if worker_timeout is not None and source.supports_workers:
        with suppress(WorkerLost):  # The run will meet it again, where a worker can be restarted.
            in_worker = partial(trial, source.worker_env_fn)
            names = run_in_worker(in_worker, LEAST_STEPS * worker_timeout, source.cluster)
    else:
        if member := source.stock.extra_member:
            names = trial(lambda: member, borrowed=True).run()
        if not member or list(_undeclared(inspection.layers_of(source.stock.first))):
            names += trial(source.stock.take, borrowed=source.is_only_instance).run()
        if not source.is_only_instance:
            source.close()
    return replace(source, transforming_wrappers=[*names, *source.transforming_wrappers])


@dataclass(frozen=True)
class _Trial:
    spaces: Spaces
    steps: int
    seconds: float
    make: Callable[[], Layer]
    borrowed: bool = False

    def run(self) -> list[str]:
        """The names of the wrappers, innermost first."""
        layers = inspection.layers_of(env := self.make())
        for member in inspection.members_of(env)[:1]:
            layers += inspection.layers_of(member)
        watches = [_Watch(*pair) for pair in _undeclared(layers + _inside_game(layers[-1]))]
        # The run itself will meet any error again, and can say where it happened.
        with global_randomness_kept(), suppress(Exception), ExitStack() as stack:
            pool = stack.enter_context(closing(self._pool(env)))
            for watch in watches:
                watch.begin(stack)
            pool.freeze_statistics(normalising.observation_statistics(env))
            play = Play(pool, RandomPlayer(), 0, "in a trial of its wrappers")
            while not self._is_over(play) and not all(x.changes_observations for x in watches):
                play.run(1)
        found = [x for x in reversed(watches) if x.changes_observations or x.changes_actions]
        names = [type(x.layer).__name__ for x in found]
        if (normaliser := normalising.applied_normaliser(layers)) is not None:
            later = layers[: layers.index(normaliser)]
            if any(x.changes_observations and x.layer in later for x in found):
                return [NORMALISER, *names]
        return names

    def close(self) -> None:
        """A worker calls this as it ends. `run` has already closed the environment."""

    def _is_over(self, play: Play) -> bool:
        return play.time >= (self.steps if play.seconds < self.seconds else LEAST_STEPS)

    def _pool(self, env: Layer) -> Pool:
        if isinstance(env, gymnasium.Env):
            return SerialPool(lambda: env, self.spaces, range(1), 1, (), self.borrowed)
        return VectorEnvPool(env, self.spaces, [SUCCESS], self.borrowed)


class _Watch:
    """Compares what one wrapper takes and gives with what the layer inside it does."""

    def __init__(self, layer: Layer, inner: Layer) -> None:
        self.layer, self._inner = layer, inner
        self.changes_observations = self.changes_actions = False
        self._has_reset = False
        self._passed_on: list[object] = []
        self._shown: object = None

    def begin(self, stack: ExitStack) -> None:
        self._keeps_form = _keeps_form(self.layer, self._inner)
        for name in ("reset", *_SHOWING):
            stack.enter_context(_intercepted(self._inner, name, self._note))
        for name in _SHOWING:
            stack.enter_context(_intercepted(self.layer, name, self._compare))

    def _note(
        self, name: str, method: Callable[..., object], /, *given: object, **named: object
    ) -> object:
        self._has_reset |= name == "reset"
        if name == "step":
            self._passed_on.append(copy.deepcopy([*given, *named.values()]))
        result = method(*given, **named)
        self._shown = copy.deepcopy(_observation_in(name, result))
        return result

    def _compare(
        self, name: str, method: Callable[..., object], /, *given: object, **named: object
    ) -> object:
        self._passed_on, self._has_reset = [], False
        action = copy.deepcopy([*given, *named.values()])
        result = method(*given, **named)
        if name == "step" and self._passed_on:
            self.changes_actions |= not _is_same(action, self._passed_on[0])
        elif name == "step":  # It has held the action back, unless it began a new episode.
            self.changes_actions |= not self._has_reset
        if self._keeps_form and (obs := _observation_in(name, result)) is not None:
            self.changes_observations |= not _is_same(obs, self._shown)
        return result


def _inside_game(env: Layer) -> list[Layer]:
    """A game's PettingZoo wrappers, outermost first, and then the game inside them."""
    layers, inner = [], env.game if isinstance(env, Game) else None
    while is_game(inner):
        layers.append(inner)
        inner = vars(inner).get("env", vars(inner).get("aec_env"))
    return layers


def _undeclared(layers: Sequence[Layer]) -> Iterator[tuple[Layer, Layer]]:
    """Each wrapper that steps by code of its own, with the layer inside it."""
    for layer, inner in pairwise(layers):
        is_of_a_game = is_game(layer) and hasattr(layer, "last") == hasattr(inner, "last")
        is_open = inspection.is_wrapper(layer) and not inspection.changes_meanings(layer)
        methods = filter(None, (getattr(type(layer), name, None) for name in _SHOWING))
        packages = {getattr(x, "__module__", "").partition(".")[0] for x in methods}
        if (is_of_a_game or is_open) and packages.difference(_TRUSTED):
            yield layer, inner


def _keeps_form(layer: Layer, inner: Layer) -> bool:
    """Whether a policy would take the inner observations. If not, to leave it out is an error."""
    if not is_game(layer):
        return inspection.passes_for(inner.observation_space, layer.observation_space)
    return all(
        inspection.passes_for(inner.observation_space(x), layer.observation_space(x))
        for x in layer.possible_agents
        if x in inner.possible_agents
    )


@contextmanager
def _intercepted(layer: Layer, name: str, handler: Callable[..., object]) -> Iterator[None]:
    """`handler` gets each call of that method, if there is one, with its name and itself first."""
    attributes: dict[str, object] = layer.__dict__
    before = {name: attributes[name]} if name in attributes else {}
    if hasattr(type(layer), name):
        attributes[name] = partial(handler, name, getattr(layer, name))
    try:
        yield
    finally:  # The environment may be the user's own object.
        attributes.pop(name, None)
        attributes.update(before)


def _observation_in(method: str, result: object) -> object:
    return result[0] if method != "observe" and isinstance(result, (tuple, list)) else result


def _is_same(outer: object, inner: object) -> bool:
    """Another dtype changes no meaning, and nor does a key that only one side has."""
    if isinstance(outer, Mapping) and isinstance(inner, Mapping):
        return all(_is_same(outer[key], inner[key]) for key in outer.keys() & inner.keys())
    if isinstance(outer, (tuple, list)) and isinstance(inner, (tuple, list)):
        return len(outer) == len(inner) and all(map(_is_same, outer, inner))
    ours, theirs = np.ravel(np.asarray(outer)), np.ravel(np.asarray(inner))
    if ours.shape == theirs.shape and {ours.dtype.kind, theirs.dtype.kind} <= set("biuf"):
        return np.allclose(ours, theirs, rtol=1e-6, atol=1e-30, equal_nan=True)
    return np.array_equal(ours, theirs)
