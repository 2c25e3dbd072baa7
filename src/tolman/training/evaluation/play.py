"""Playing whole episodes with a policy's best actions, or with a hand-written rule."""

import inspect
import math
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Protocol

import numpy as np
from pydantic import BeforeValidator

from tolman.core.settings import Count, Seed, Settings, Whole
from tolman.envs.pools.pool import Pool
from tolman.envs.pools.validation import SUCCESS
from tolman.envs.source import EnvSource
from tolman.envs.spaces import require_same_spaces
from tolman.remote.host import WORKER_TIMEOUT
from tolman.runtime.errors import SpaceError, TolmanError, warn
from tolman.runtime.model.network import Proposal
from tolman.runtime.policy import Policy
from tolman.runtime.spaces import Spaces, member, read
from tolman.runtime.trees import Tree, leaves, stack, tree_map
from tolman.training.evaluation.episodes import Episodes, Steps
from tolman.training.evaluation.paths import Paths
from tolman.training.evaluation.video import VideoWriter
from tolman.training.loops.acting import Stepper, stepper
from tolman.training.random_streams import Stream, first_episode_seed
from tolman.training.setup.options import Reduction, absolute

if TYPE_CHECKING:
    from tolman.envs.pools.compiled import JaxPool

SIDE_BY_SIDE = 16
STEP_LIMIT = 10_000
"""Where episodes are cut in an environment that declares no time limit."""

_HELD_STEPS = 128  # A pool keeps every observation until it is drained.


@dataclass(frozen=True)
class Evaluation:
    """One number for each episode, in the order of their seeds."""

    returns: list[float]
    lengths: list[int]
    tracked: dict[str, list[float]]
    """The tracked `info` values that the environment gave, `success` among them."""

    @property
    def mean_return(self) -> float:
        return float(np.mean(self.returns))

    @property
    def ci95(self) -> tuple[float, float]:
        """Student's 95% interval for the mean return; NaN after a single episode."""
        from scipy.special import stdtrit

        if (count := len(self.returns)) < 2:
            return math.nan, math.nan
        reach = float(stdtrit(count - 1, 0.975) * np.std(self.returns, ddof=1) / math.sqrt(count))
        return self.mean_return - reach, self.mean_return + reach

    @property
    def success_rate(self) -> float | None:
        """The share of episodes whose last word on `success` or `is_success` was yes."""
        said = self.tracked.get(SUCCESS)
        return None if said is None else float(np.mean(np.nan_to_num(said)))

    @property
    def means(self) -> dict[str, float]:
        """The mean `return` and `length`, and that of each tracked value."""
        means = {name: float(np.nanmean(values)) for name, values in self.tracked.items()}
        means |= {} if self.success_rate is None else {SUCCESS: self.success_rate}
        return {"return": self.mean_return, "length": float(np.mean(self.lengths)), **means}

    def __repr__(self) -> str:
        low, high = self.ci95
        interval = f", 95% interval {low:.5g} to {high:.5g}" if len(self.returns) > 1 else ""
        others = "".join(f"; {k} {v:.4g}" for k, v in self.means.items() if k != "return")
        episodes = f"{len(self.returns)} episode{'s' * (len(self.returns) > 1)}"
        return f"Mean return {self.mean_return:.5g} over {episodes}{interval}{others}"


class EvaluationOptions(Settings):
    """How to evaluate."""

    episodes: Count
    seed: Seed
    max_steps: Count | None = None
    track: dict[str, Reduction] = {}  # noqa: RUF012
    workers: Whole = 0
    worker_timeout: float = WORKER_TIMEOUT
    stream: Stream = Stream.TEST
    paths: Annotated[Path | None, BeforeValidator(absolute)] = None
    video: Annotated[Path | None, BeforeValidator(absolute)] = None

    def render_mode(self, in_window: bool) -> str | None:
        return "rgb_array" if self.video else "human" if in_window else None


class Recorder(Protocol):
    """Something that makes a file of the episodes."""

    def add(self, obs: Tree, extras: Tree, playing: np.ndarray) -> None: ...
    def next_round(self) -> None: ...
    def finish(self) -> None: ...
    def close(self) -> None: ...


