"""What a run is to be, and the parts that carry it out. All that can be refused is refused here."""

import re
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from gymnasium.envs.registration import EnvSpec

from tolman.agents.off_policy.replay_agent import as_agent
from tolman.core.protocols import Agent, Learner
from tolman.core.records import START
from tolman.core.settings import changed, field_names
from tolman.envs.factories import name_of
from tolman.envs.pools.compiled import JaxPool
from tolman.envs.pools.pool import Pool
from tolman.envs.source import EnvSource
from tolman.envs.spaces import require_same_spaces
from tolman.ops.draws import as_key, key_bits
from tolman.remote.cluster import Cluster
from tolman.runtime.errors import TolmanError, warn
from tolman.runtime.spaces import Spaces
from tolman.runtime.trees import Tree
from tolman.training.learning import Learning
from tolman.training.loops.compiled import CompiledLoop
from tolman.training.loops.host import HostLoop
from tolman.training.loops.loop import Loop, first_state
from tolman.training.loops.machine import use_compile_cache
from tolman.training.seeds import Stream, first_episode_seed, random_stream
from tolman.training.setup import config, presets
from tolman.training.setup.options import Plan
from tolman.training.storage.logs import event_writer
from tolman.training.storage.warm_start import inherit
from tolman.training.trainer import Validation


@dataclass(frozen=True)
class Design:
    plan: Plan
    agent: Any
    """An `Agent` or a `Learner`."""
    source: EnvSource

    @classmethod
    def fitted(cls, plan: Plan, agent: Any, source: EnvSource) -> Self:
        """With the plan's intervals worked out, and the agent's size fitted to the source."""
        if isinstance(agent, type) or not isinstance(agent, (Agent, Learner)):
            cure = "Give a name, 'ppo', or tolman.PPO(...)."
            raise TolmanError(f"{agent!r:.60} is not an agent. {cure}")
        if (size := source.fixed_num_envs) not in (None, as_agent(agent).num_envs):
            if "num_envs" not in field_names(agent):
                raise TolmanError(f"{source.name} is {size} environments. Set num_envs to that.")
            agent = changed(agent, num_envs=size)
        if source.cluster is not None and not plan.workers:
            plan = plan.replace(workers=min(as_agent(agent).num_envs, source.cluster.cpus))
        return cls(plan.with_intervals(), agent, source)

    @property
    def stem(self) -> str:
        """A name for a folder."""
        name = f"{presets.agent_name(self.agent)}-{self.source.name}"
        return re.sub(r"[^\w.-]+", "-", name).strip("-")[:80]

    @property
    def origin(self) -> dict[str, Any]:
        """What a policy file says of its training."""
        is_plain = self.source.spec and not (self.plan.env_args or self.plan.wrappers)
        return {
            "algorithm": presets.agent_name(self.agent),
            "env": self.source.id if is_plain else None,
            "outside_policy": self.source.transforming_wrappers,
        }

    @cached_property
    def registrations(self) -> list[EnvSpec]:
        """What another process needs in order to make the environments."""
        if self.plan.eval_env is None:
            return self.source.registrations
        with closing(self.plan.eval_source()) as other:
            return self.source.registrations + other.registrations

    def with_seed(self, seed: int) -> Self:
        return replace(self, plan=self.plan.replace(seed=seed))

    def table(self, record: Mapping[str, Any]) -> dict[str, Any]:
        """`environment` tells apart those that were given as objects, and so have no name."""
        made = next((x.id for x in self.source.registrations), name_of(self.source.first_env))
        record = {**record, "environment": made}
        return config.run_table(presets.agent_name(self.agent), self.plan, self.agent, record)

    @contextmanager
    def assembled(self, is_fresh: bool = True) -> Iterator[tuple[Learning, Validation]]:
        use_compile_cache()
        if self.plan.tensorboard:
            event_writer()
        plan, agent, validation = self.plan, as_agent(self.agent), self._validation()
        opening = agent.num_envs, list(plan.track), plan.workers, plan.worker_timeout
        with closing(validation.source), closing(self.source.open_pool(*opening)) as pool:
            loop = self._loop(agent, pool, is_fresh)
            self._forewarn(agent, loop)
            yield Learning(plan, agent, loop), validation

    def rehearse(self) -> None:
        """Meet whatever a run would be refused for, without one."""
        with self.assembled():
            pass

    def _loop(self, agent: Agent, pool: Pool | JaxPool, is_fresh: bool) -> Loop:
        plan, name = self.plan, self.source.name

        def init(spaces: Spaces) -> Tree:
            key = as_key(key_bits(random_stream(plan.seed, Stream.WEIGHTS)))
            state = first_state(agent, self.source, key, spaces)
            if is_fresh and plan.start_from is not None:
                return inherit(agent, state, plan.start_from, name)
            return state

        seed = first_episode_seed(plan.seed, Stream.TRAINING)
        if isinstance(pool, JaxPool):
            return CompiledLoop(agent, pool, name, init, seed, plan.devices)
        if plan.devices > 1:
            raise TolmanError(f"devices needs a JAX environment, and {name} is not. Use workers.")
        return HostLoop(agent, pool, name, init, seed)

    def _validation(self) -> Validation:
        plan, source = self.plan, self.source
        is_shared = (plan.eval_env is None or plan.eval_env is plan.env) and not plan.eval_env_args
        elsewhere = source if is_shared else plan.eval_source(cluster=source.cluster)
        found = Validation(elsewhere, is_shared and source.is_only_instance)
        if plan.eval_every:
            require_same_spaces(source.spaces, found.source.spaces, "the validation environment")
            if found.only_at_end:
                warn(f"{source.name} is evaluated only at the end. Give a factory, or an eval_env.")
        return found

    def _forewarn(self, agent: Agent, loop: Loop) -> None:
        if agent.policy(loop.state, START).network.torso is not None:
            warn(
                "A policy file holds no code, so this run's will need your torso to act: "
                "tolman.load(path, torso=...)."
            )
        if self.source.is_only_instance and self.source.kind == "single":
            warn(
                f"This {self.source.name} cannot be copied faithfully, so it is the only "
                "environment. Give its class or a factory to run several."
            )


@dataclass(frozen=True)
class Request:
    """What the user asked for. If `agent` is a name, `settings` are laid over its preset."""

    agent: Any
    settings: Mapping[str, Any]
    options: Mapping[str, Any]

    @contextmanager
    def designed(self, cluster: Cluster | None = None) -> Iterator[Design]:
        plan, agent = Plan(**self.options), self.agent
        with closing(plan.source(cluster)) as source:
            if isinstance(agent, str):
                agent = presets.build_preset(agent, source, self.settings)
            tuned = presets.tuned_for(presets.agent_name(agent), source)
            steps = self.options.get("steps", tuned.get("steps", plan.steps))
            yield Design.fitted(plan.replace(steps=steps), agent, source)
