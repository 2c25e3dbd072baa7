"""A fitted plant as a compiled environment, and its file."""

from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tolman.core.protocols import Key
from tolman.core.records import Outcome
from tolman.core.references import resolve
from tolman.data.minari_format import as_gymnasium
from tolman.data.models.channels import Layout
from tolman.data.models.dynamics import Dynamics, Products, Weights
from tolman.data.models.exploration import Exploration
from tolman.data.models.findings import Accuracy, Effect, Findings
from tolman.data.models.rewards import EXACT, FittedReward, Reward, UsersReward, logged_steps
from tolman.data.models.series import spread_over
from tolman.data.origin import RewardFunction
from tolman.runtime.arrays import Array
from tolman.runtime.errors import TolmanError
from tolman.runtime.io.files import PathLike, expanded, read_file, reading, write_file
from tolman.runtime.io.kinds import FileKind, require_replaceable
from tolman.runtime.spaces.packing import pack_space, unpack_space
from tolman.runtime.text import printable
from tolman.runtime.trees import Tree, tree_map

MODEL = FileKind("a model", lambda path: bool(read_file(path, "model")))
OUTSIDE = "outside_log"
_MARGIN = 0.02
"""A reading is outside its logged range if it is beyond it by this share of it."""
_RUNAWAY = 3
"""A reading stops so many logged ranges beyond its own, so that an unstable loop stays finite."""


class Recording(NamedTuple):
    """The stretches of a log that a model replays."""

    raw: np.ndarray
    shocks: np.ndarray
    """`[rows, moved]`: what the model did not predict of the next row, standardised."""
    starts: np.ndarray
    episode_steps: int
    mean: np.ndarray
    scale: np.ndarray


class Plant(NamedTuple):
    """All of a model but the user's code."""

    observed: Layout
    taken: Layout
    dynamics: Dynamics
    recording: Recording
    reward: FittedReward
    findings: Findings
    had_function: bool
    """Whether a function gave the logged rewards, so that they are known beyond the log too."""


class ModelState(NamedTuple):
    history: Array
    """`[window + 1, channels]` in the log's units. The last row's action is not yet taken."""
    member: Array
    row: Array
    time: Array


