"""Whatever a user calls an environment, as one thing that pools can be opened on."""

import copy
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import gymnasium
from gymnasium import vector
from gymnasium.envs.registration import EnvSpec

from tolman.core.references import resolve
from tolman.envs import ids, making
from tolman.envs.adapters import atari
from tolman.envs.instances import faithful_copy
from tolman.envs.pools.pool import WORKER_TIMEOUT, Pool
from tolman.envs.pools.readings import SUCCESS
from tolman.envs.pools.serial import Group
from tolman.envs.pools.vector import Vector
from tolman.envs.pools.workers import Workers
from tolman.envs.spaces import convert_spaces
from tolman.remote.cluster import Cluster
from tolman.runtime.errors import TolmanError, import_extra
from tolman.runtime.spaces import Spaces

if TYPE_CHECKING:
    from tolman.envs.pools.compiled import JaxPool

_TRANSFORMING = (
    gymnasium.ObservationWrapper,
    gymnasium.ActionWrapper,
    vector.VectorObservationWrapper,
    vector.VectorActionWrapper,
)


class Source:
    """An id, `module:factory`, factory or instance, with its arguments and wrappers.

    With a `cluster`, its workers are there.
    """

    def __init__(
        self, env: Any, args: Mapping[str, Any] | None = None, wrappers: Sequence[Any] = (),
        render_mode: str | None = None, cluster: Cluster | None = None,
    ) -> None:  # fmt: skip
        if not isinstance(wrappers, (list, tuple)):
            raise TolmanError(f"wrappers is {wrappers!r:.60}; give a list of them.")
        self.args, self.wrappers = {**(args or {})}, [resolve(wrapper) for wrapper in wrappers]
        self.spec: EnvSpec | None = ids.find_spec(env) if ids.is_id(env) else None
        found = ids.factory_for(self.spec) if self.spec else resolve(env)
        is_factory = making.is_factory(found)
        self._factory: Callable[..., Any] | None = found if is_factory else None
        self._instance, self.renders = None if is_factory else found, render_mode is not None
        self.cluster = cluster
        self.name = env if isinstance(env, str) else making.name_of(found)
        self._spare: list[Any] = []
        self._compiled: dict[tuple[object, ...], JaxPool] = {}
        if self.args and not is_factory:
            raise TolmanError(
                f"env_args go to a factory, and {self.name} is already made. Give its class."
            )
        if self.renders and is_factory:
            self.args["render_mode"] = render_mode
        if self.renders and self.spec and ids.draws_with_pygame(self.spec):
            import_extra("pygame", "render")

    @cached_property
    def example(self) -> Any:
        """One made environment, to ask about. The first pool takes it over."""
        if self._factory is None and self._template is None:
            return making.wrap(self._instance, self.wrappers, self.name)
        self._spare.append(self._recipe())
        return self._spare[0]

    @property
    def kind(self) -> making.Kind:
        return making.kind_of(self.example, self.name)

    @cached_property
    def spaces(self) -> Spaces:
        prefix = "single_" if self.kind == "vector" else ""
        names = (f"{prefix}observation_space", f"{prefix}action_space")
        return convert_spaces(*(getattr(self.example, name) for name in names))

    @property
    def id(self) -> str | None:
        name = getattr(self.spec or getattr(self._instance, "spec", None), "id", None)
        return name if isinstance(name, str) else None

    @property
    def registrations(self) -> list[EnvSpec]:
        """That of its id, or of the one that its factory made it from, for `ids.register`."""
        inner = getattr(getattr(self.example, "unwrapped", None), "spec", None)
        name = getattr(self.spec or inner, "id", None)
        return [gymnasium.registry[name]] if name in gymnasium.registry else []

    @property
    def is_alone(self) -> bool:
        """Whether this is an instance of which no other can be made."""
        return self._factory is None and self.kind != "jax" and self._template is None

    @property
    def suits_workers(self) -> bool:
        return self.kind == "single" and not self.is_alone

    @property
    def fixed_size(self) -> int | None:
        """How many environments a pool must have, where Tolman cannot choose."""
        return self.example.num_envs if self.kind == "vector" else 1 if self.is_alone else None

    @property
    def steps_outside_policy(self) -> list[str]:
        """The wrappers that change observations or actions, which a policy file does not hold."""
        return [
            type(layer).__name__
            for layer in reversed(list(self._layers()))
            if isinstance(layer, _TRANSFORMING)
            or layer.observation_space != layer.env.observation_space
            or layer.action_space != layer.env.action_space
        ]

    @property
    def time_limit(self) -> int | None:
        if self.spec is not None and ids.is_atari(self.spec):
            return atari.EPISODE_STEPS
        holders = [self.example, getattr(self.example, "spec", None)]
        limits = [getattr(holder, "max_episode_steps", None) for holder in holders]
        limits += [vars(layer).get("_max_episode_steps") for layer in self._layers()]
        return min((limit for limit in limits if isinstance(limit, int)), default=None)

    def attribute(self, name: str) -> Any:
        """That of the environment or a wrapper, or of the first in a vector; else `None`."""
        env = self.example
        env = getattr(env.unwrapped, "envs", [None])[0] if self.kind == "vector" else env
        if isinstance(env, gymnasium.Env) and env.has_wrapper_attr(name):
            return env.get_wrapper_attr(name)
        return getattr(env, name, None)

    def open(
        self, size: int, tracked: Sequence[str] = (), workers: int = 0,
        timeout: float = WORKER_TIMEOUT,
    ) -> "Pool | JaxPool":  # fmt: skip
        """`size` environments, unless `fixed_size` says otherwise."""
        tracked = list(dict.fromkeys([SUCCESS, *tracked]))
        if workers and not self.suits_workers:
            raise TolmanError(
                f"workers needs a Gymnasium environment that can be made many times, and "
                f"{self.name} is not one. Give its class or factory, or leave workers and ray out."
            )
        if self.kind == "jax":
            from tolman.envs.pools.compiled import JaxPool

            if (key := (size, *tracked)) not in self._compiled:  # Each holds its compiled code.
                self._compiled[key] = JaxPool(self.example, size, tracked)
            return self._compiled[key]
        if self.kind == "vector":
            return Vector(self.make(), tracked, borrowed=self.is_alone)
        if workers:
            recipe = functools.partial(_make_elsewhere, self.registrations, self._recipe)
            return Workers(recipe, size, workers, tracked, timeout, self.cluster)
        size = self.fixed_size or size
        return Group(self.make, range(size), size, tracked, borrowed=self.is_alone)

    def make(self) -> Any:
        """An environment of the caller's own, unless `is_alone`."""
        example = self.example
        if self.is_alone or self._spare:
            self._spare.clear()
            return example
        making.require_distinct([example, env := self._recipe()])
        return env

    def close(self) -> None:
        """Close the example, if no pool has taken it."""
        while self._spare:
            getattr(self._spare.pop(), "close", lambda: None)()

    def _layers(self) -> Iterator[Any]:
        layer = self.example
        while isinstance(layer, (gymnasium.Wrapper, vector.VectorWrapper)):
            yield layer
            layer = layer.env

    @property
    def _recipe(self) -> Callable[[], Any]:
        factory = self._factory or functools.partial(copy.deepcopy, self._template)
        if self.spec and ids.is_compiled(self.spec) and not (self.wrappers or self.renders):
            factory = resolve(self.spec.kwargs["pure"])
        return functools.partial(making.make, factory, self.args, self.wrappers, self.name)

    @cached_property
    def _template(self) -> Any:
        env: Any = self._instance
        can_copy = isinstance(env, gymnasium.Env) and making.kind_of(env, self.name) == "single"
        return faithful_copy(env) if can_copy else None


def _make_elsewhere(registrations: list[EnvSpec], recipe: Callable[[], Any]) -> Any:
    ids.register(registrations)
    return recipe()