def play(
    player: Policy | Callable[..., Any], source: EnvSource, options: EvaluationOptions
) -> Evaluation:
    """Episode number `i` has the same seed whoever plays it, so results can be paired."""
    # A rule may keep state of its own, and a window shows one environment.
    most = SIDE_BY_SIDE if isinstance(player, Policy) and not source.renders else 1
    size = math.ceil(options.episodes / math.ceil(options.episodes / most))
    limit = options.max_steps or source.time_limit or STEP_LIMIT
    seed, rounds, cut = first_episode_seed(options.seed, options.stream), [], 0
    with ExitStack() as stack:
        asked: list[tuple[Any, Path | None]] = [
            (Paths, options.paths),
            (VideoWriter, options.video),
        ]
        recorders = [stack.enter_context(closing(x(source, file))) for x, file in asked if file]
        opening = size, list(options.track), options.workers, options.worker_timeout
        pool = stack.enter_context(closing(source.open_pool(*opening)))
        if isinstance(player, Policy):
            require_same_spaces(player.network.spaces, pool.spaces, source.name)
        # Each environment plays one episode a round. Taking whichever end first favours short ones.
        for first in range(0, options.episodes, pool.size):
            try:
                steps, unfinished = _round(player, pool, seed + first, limit, recorders)
            except SpaceError as error:
                raise error.at(f"of {source.name}, in evaluation") from None
            rounds.append(Episodes(pool.size, options.track).add(steps))
            cut += int(unfinished[: options.episodes - first].sum())
        for recorder in recorders:
            recorder.finish()
    if cut:
        cure = " Give the environment a time limit, or set max_steps (eval_max_steps)."
        warn(
            f"{cut} of {options.episodes} evaluation episodes had not ended after {limit:,} steps, "
            f"and were cut.{'' if options.max_steps else cure}"
        )
    return _summarise(tree_map(lambda *parts: np.concatenate(parts)[: options.episodes], *rounds))


def _round(
    player: Policy | Callable[..., Any], pool: "Pool | JaxPool", seed: int, limit: int,
    recorders: list[Recorder],
) -> tuple[Steps, np.ndarray]:  # fmt: skip
    view, playing, parts = pool.reset(seed, evaluating=True), np.ones(pool.size, bool), []
    if isinstance(player, Policy):
        act, memory = stepper(player, view, False), player.network.initial_memory(pool.size)
    else:
        act, memory = _rule_stepper(player, pool.spaces), {}
    for time in range(1, limit + 1):
        proposal, memory = act(*view, memory, None)
        for recorder in recorders:
            recorder.add(view.obs, proposal.extras, playing)
        view, ends = pool.step(proposal.action)
        playing = playing if ends is None else playing & ~ends
        is_over = time == limit or not playing.any()
        if is_over or time % _HELD_STEPS == 0:
            outcome, valid = pool.take_transitions()
            parts.append(Steps(outcome.reward, outcome.done, valid, outcome.tracked or {}))
        if is_over:
            break
    for recorder in recorders:
        recorder.next_round()
    steps: Steps = tree_map(lambda *pieces: np.concatenate(pieces), *parts)
    steps.done[-1] = True
    return steps._replace(valid=np.cumsum(steps.done, axis=0) == steps.done), playing


def _rule_stepper(rule: Callable[..., Any], spaces: Spaces) -> Stepper:
    """A rule sees one observation at a time, and the flat mask if it takes a second argument."""
    if not callable(rule):
        raise TolmanError(f"Cannot evaluate {rule!r:.60}. Give an actor, or a function of obs.")
    parameters = list(inspect.signature(rule).parameters.values())
    needed = [x.name for x in parameters[1:] if x.default is x.empty or x.name == "mask"]
    takes_mask = bool(needed) and parameters[1].kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD

    def decide(obs: Tree, mask: np.ndarray | None) -> Tree:
        action = rule(obs, mask) if takes_mask else rule(obs)
        read(spaces.action, action, name="The rule's action")
        return tree_map(lambda leaf, x: np.asarray(x, leaf.dtype), spaces.action, action)

    def step(stored: Tree, mask: Any, memory: Tree, rng: object) -> tuple[Proposal, Tree]:
        obs = tree_map(lambda leaf, x: leaf.restore(x), spaces.observation, stored)
        masks = [None] * len(leaves(obs)[0]) if mask is None else mask
        actions = [decide(member(spaces.observation, obs, i), x) for i, x in enumerate(masks)]
        return Proposal(stack(actions), None, None, {}), memory

    return step


def _summarise(columns: Mapping[str, np.ndarray]) -> Evaluation:
    tracked = {name: x.tolist() for name, x in columns.items() if not np.isnan(x).all()}
    returns, lengths = tracked.pop("return"), tracked.pop("length")
    return Evaluation(returns, [int(length) for length in lengths], tracked)