class Model:
    """A simulator that `identify` has fitted to a log. Printing it says how far to trust it.

    Each episode is played by one member of an ensemble, from a random moment of the log. It has
    that stretch's replayed columns, and its disturbances: what the model did not predict there.
    """

    def __init__(self, plant: Plant, reward: RewardFunction | None = None) -> None:
        self._plant, self._function = plant, reward
        self.observation_space = as_gymnasium(plant.observed.space, keeps_labels=True)
        self.action_space = as_gymnasium(plant.taken.space, keeps_labels=True)
        self.max_episode_steps = plant.recording.episode_steps
        self._reward: Reward = plant.reward.__call__
        if reward is not None:
            rows = spread_over(plant.recording.starts, 200)
            steps = logged_steps(plant.recording.raw, rows, len(plant.observed.channels))
            self._reward = UsersReward(reward, plant.observed, plant.taken).compiled(steps)

    @property
    def replayed(self) -> list[str]:
        """The columns that come from the log, whatever the actions are."""
        return self._plant.findings.replayed

    @property
    def has_function(self) -> bool:
        """Whether its reward is your function. Otherwise it is fitted to the logged rewards."""
        return self._function is not None

    def reset(self, key: Key) -> tuple[ModelState, Tree, None]:
        """The start of an episode, as any compiled environment gives it."""
        (raw, _, starts, *_), dynamics = self._plant.recording, self._plant.dynamics
        counts = np.array([len(starts), len(dynamics.weights.bias)])
        place, member = jax.random.randint(key, (2,), 0, counts)
        row = jnp.asarray(starts)[place]
        history = jax.lax.dynamic_slice_in_dim(raw, row - dynamics.window, dynamics.window + 1)
        return ModelState(history, member, row, jnp.int32(0)), self._observe(history[-1]), None

    def step(self, state: ModelState, action: Tree, key: Key) -> tuple[ModelState, Outcome]:
        """One step, as any compiled environment takes it."""
        plant, width = self._plant, len(self._plant.observed.channels)
        batch = tree_map(lambda _, x: jnp.asarray(x)[None], plant.taken.space, action)
        history = state.history.at[-1, width:].set(plant.taken.encode(batch)[0])
        following, is_outside = self._following(state, history[1:])
        step = jnp.concat([history[-2, width:], history[-1], following[:width]])
        history, time = jnp.concat([history[1:], following[None]]), state.time + 1
        reward = self._reward(step[None])[0]
        if not (
            self.has_function or plant.had_function
        ):  # Out there may be costs that no row shows.
            reward = jnp.where(is_outside, jnp.minimum(reward, plant.reward.least), reward)
        outcome = Outcome(
            self._observe(following),
            None,
            reward,
            False,
            time >= self.max_episode_steps,
            {OUTSIDE: is_outside},
        )
        return ModelState(history, state.member, state.row + 1, time), outcome

    def plot(self, path: PathLike) -> None:
        """Draw each action's effect, and forecasts of held-out stretches, as `.png`, `.svg` or
        `.pdf`."""
        draw(self._plant.findings, expanded(path))

    def save(self, path: PathLike) -> Path:
        """Write a file that `load_model` opens. It holds stretches of the log, and no code."""
        require_replaceable(target := expanded(path), MODEL)
        observed, taken, *rest = self._plant
        layouts = [[pack_space(x.space), list(x.shapes.items())] for x in (observed, taken)]
        write_file(target, "model", {"layouts": layouts, "parts": rest})
        return target

    def __repr__(self) -> str:
        *lines, advice = self._plant.findings.sentences()
        reward = "Its reward is your function."
        if self._function is None:
            explained = max(self._plant.reward.explained, 0)
            reward = f"Its reward is fitted, and explains {explained:.1%} of the held-out variance."
            if explained < 0.9:
                reward += (
                    " That is too little to train on: give read_episodes the reward as a function."
                )
        episodes = f"An episode has {self.max_episode_steps:,} steps."
        return printable("\n".join([*lines, f"{reward} {episodes}", advice]))

    @cached_property
    def _range(self) -> tuple[np.ndarray, np.ndarray]:
        products, moved = self._plant.dynamics[1:]
        return products.low[moved], products.high[moved]

    def _following(self, state: ModelState, history: Array) -> tuple[Array, Array]:
        """The next row, and whether a reading in it is outside its logged range."""
        (raw, shocks, _, _, mean, scale), dynamics = self._plant.recording, self._plant.dynamics
        logged, moved = jnp.asarray(raw)[state.row + 1], dynamics.moved
        own = Weights(*(jnp.asarray(x, jnp.float32)[state.member] for x in dynamics.weights))
        ahead = ((logged - mean) / scale)[: len(own.ahead)]
        found = dynamics._replace(weights=own).predict((history - mean) / scale, ahead)
        low, high = self._range
        room = _RUNAWAY * (high - low)
        found = jnp.clip(found + jnp.asarray(shocks)[state.row], low - room, high + room)
        is_outside = (jnp.maximum(low - found, found - high) > _MARGIN * (high - low)).any()
        return logged.at[moved].set(mean[moved] + scale[moved] * found), is_outside

    def _observe(self, row: Array) -> Tree:
        return tree_map(lambda x: x[0], self._plant.observed.decode(row[None]))


def load_model(path: PathLike, reward: RewardFunction | str | None = None) -> Model:
    """Open a model that was saved. `reward` is a function as for `read_episodes`, or its
    `module:name`. It may be left out if the reward that was fitted to the log is as good."""
    with reading(path, "model"):
        plant = _unpacked(read_file(expanded(path), "model")[1])
    if reward is None and plant.had_function and plant.reward.explained < EXACT:
        raise TolmanError(
            f"The reward of {path} was a function, which no file holds. Give it again, as "
            "reward=..., or with --env-arg reward=module:name."
        )
    return Model(plant, resolve(reward))


def draw(findings: Findings, path: Path, actions: dict[str, np.ndarray] | None = None) -> None:
    """`actions` are drawn where there is no model: each as logged, over what its past predicts."""
    from tolman.charts.files import require_picture, save_figure
    from tolman.charts.models import model_chart

    require_picture(path)
    responses = {f"{x.reading} after {x.action} rises by 1": x.responses for x in findings.effects}
    forecasts = {x.reading: np.stack([x.logged, x.predicted]) for x in findings.accuracy}
    save_figure(model_chart(responses, forecasts, actions or {}), path)


def _unpacked(content: Tree) -> Plant:
    observed, taken = (
        (unpack_space(x), {k: tuple(shape) for k, shape in y}) for x, y in content["layouts"]
    )
    (weights, products, moved), recording, reward, found, had_function = content["parts"]
    steps, period, exploration, effects, accuracy, *rest = found
    findings = Findings(
        steps,
        period,
        [Exploration(*x) for x in exploration],
        [Effect(*x) for x in effects],
        [Accuracy(*x) for x in accuracy],
        *rest,
    )
    return Plant(
        Layout(*observed, "observation"),
        Layout(*taken, "action"),
        Dynamics(Weights(*weights), Products(*products), moved),
        Recording(*recording),
        FittedReward(*reward),
        findings,
        had_function,
    )
