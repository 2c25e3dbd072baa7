"""Everything that defines a run."""

import os
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from tolman.core.settings import Count, Few, NonNegative, Seed, Settings, Total, Whole
from tolman.envs.pools.pool import WORKER_TIMEOUT
from tolman.envs.pools.validation import SUCCESS
from tolman.envs.source import EnvSource
from tolman.remote.cluster import Cluster
from tolman.runtime.errors import TolmanError, suggest
from tolman.runtime.io.files import expanded
from tolman.training.evaluation.episodes import Reduction

EVALUATIONS = 10
ROWS = 500
Steps = Annotated[int, Field(ge=1, le=10**15)]


def absolute(path: Any) -> Any:
    """A path that holds wherever an environment moves the working directory; else as it is."""
    return str(expanded(path).absolute()) if isinstance(path, (str, os.PathLike)) else path


class Plan(Settings):
    """The options of `tolman.train`, which are also the top of `config.toml`."""

    env: Any
    """A Gymnasium id, `module:factory`, a class, an instance, a vector or a JAX environment."""
    steps: Steps = 100_000
    """Environment steps in all. A run stops at the first iteration's end at or past this."""
    seed: Seed = 0
    """The one source of all of the run's randomness."""
    env_args: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for the environment's factory."""
    wrappers: tuple[Any, ...] = ()
    """Functions from an environment to a wrapped one, or their `module:name`, innermost first."""
    workers: Annotated[int, Field(ge=0, le=1024)] = 0
    """Processes that step the environments; 0 steps them in this one."""
    worker_timeout: Annotated[float, Field(gt=0, le=86_400)] = WORKER_TIMEOUT
    """Seconds that a worker may take over one step before it counts as hung."""
    worker_restarts: Whole = 0
    """How many times to replace a worker that dies or hangs, before giving up."""
    devices: Few = 1
    """How many of JAX's devices share out the environments, in the compiled loop."""
    start_from: Annotated[str | None, BeforeValidator(absolute)] = None
    """A run's folder or a policy file to begin from, in place of fresh weights."""
    eval_env: Any = None
    """The validation environment; by default another of `env`."""
    eval_env_args: dict[str, Any] = Field(default_factory=dict)
    """The validation environment's arguments. Without `eval_env`, they are laid over `env_args`."""
    eval_every: Total | None = None
    """Steps between evaluations; by default a tenth of the run. 0 turns all evaluation off."""
    eval_episodes: Count = 10
    """Episodes in each evaluation."""
    eval_max_steps: Count | None = None
    """Where an evaluation episode is cut; by default the declared time limit, or else 10,000."""
    track: dict[str, Reduction] = Field(default_factory=dict)
    """`info` keys to report, each with how to reduce it over an episode."""
    best_by: str = "return"
    """Whose highest evaluation makes `best.npz`: `return`, `length`, `success` or a tracked key."""
    target_return: float | None = None
    """Stop once an evaluation's mean return reaches this."""
    log_every: Steps | None = None
    """Steps between rows of `metrics.jsonl`; by default a 500th of the run."""
    tensorboard: bool = False
    """Also write the rows as TensorBoard's events."""
    checkpoint_every: NonNegative = 60.0
    """Seconds between checkpoints."""

    def source(self, cluster: Cluster | None = None) -> EnvSource:
        return EnvSource(self.env, self.env_args, self.wrappers, cluster=cluster)

    def eval_source(
        self, render_mode: str | None = None, cluster: Cluster | None = None
    ) -> EnvSource:
        env, args = self.eval_env, self.eval_env_args
        env, args = (self.env, self.env_args | args) if env is None else (env, args)
        return EnvSource(env, args, self.wrappers, render_mode, cluster)

    def with_intervals(self) -> Self:
        """With the defaults that follow `steps` worked out, so that more steps leave them alone."""
        every = max(1, self.steps // EVALUATIONS) if self.eval_every is None else self.eval_every
        return self.replace(
            eval_every=every, log_every=self.log_every or max(1, self.steps // ROWS)
        )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if taken := self.track.keys() & {"return", "length"}:
            raise TolmanError(f"track cannot take {taken.pop()!r}, which is always reported.")
        scores = ["return", "length", SUCCESS, *self.track]
        if self.best_by not in scores:
            cure = f"Add it to track. {suggest(self.best_by, scores)}"
            raise TolmanError(f"best_by is {self.best_by!r}, which is not tracked. {cure}")
        if self.target_return is not None and self.eval_every == 0:
            raise TolmanError("target_return needs evaluations: set eval_every above 0.")
        return self
