"""Evaluating a policy's best actions, or a hand-written rule, on episodes that seeds fix."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from tolman.core.settings import Count, Seed, Settings
from tolman.envs.source import EnvSource
from tolman.runtime.errors import warn
from tolman.runtime.policy import Policy
from tolman.training.evaluation.paths import Paths
from tolman.training.evaluation.result import Evaluation
from tolman.training.evaluation.rules import Rule
from tolman.training.evaluation.runner import SIDE_BY_SIDE, EpisodeRunner
from tolman.training.evaluation.video import VideoWriter
from tolman.training.random_streams import Stream, first_episode_seed
from tolman.training.setup.options import Track, absolute


class EvaluationOptions(Settings):
    """How to evaluate."""

    episodes: Count
    seed: Seed
    max_steps: Count | None = None
    track: Track = {}  # noqa: RUF012
    paths: Annotated[Path | None, BeforeValidator(absolute)] = None
    video: Annotated[Path | None, BeforeValidator(absolute)] = None

    def render_mode(self, in_window: bool) -> str | None:
        return "rgb_array" if self.video else "human" if in_window else None


def play(
    player: Policy | Callable[..., Any], source: EnvSource, options: EvaluationOptions
) -> Evaluation:
    """Episode number `i` is the same whoever plays it, so results can be paired.

    An environment may keep state across resets, such as the next day of a data set. So one copy
    plays all the episodes in order, unless the environment is known to keep none.
    """
    with closing(source), ExitStack() as stack:
        if isinstance(player, Policy):
            source.read_like(player.network.spaces)
        is_batched = isinstance(player, Policy) and source.is_known_independent
        size = min(options.episodes, SIDE_BY_SIDE) if is_batched and not source.renders else 1
        asked: dict[Any, Path | None] = {Paths: options.paths, VideoWriter: options.video}
        recorders = [stack.enter_context(closing(x(source, y))) for x, y in asked.items() if y]
        seed = first_episode_seed(options.seed, Stream.TEST)
        runner = EpisodeRunner(source, seed, size, options.track, options.max_steps)
        stack.enter_context(closing(runner))
        player_or_rule = player if isinstance(player, Policy) else Rule(player)
        result = runner.run(player_or_rule, options.episodes, recorders=recorders)
        for recorder in recorders:
            recorder.finish()
    for key in options.track.keys() - result.tracked.keys():
        warn(f"track names {key!r}, but the episodes' info never had that key.")
    return result
