"""Environments of every kind behind one interface. Importing this registers the `tolman/` ids."""

import gymnasium

from tolman.envs.adapters.goal_wrapper import GoalWrapper
from tolman.envs.sets import Pick, as_set
from tolman.envs.simulators.fmu import FMU
from tolman.envs.simulators.simulation import Simulation

__all__ = ["FMU", "GoalWrapper", "Pick", "Simulation", "as_set"]

_PURE = {
    "CartPole-v1": "classic:CartPole",
    "Pendulum-v1": "classic:Pendulum",
    "Acrobot-v1": "classic:Acrobot",
    "PointMaze-v0": "point_maze:PointMaze",
}

for _name, _pure in _PURE.items():
    gymnasium.register(
        f"tolman/{_name}",
        entry_point="tolman.envs.adapters.jax_to_gymnasium:make_built_in",
        kwargs={"pure": f"tolman.envs.tasks.{_pure}"},
    )

for _name in ("Maze", "Push", "Fall"):
    gymnasium.register(
        f"tolman/Ant{_name}-v0",
        entry_point="tolman.envs.tasks.ants:ant_task",
        kwargs={"name": _name},
        max_episode_steps=500,
    )
