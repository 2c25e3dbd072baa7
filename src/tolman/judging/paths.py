"""Where an evaluation's first episodes went, for a picture of the maze."""

from pathlib import Path

import numpy as np

from tolman.core.protocols import ACHIEVED, DESIRED
from tolman.envs.adapters.goal_task import has_goals, motion_of
from tolman.envs.pools.pool import Observations
from tolman.envs.source import EnvSource
from tolman.envs.tasks.layouts import squares
from tolman.runtime.errors import TolmanError
from tolman.runtime.model.network import Proposal
from tolman.runtime.trees import Tree, stack


class Paths:
    _is_first = True

    def __init__(self, source: EnvSource, file: Path) -> None:
        if file.suffix.lower() != ".png":
            raise TolmanError(f"Cannot draw paths in {file}. Give a name that ends in .png.")
        space = source.spaces.observation[ACHIEVED] if has_goals(source) else None
        if space is None or len(space.shape) != 1 or space.shape[0] < 2:
            raise TolmanError(
                f"paths draws the first two coordinates of {ACHIEVED!r}, and {source.name} has no "
                "such goals. Use it on a maze, or wrap the environment in tolman.envs.GoalWrapper."
            )
        self._file, self._title, self._walls = file.expanduser(), source.name, _walls(source)
        self._steps: list[Tree] = []
        self._is_offset = motion.is_offset if (motion := motion_of(source)) else False

    def watch(self, seen: Observations, proposal: Proposal, playing: np.ndarray) -> None:
        if self._is_first:
            obs = seen.obs
            goal = obs[DESIRED] + self._is_offset * obs[ACHIEVED]
            self._steps.append((playing, obs[ACHIEVED], goal, proposal.extras.get("subgoal")))

    def next_round(self) -> None:
        self._is_first = False

    def close(self) -> None:
        pass

    def finish(self) -> None:
        from tolman.charts.mazes import Route, draw_paths

        playing, *series = stack(self._steps)
        tracks = [
            Route(*(None if x is None or x.shape[2] < 2 else x[steps, env, :2] for x in series))  # type: ignore[arg-type]
            for env, steps in enumerate(playing.T)
        ]
        draw_paths(self._walls, tracks, self._title, self._file)


def _walls(source: EnvSource) -> np.ndarray:
    """An environment's own `walls`, or those of a Gymnasium-Robotics maze."""
    if hasattr(maze := source.attribute("maze"), "cell_rowcol_to_xy"):
        cells = np.argwhere(np.array(maze.maze_map, object) == 1)
        return squares(np.array([maze.cell_rowcol_to_xy(x) for x in cells]), maze.maze_size_scaling)
    walls = source.attribute("walls")
    return walls if isinstance(walls, np.ndarray) and walls.shape[1:] == (4,) else np.zeros((0, 4))
