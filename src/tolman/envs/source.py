"""One description of the user's environment, however it was given, which opens pools of it."""

import copy
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import gymnasium
from gymnasium import vector
from gymnasium.envs.registration import EnvSpec

from tolman.core.references import resolve
from tolman.envs import factories, registry
from tolman.envs.adapters import atari
from tolman.envs.copies import checked_copy
from tolman.envs.pools.pool import Pool
from tolman.envs.pools.serial import SerialPool
from tolman.envs.pools.validation import SUCCESS
from tolman.envs.pools.vector import VectorEnvPool
from tolman.envs.pools.workers import WorkerPool
from tolman.envs.spaces import convert_spaces
from tolman.remote.cluster import Cluster
from tolman.remote.host import WORKER_TIMEOUT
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


class EnvSource:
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
        self.spec: EnvSpec | None = registry.find_spec(env) if registry.is_id(env) else None
        found = registry.factory_for(self.spec) if self.spec else resolve(env)
        is_factory = factories.is_factory(found)
        self._factory: Callable[..., Any] | None = found if is_factory else None
        self._instance, self.renders = None if is_factory else found, render_mode is not None
        self.cluster = cluster
        self.name = env if isinstance(env, str) else factories.name_of(found)
        self._unused: list[Any] = []
        self._compiled: dict[tuple[object, ...], JaxPool] = {}
        if self.args and not is_factory:
            raise TolmanError(
                f"env_args go to a factory, and {self.name} is already made. Give its class."
            )
        if self.renders and is_factory:
            self.args["render_mode"] = render_mode
        if self.renders and self.spec and registry.draws_with_pygame(self.spec):
            import_extra("pygame", "render")

    @cached_property
    def first_env(self) -> Any:
        """The first environment that is made. It is inspected, and then joins the first pool."""
        if self._factory is None and self._template is None:
            return factories.wrap(self._instance, self.wrappers, self.name)
        self._unused.append(self._env_fn())
        return self._unused[0]

    @property
    def kind(self) -> factories.Kind:
        return factories.kind_of(self.first_env, self.name)

    @cached_property
    def spaces(self) -> Spaces:
        prefix = "single_" if self.kind == "vector" else ""
        names = (f"{prefix}observation_space", f"{prefix}action_space")
        return convert_spaces(*(getattr(self.first_env, name) for name in names))

    @property
    def id(self) -> str | None:
        name = getattr(self.spec or getattr(self._instance, "spec", None), "id", None)
        return name if isinstance(name, str) else None

    @property
    def registrations(self) -> list[EnvSpec]:
        """The Gymnasium registration behind the environment, which other processes may need."""
        inner = getattr(getattr(self.first_env, "unwrapped", None), "spec", None)
        name = getattr(self.spec or inner, "id", None)
        return [gymnasium.registry[name]] if name in gymnasium.registry else []

    @property
    def is_only_instance(self) -> bool:
        """Whether this is an instance of which no other can be made."""
        return self._factory is None and self.kind != "jax" and self._template is None

    @property
    def supports_workers(self) -> bool:
        return self.kind == "single" and not self.is_only_instance

    @property
    def fixed_num_envs(self) -> int | None:
        """How many environments a pool must have, where Tolman cannot choose."""
        return (
            self.first_env.num_envs
            if self.kind == "vector"
            else 1
            if self.is_only_instance
            else None
        )

    @property
    def transforming_wrappers(self) -> list[str]:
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
        if self.spec is not None and registry.is_atari(self.spec):
            return atari.EPISODE_STEPS
        holders = [self.first_env, getattr(self.first_env, "spec", None)]
        limits = [getattr(holder, "max_episode_steps", None) for holder in holders]
        limits += [vars(layer).get("_max_episode_steps") for layer in self._layers()]
        return min((limit for limit in limits if isinstance(limit, int)), default=None)

    def attribute(self, name: str) -> Any:
        """An attribute of the environment, a wrapper or a vector's first member, or `None`."""
        env = self.first_env
        env = getattr(env.unwrapped, "envs", [None])[0] if self.kind == "vector" else env
        if isinstance(env, gymnasium.Env) and env.has_wrapper_attr(name):
            return env.get_wrapper_attr(name)
        return getattr(env, name, None)

    def open_pool(
        self, size: int, tracked: Sequence[str] = (), workers: int = 0,
        timeout: float = WORKER_TIMEOUT,
    ) -> "Pool | JaxPool":  # fmt: skip
        """`size` environments, unless `fixed_num_envs` says otherwise."""
        tracked = list(dict.fromkeys([SUCCESS, *tracked]))
        if workers and not self.supports_workers:
            raise TolmanError(
                f"workers needs a Gymnasium environment that can be made many times, and "
                f"{self.name} is not one. Give its class or factory, or leave workers and ray out."
            )
        if self.kind == "jax":
            from tolman.envs.pools.compiled import JaxPool

            if (key := (size, *tracked)) not in self._compiled:  # Each holds its compiled code.
                self._compiled[key] = JaxPool(self.first_env, size, tracked)
            return self._compiled[key]
        if self.kind == "vector":
            return VectorEnvPool(self.make(), tracked, borrowed=self.is_only_instance)
        if workers:
            env_fn = functools.partial(_make_in_worker, self.registrations, self._env_fn)
            return WorkerPool(env_fn, size, workers, tracked, timeout, self.cluster)
        size = self.fixed_num_envs or size
        return SerialPool(self.make, range(size), size, tracked, borrowed=self.is_only_instance)

    def make(self) -> Any:
        """An environment of the caller's own, unless `is_only_instance`."""
        first_env = self.first_env
        if self.is_only_instance or self._unused:
            self._unused.clear()
            return first_env
        factories.require_distinct([first_env, env := self._env_fn()])
        return env

    def close(self) -> None:
        """Close `first_env`, if no pool has taken it."""
        while self._unused:
            getattr(self._unused.pop(), "close", lambda: None)()

    def _layers(self) -> Iterator[Any]:
        layer = self.first_env
        while isinstance(layer, (gymnasium.Wrapper, vector.VectorWrapper)):
            yield layer
            layer = layer.env

    @property
    def _env_fn(self) -> Callable[[], Any]:
        factory = self._factory or functools.partial(copy.deepcopy, self._template)
        if self.spec and registry.is_compiled(self.spec) and not (self.wrappers or self.renders):
            factory = resolve(self.spec.kwargs["pure"])
        return functools.partial(factories.make, factory, self.args, self.wrappers, self.name)

    @cached_property
    def _template(self) -> Any:
        env: Any = self._instance
        can_copy = isinstance(env, gymnasium.Env) and factories.kind_of(env, self.name) == "single"
        return checked_copy(env) if can_copy else None


def _make_in_worker(registrations: list[EnvSpec], env_fn: Callable[[], Any]) -> Any:
    registry.register(registrations)
    return env_fn()
