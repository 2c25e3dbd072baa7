"""Writing a Minari dataset, and what Tolman adds to that format. Minari writes the files."""

import json
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, TypedDict

import numpy as np
from gymnasium import spaces as gym

from tolman.data.labels import OrderedLabels
from tolman.envs.spaces import Labels
from tolman.runtime.errors import TolmanError, import_extra
from tolman.runtime.io.files import expanded
from tolman.runtime.labels import Labelled
from tolman.runtime.spaces import Box, Choice, Spaces
from tolman.runtime.trees import Tree, leaves, named_leaves, tree_map

MASK_KEY, OWN_KEY = "action_mask", "tolman"


class OneEpisode(NamedTuple):
    """Its observations and actions are as experience holds them."""

    obs: Tree
    actions: Tree
    rewards: np.ndarray
    terminated: np.bool_
    masks: np.ndarray | None
    costs: dict[str, np.ndarray]
    last_reward: float


class Note(TypedDict, total=False):
    """What Minari has no place for, as JSON under `OWN_KEY` in the info of each episode's reset.

    It is there because Minari keeps only the episodes when it combines datasets.
    """

    labels: dict[str, list[str] | list[int]]
    """By the leaf's path, such as `observation['sky']`."""
    ordered: list[str]
    """The paths of the labels whose order the user gave."""
    costs: list[str]
    period: float | None
    last_reward: float
    escapes: bool
    """Whether any name had to be `escaped`."""


def require_writable(folder: str | os.PathLike[str]) -> Path:
    import_minari()
    if (target := expanded(folder)).exists() and (not target.is_dir() or any(target.iterdir())):
        raise TolmanError(f"{target} already exists. Choose another folder, or delete that one.")
    return target


def write_dataset(
    folder: str | os.PathLike[str],
    spaces: Spaces,
    costs: list[str],
    period: float | None,
    episodes: Iterable[OneEpisode],
) -> Path:
    """The folder appears only once it is whole."""
    minari, target = import_minari(), require_writable(folder)
    if spaces.sets:
        raise TolmanError(
            f"Observation{next(iter(spaces.sets))} is a set, which Minari cannot store. Give these "
            "episodes directly to tolman.train, which keeps a copy in the run's folder."
        )
    both = spaces.observation, spaces.action
    name = re.sub(r"[^\w-]+", "-", re.sub(r"-v\d+$", "", target.name)) or "episodes"
    version = re.search(r"-v\d+$", target.name) or ["-v0"]
    labels = [
        [x.labels.tolist() if isinstance(x, Labelled) else None for x in leaves(y)] for y in both
    ]
    metadata = {
        "dataset_id": name + version[0],
        "minari_version": minari.__version__,
        OWN_KEY: {"costs": costs, "labels": labels},
    }
    note = _note(spaces, costs, period)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(".partial", ".", target.parent) as scratch:
            (whole := Path(scratch, "dataset").absolute()).mkdir()
            storage = minari.dataset.minari_storage.MinariStorage.new(
                whole / "data", *map(as_gymnasium, renamed(both, escaped)), jpeg_encoding=False
            )
            storage.update_metadata(metadata)
            storage.update_episodes(_buffer(i, x, spaces, note) for i, x in enumerate(episodes))
            if target.exists():
                target.rmdir()
            whole.rename(target)
    except OSError as error:
        raise TolmanError(f"Cannot write {target}: {error.strerror or error}.") from None
    return target


def import_minari() -> ModuleType:
    import_extra("h5py", "data")
    return import_extra("minari", "data")


def leaves_by_path(spaces: Spaces) -> dict[str, Box | Choice]:
    observation = named_leaves(spaces.observation, "observation")
    return dict([*observation, *named_leaves(spaces.action, "action")])


def _note(spaces: Spaces, costs: list[str], period: float | None) -> Note:
    parts = leaves_by_path(spaces)
    return Note(
        labels={path: x.labels.tolist() for path, x in parts.items() if isinstance(x, Labelled)},
        ordered=[path for path, x in parts.items() if isinstance(x, OrderedLabels)],
        costs=costs,
        period=period,
        escapes=any(escaped(name) != name for name in (*parts, *costs)),
    )


def _buffer(number: int, episode: OneEpisode, spaces: Spaces, note: Note) -> object:
    """An info comes with each observation, so a cost has a 0 for the reset."""
    infos: dict[str, object] = {escaped(k): np.append(0.0, x) for k, x in episode.costs.items()}
    said = {k: x for k, x in (note | Note(last_reward=episode.last_reward)).items() if x}
    if said or any(isinstance(x, Choice) for x in leaves_by_path(spaces).values()):
        infos[OWN_KEY] = [json.dumps(said), *[""] * len(episode.rewards)]
    if episode.masks is not None:
        infos[MASK_KEY] = episode.masks
    is_last = np.arange(len(episode.rewards)) == len(episode.rewards) - 1
    return import_minari().data_collector.EpisodeBuffer(
        id=number,
        observations=renamed(tree_map(_member, spaces.observation, episode.obs), escaped),
        actions=renamed(tree_map(_member, spaces.action, episode.actions), escaped),
        rewards=episode.rewards,
        terminations=is_last & episode.terminated,
        truncations=is_last & ~episode.terminated,
        infos=infos,
    )


def _member(leaf: Box | Choice, stored: np.ndarray) -> np.ndarray:
    return stored.astype(np.int64) if isinstance(leaf, Labelled) else leaf.restore(stored)


def as_gymnasium(space: Tree, keeps_labels: bool = False) -> gym.Space[Any]:
    if isinstance(space, dict):
        return gym.Dict([(key, as_gymnasium(part, keeps_labels)) for key, part in space.items()])
    if isinstance(space, tuple):
        return gym.Tuple(as_gymnasium(part, keeps_labels) for part in space)
    if isinstance(space, Box):
        return gym.Box(space.low, space.high, space.shape, space.dtype.type)
    if keeps_labels and isinstance(space, Labelled):
        return Labels(space.labels)
    if not space.shape:
        return gym.Discrete(int(space.counts), start=int(space.start), dtype=space.dtype.type)
    if space.dtype == np.int8 and (space.counts == 2).all() and not space.start.any():
        return gym.MultiBinary(space.shape[0] if len(space.shape) == 1 else space.shape)
    return gym.MultiDiscrete(space.counts, space.dtype.type, start=space.start)


def renamed(tree: Tree, rename: Callable[[str], str]) -> Tree:
    if isinstance(tree, Mapping):
        return {rename(key): renamed(part, rename) for key, part in tree.items()}
    return type(tree)(renamed(x, rename) for x in tree) if type(tree) in (tuple, list) else tree


def escaped(key: str) -> str:
    """HDF5 would take the slash of a name such as `m3/h` for a folder."""
    return str(key).replace("%2", "%252").replace("/", "%2F")


def unescaped(key: str) -> str:
    return re.sub("%2F|%25(?=2)", lambda match: "/" if match[0] == "%2F" else "%", key)
