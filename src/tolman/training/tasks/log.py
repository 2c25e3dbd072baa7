"""A task that learns from recorded episodes alone. Any environment only evaluates."""

import zlib
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from tolman.agents.complete import complete
from tolman.core.protocols import Agent, Learner
from tolman.data.episodes import Episodes, in_pieces
from tolman.data.fitting import in_spaces
from tolman.data.labels import MOST_LABELS
from tolman.data.members import dotted_names
from tolman.judging.estimator import LogJudge
from tolman.judging.naming import OBJECT
from tolman.ops.precision import require_distinct_rewards
from tolman.runtime.errors import TolmanError, suggest, warn
from tolman.runtime.labels import Labelled
from tolman.runtime.trees import Tree, leaves
from tolman.training.loops.loop import first_state
from tolman.training.loops.recorded import RecordedLoop, filled, size_with
from tolman.training.settings.options import RunOptions
from tolman.training.starts.warm_start import warm_start
from tolman.training.tasks.judges import simulator_judging
from tolman.training.tasks.simulator import deployed
from tolman.training.tasks.task import Judging, Learning, Task

HELD_OUT = 0.2
"""The share of the episodes that a run without an environment keeps for its estimates."""
_MOST_HELD_OUT, _LEAST_STEPS, _LEAST_EPISODES = 50_000, 100, 10
_FEWEST_UPDATES, _MOST_UPDATES = 10_000, 100_000


class Split(NamedTuple):
    training: Episodes
    held_out: Episodes | None


@dataclass(frozen=True, eq=False)
class LogTask(Task):
    episodes: Episodes
    training: Episodes | None = None
    held_out: Episodes | None = None
    """Without an environment, the episodes on which the return is estimated."""
    gamma: float = 1.0
    end: int | None = None
    """The length of an episode whose observation shows its clock."""

    def fit(
        self, options: RunOptions, agent: Agent | Learner, given: Collection[str]
    ) -> tuple[RunOptions, Agent | Learner]:
        require_distinct_rewards(self.episodes.rewards)
        usual = int(np.clip(round(self.episodes.steps / 3, -3), _FEWEST_UPDATES, _MOST_UPDATES))
        steps, every = options.steps if "steps" in given else usual, options.eval_every
        if self.source is None:
            every = _estimate_every(steps if every is None else every, self.episodes)
        budget = options.eval_budget if "eval_budget" in given else None
        return options.replace(steps=steps, eval_every=every, eval_budget=budget), agent

    def prepare(
        self, options: RunOptions, agent: Agent | Learner, is_new: bool
    ) -> tuple[Self, RunOptions, Agent | Learner]:
        training, held_out = split(self.episodes, options)
        replay = complete(agent).replay
        assert replay is not None
        gamma, horizon = replay.settings.gamma, replay.settings.episode_horizon
        end = horizon if replay.settings.time_aware else None
        task = replace(self, training=training, held_out=held_out, gamma=gamma, end=end)
        return task, options, agent

    @contextmanager
    def learning(
        self, options: RunOptions, agent: Agent | Learner, is_new: bool, steps: int
    ) -> Iterator[Learning]:
        episodes = self.training or self.episodes
        whole = complete(agent, size_with_data=size_with(episodes, agent, collects=False))
        state = first_state(whole, self.source, options.seed, episodes.spaces)
        if is_new and options.start_from is not None:
            state = warm_start(whole, state, options.start_from, self.name)
        if is_new:
            state = filled(state, whole, episodes, episodes.spaces)
        loop = RecordedLoop(whole, state, episodes.steps, options.tracked)
        yield Learning(loop, partial(deployed, whole, list))

    def judging(self, options: RunOptions) -> AbstractContextManager[Judging]:
        if self.source is not None:
            return simulator_judging(self.source, options)
        assert self.held_out is not None
        judge = LogJudge(self.held_out, self.gamma, options.seed, self.end)
        return nullcontext(Judging(lambda *_: judge))

    def announcement(self, options: RunOptions) -> list[str]:
        steps = (self.training or self.episodes).steps
        updates = "its" if options.time else f"{options.steps:,}"
        first = f"It makes {updates} updates on {steps:,} recorded steps."
        if self.held_out is None:
            return [first, *super().announcement(options)]
        return [first, f"Another {self.held_out.steps:,} are held out, to estimate its return."]


def read_data(options: RunOptions) -> Episodes | None:
    if options.data is None:
        if options.data_args:
            raise TolmanError(
                "data_args says how to read data. Give data too, or leave data_args out."
            )
        return None
    from tolman.data.reading import read_any

    episodes = read_any(options.data, options.data_args)
    if options.has_environment:
        return episodes
    if options.ignore_keys:
        seen = _without(episodes.spaces.observation, options.ignore_keys)
        episodes = in_spaces(episodes, replace(episodes.spaces, observation=seen))
    _require_few_labels(episodes.spaces.observation)
    return episodes


def data_origin(options: RunOptions, episodes: Episodes) -> object:
    """What `config.toml` says of the data: its path, or enough to tell it from other data."""
    if isinstance(options.data, str):
        return options.data
    checksum = zlib.crc32(episodes.rewards.tobytes() + episodes.lengths.tobytes())
    return {OBJECT: type(options.data).__name__, "steps": episodes.steps, "checksum": checksum}


def split(episodes: Episodes, options: RunOptions) -> Split:
    """The same episodes are held out whatever the seed. Long ones are first cut into pieces."""
    if options.has_environment or not options.is_evaluated:
        return Split(episodes, None)
    if len(episodes) < _LEAST_EPISODES or episodes.lengths.max() > _MOST_HELD_OUT // 5:
        episodes = in_pieces(episodes, min(episodes.steps // 20, _MOST_HELD_OUT // 10))
    order = np.random.default_rng(0).permutation(len(episodes))
    fitting = int((episodes.lengths[order].cumsum() <= _MOST_HELD_OUT).sum())
    count = min(round(HELD_OUT * len(episodes)), fitting)
    return Split(episodes[np.sort(order[count:])], episodes[np.sort(order[:count])])


def _estimate_every(every: int, episodes: Episodes) -> int:
    if every and episodes.steps < _LEAST_STEPS:
        warn(
            f"The data has {episodes.steps} steps, which is too few to estimate a policy's return."
        )
        return 0
    return every if episodes.rewards.any() else 0


def _require_few_labels(space: Tree) -> None:
    """A Minari dataset's text may be different in every step."""
    for name, leaf in zip(dotted_names(space), leaves(space), strict=True):
        if isinstance(leaf, Labelled) and leaf.size > MOST_LABELS:
            raise TolmanError(
                f"The data's {name or 'observation'!r} is text with {leaf.size:,} values, past the "
                f"limit of {MOST_LABELS:,}. Leave it out, with ignore_keys (--ignore-key)."
            )


def _without(space: Tree, keys: tuple[str, ...]) -> Tree:
    def kept(part: Tree, prefix: str) -> Tree:
        if not isinstance(part, dict):
            return part
        return {k: kept(x, f"{prefix}{k}.") for k, x in part.items() if f"{prefix}{k}" not in keys}

    names = list(dotted_names(space))
    for key in keys:
        if not any(f"{name}.".startswith(f"{key}.") for name in names):
            cure = suggest(key, names)
            raise TolmanError(f"ignore_keys has {key!r}, which the data lacks. {cure}")
    if not leaves(rest := kept(space, "")):
        raise TolmanError("ignore_keys leaves nothing of the observation. Ignore fewer keys.")
    return rest
