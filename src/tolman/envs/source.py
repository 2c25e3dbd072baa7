"""One description of the user's environment, however it was given, which opens pools of it."""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import cached_property
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from tolman.core.references import resolve
from tolman.envs import factories, inspection, registry
from tolman.envs.adapters import atari
from tolman.envs.arguments import check_text
from tolman.envs.copies import Findings, checked_copy
from tolman.envs.games.apis import as_game
from tolman.envs.games.game import Game
from tolman.envs.pools.pool import Pool
from tolman.envs.pools.serial import SerialPool
from tolman.envs.pools.validation import SUCCESS
from tolman.envs.pools.vector import VectorEnvPool
from tolman.envs.pools.workers import WorkerPool
from tolman.envs.set_spaces import with_sets_of
from tolman.envs.spaces import convert_spaces, keys_unknown_to, random_actions, with_images_of
from tolman.remote.cluster import Cluster
from tolman.remote.host import WORKER_TIMEOUT
from tolman.runtime.errors import TolmanError, import_extra
from tolman.runtime.spaces import Spaces

if TYPE_CHECKING:
    from tolman.envs.pools.compiled import JaxPool


class EnvSource:
    """An id, `module:factory`, factory or instance, with its arguments and wrappers.

    With a `cluster`, its workers are there. Its spaces leave out the observation's `ignore_keys`.
    """

    def __init__(
        self, env: Any, args: Mapping[str, Any] | None = None,
        wrappers: Sequence[factories.Wrapper | str] = (), render_mode: str | None = None,
        cluster: Cluster | None = None, ignore_keys: Sequence[str] = (),
    ) -> None:  # fmt: skip
        if not isinstance(wrappers, (list, tuple)):
            raise TolmanError(f"wrappers is {wrappers!r:.60}; give a list of them.")
        if isinstance(ignore_keys, str):
            raise TolmanError(f"ignore_keys is {ignore_keys!r}; give a list: [{ignore_keys!r}].")
        self.args, self.wrappers = {**(args or {})}, [resolve(wrapper) for wrapper in wrappers]
        self.spec: EnvSpec | None = registry.find_spec(env) if registry.is_id(env) else None
        found = registry.factory_for(self.spec) if self.spec else resolve(env)
        self.name = env if isinstance(env, str) else factories.name_of(found)
        is_factory = factories.is_factory(found)
        self._factory: factories.Factory | None = found if is_factory else None
        self._instance, self.renders = None if is_factory else found, render_mode is not None
        self.cluster, self.ignore_keys = cluster, ignore_keys
        self.findings: Findings | None = None
        """The result of a trial of its copies, once there has been one."""
        self.reads_state = False
        """Whether each step of a game also calls its `state()`."""
        self._unused: list[Any] = []
        self._inspected: list[factories.GymEnv] = []
        self._compiled: dict[tuple[object, ...], JaxPool] = {}
        if self.args and not is_factory:
            raise TolmanError(
                f"env_args are arguments for a factory, and {self.name} is already made. Give its "
                "class."
            )
        if self.renders and is_factory:
            self.args["render_mode"] = render_mode
        if self.renders and self.spec and registry.draws_with_pygame(self.spec):
            import_extra("pygame", "render")
        if any(isinstance(value, str) for value in (args or {}).values()):
            constructor = registry.constructor_of(self.spec) if self.spec else found
            check_text(constructor, args or {}, self._attempt, self.name)

    @cached_property
    def first_env(self) -> Any:
        """The first environment that is made. It is inspected, and then joins the first pool."""
        if self._factory is None and self._template is None:
            return factories.wrap(self._instance, self.wrappers, self.name, self._as_game)
        self._unused.append(self._env_fn())
        return self._unused[0]

    @property
    def kind(self) -> factories.Kind:
        return factories.kind_of(self.first_env, self.name)

    @cached_property
    def spaces(self) -> Spaces:
        if self.is_game:
            return self.first_env.spaces
        return convert_spaces(*self._gymnasium_spaces, self.ignore_keys)

    @property
    def is_game(self) -> bool:
        return isinstance(self.first_env, Game)

    @cached_property
    def layers(self) -> list[inspection.Layer]:
        """Its wrappers and itself, outermost first, and then those of a vector's first member."""
        outer = inspection.layers_of(self.first_env)
        self._inspected += inspection.extra_member(outer[-1])
        members = inspection.members_of(self.first_env) or self._inspected
        return outer + (inspection.layers_of(members[0]) if members else [])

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
    def is_known_independent(self) -> bool:
        """Whether each episode depends on its seed alone, whichever copy plays it, and when."""
        is_known = self.spec and registry.is_known_independent(self.spec) and not self.wrappers
        return bool(is_known) or self.kind == "jax"

    @property
    def fixed_num_envs(self) -> int | None:
        """How many environments a pool must have, where Tolman cannot choose."""
        if self.kind == "vector":
            return self.first_env.num_envs
        return 1 if self.is_only_instance else None

    @property
    def transforming_wrappers(self) -> list[str]:
        """The wrappers that change observations or actions, which a policy file does not hold."""
        return inspection.transforming_wrappers(self.layers)

    @property
    def time_limit(self) -> int | None:
        """The most steps in an episode, as far as the environment declares it."""
        declared = inspection.declared_time_limit(self.layers)
        if declared is None and self.spec is not None and registry.is_atari(self.spec):
            return atari.EPISODE_FRAMES // int(np.min(self.args.get("frameskip", atari.FRAME_SKIP)))
        return declared

    def attribute(self, name: str) -> Any:
        """An attribute of the environment, a wrapper or a vector's first member, or `None`."""
        return inspection.find_attribute(self.layers, name)

    def read_like(self, trained: Spaces, keeps_keys: bool = False) -> None:
        """Read observations as a policy with these spaces did when it was trained.

        The keys that it did not see are left out. With `keeps_keys`, only `ignore_keys` are.
        """
        if self.is_game:
            return
        if self._was_grey(trained):
            self.args["obs_type"] = "grayscale"
            self.forget_first_env()
        observation, action = self._gymnasium_spaces
        unknown = keys_unknown_to(trained.observation, observation)
        ignored = self.ignore_keys if keeps_keys else list(unknown)
        spaces = with_sets_of(trained, convert_spaces(observation, action, ignored))
        self.spaces = with_images_of(trained, spaces)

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
                self._compiled[key] = JaxPool(self.first_env, self.spaces, size, tracked)
            return self._compiled[key]
        spaces, borrowed, size = self.spaces, self.is_only_instance, self.fixed_num_envs or size
        if self.kind == "vector":
            return VectorEnvPool(self.make(), spaces, tracked, borrowed)
        if workers:
            env_fn = self.worker_env_fn
            return WorkerPool(env_fn, spaces, size, workers, tracked, timeout, self.cluster)
        return SerialPool(self.make, spaces, range(size), size, tracked, borrowed)

    def make(self) -> Any:
        """An environment of the caller's own, unless `is_only_instance`."""
        first_env = self.first_env
        if self.is_only_instance or self._unused:
            self._unused.clear()
            return first_env
        factories.require_distinct([first_env, env := self._env_fn()])
        return env

    def close(self) -> None:
        """Close the environments that were made for inspection, and that no pool has taken."""
        for envs in (self._unused, self._inspected):
            while envs:
                getattr(envs.pop(), "close", lambda: None)()

    def forget_first_env(self) -> None:
        """Have the next pool begin with an environment that has never been used."""
        self.close()
        for name in ("first_env", "layers"):
            vars(self).pop(name, None)

    def _was_grey(self, trained: Spaces) -> bool:
        """Whether it is an Atari game from a release that gave grey frames for `"rgb"`."""
        if not (self.spec and registry.is_atari(self.spec) and self.args.get("obs_type") == "rgb"):
            return False
        shape = getattr(trained.observation, "shape", None)
        return shape is not None and self._gymnasium_spaces[0].shape == (*shape, 3)

    def _attempt(self, args: Mapping[str, Any]) -> None:
        """Make the environment with other arguments, and take one step."""
        other = copy.copy(self)
        other.args, other._unused, other._compiled = {**self.args, **args}, [], {}
        with closing(other), closing(other.open_pool(1)) as pool:
            mask = pool.reset(0).mask
            pool.step(random_actions(pool.spaces, mask, pool.size, np.random.default_rng(0)))

    @property
    def _gymnasium_spaces(self) -> tuple[gymnasium.Space[Any], gymnasium.Space[Any]]:
        env, prefix = self.first_env, "single_" if self.kind == "vector" else ""
        return getattr(env, f"{prefix}observation_space"), getattr(env, f"{prefix}action_space")

    @property
    def worker_env_fn(self) -> Callable[[], Any]:
        """A function that makes the environment in another process."""
        return functools.partial(_make_in_worker, self.registrations, self._env_fn)

    @property
    def _env_fn(self) -> Callable[[], Any]:
        factory = self._factory or functools.partial(copy.deepcopy, self._template)
        if self.spec and registry.is_compiled(self.spec) and not (self.wrappers or self.renders):
            factory = resolve(self.spec.kwargs["pure"])
        return functools.partial(
            factories.make, factory, self.args, self.wrappers, self.name, self._as_game
        )

    @property
    def _as_game(self) -> factories.Wrapper:
        return functools.partial(
            as_game, ignore_keys=self.ignore_keys, reads_state=self.reads_state
        )

    @cached_property
    def _template(self) -> Any:
        env: Any = self._instance
        if factories.is_game(env):
            try:
                return copy.deepcopy(env)
            except Exception as error:
                cure = "Give the function that makes it."
                raise TolmanError(f"{self.name} cannot be copied ({error}). {cure}") from None
        can_copy = isinstance(env, gymnasium.Env) and factories.kind_of(env, self.name) == "single"
        return checked_copy(env) if can_copy else None


def _make_in_worker(registrations: list[EnvSpec], env_fn: Callable[[], Any]) -> Any:
    registry.register(registrations)
    return env_fn()
