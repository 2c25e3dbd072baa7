"""`Episodes` as a Minari dataset, and back. Minari itself reads and writes the files."""

import json
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces as gym

from tolman.data.episodes import Episodes, Stored
from tolman.data.fitting import dotted_names, fit_columns, refuser, with_masks
from tolman.envs.spaces import convert_spaces
from tolman.runtime.errors import TolmanError, import_extra, suggest
from tolman.runtime.io.files import expanded
from tolman.runtime.labels import Labelled
from tolman.runtime.spaces import Box, Choice, Spaces
from tolman.runtime.trees import Tree, leaves, tree_map, unflatten

if TYPE_CHECKING:
    from minari import EpisodeData, MinariDataset

_MASK, _OURS = "action_mask", "tolman"


def dataset_folder(path: Path) -> Path | None:
    """The folder of a dataset's files, if `path` is a dataset or that folder."""
    return next((x for x in (path / "data", path) if (x / "metadata.json").is_file()), None)


def require_writable(folder: str | os.PathLike[str]) -> Path:
    _minari()
    if (target := expanded(folder)).exists() and (not target.is_dir() or any(target.iterdir())):
        raise TolmanError(f"{target} already exists. Choose another folder, or delete that one.")
    return target


def write_dataset(episodes: Episodes, folder: str | os.PathLike[str]) -> Path:
    """The folder appears only once it is whole."""
    minari, target = _minari(), require_writable(folder)
    for path in episodes.spaces.sets:
        raise TolmanError(
            f"Observation{path} is a set, which Minari cannot store. Give these episodes directly "
            "to tolman.train, which keeps a copy in the run's folder."
        )
    spaces = episodes.spaces.observation, episodes.spaces.action
    name = re.sub(r"[^\w-]+", "-", re.sub(r"-v\d+$", "", target.name)) or "episodes"
    version = re.search(r"-v\d+$", target.name) or ["-v0"]
    labels = [
        [x.labels.tolist() if isinstance(x, Labelled) else None for x in leaves(y)] for y in spaces
    ]
    metadata = {
        "dataset_id": name + version[0], "minari_version": minari.__version__,
        _OURS: {"costs": list(episodes.costs), "labels": labels},
    }  # fmt: skip
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(
            prefix=".", suffix=".partial", dir=target.parent
        ) as scratch:
            (whole := Path(scratch, "dataset").absolute()).mkdir()
            storage = minari.dataset.minari_storage.MinariStorage.new(
                whole / "data", *(_as_gymnasium(_renamed(x, _escaped)) for x in spaces),
                jpeg_encoding=False,
            )  # fmt: skip
            storage.update_metadata(metadata)
            storage.update_episodes(_buffers(episodes, minari.data_collector.EpisodeBuffer))
            if target.exists():
                target.rmdir()
            whole.rename(target)
    except OSError as error:
        raise TolmanError(f"Cannot write {target}: {error.strerror or error}.") from None
    return target


def open_dataset(folder: Path, costs: Sequence[str]) -> Episodes:
    minari = _minari()
    try:
        stated = json.loads((folder / "metadata.json").read_text("utf-8"))
        if not {"observation_space", "action_space"} <= stated.keys():
            # Minari would make the environment that the file names, and so run any code.
            raise TolmanError(
                f"{folder} does not state its spaces. If you trust it, open it with "
                "minari.load_dataset, and give that to read_episodes."
            )
        return read_dataset(minari.MinariDataset(folder), costs)
    except TolmanError:
        raise
    except (AssertionError, AttributeError, LookupError, OSError, TypeError, ValueError) as error:
        raise TolmanError(
            f"{folder} is damaged, or is not a Minari dataset ({error!s:.200}). Copy it again."
        ) from error


def read_dataset(dataset: "MinariDataset", costs: Sequence[str]) -> Episodes:
    """`costs` are keys of the episodes' infos. Tolman's own datasets list theirs."""
    ours = dataset.storage.metadata.get(_OURS)
    if not (found := [x for x in dataset.iterate_episodes() if len(x)]):
        raise TolmanError(
            f"The dataset {dataset.id} has no steps. Give a dataset with at least one step."
        )
    lengths = np.array(list(map(len, found)))
    given = convert_spaces(dataset.observation_space, dataset.action_space)
    obs = _fitted(given.observation, [x.observations for x in found], "observation", lengths + 1)
    actions = _fitted(given.action, [x.actions for x in found], "action", lengths)
    spaces = [given.observation, given.action]
    if ours:
        spaces = list(map(_labelled, spaces, ours["labels"]))
        obs, actions, *spaces = _renamed([obs, actions, *spaces], _unescaped)
    numbers = {"reward": np.concatenate([x.rewards for x in found]).astype(float)}
    names = costs or (ours["costs"] if ours else ())
    each = {name: _cost(found, _escaped(name) if ours else name) for name in names}
    for name, values in (*numbers.items(), *each.items()):
        if not (sound := np.isfinite(values)).all():
            refuser(lengths)(name, sound, "Every value must be a finite number.")
    terminated = np.array([x.terminations[-1] for x in found], bool)
    episodes = Episodes(
        Spaces(*spaces), Stored(obs, actions), numbers["reward"], lengths, terminated, costs=each
    )
    masks = [(x.infos or {}).get(_MASK) for x in found]
    return with_masks(episodes, None if masks[0] is None else _joined(masks))


def _minari() -> Any:
    import_extra("h5py", "data")
    return import_extra("minari", "data")


def _buffers(episodes: Episodes, make: Callable[..., object]) -> Iterator[object]:
    """An info comes with each observation, so a cost has a 0 for the reset."""

    def members(space: Tree, stored: Tree, rows: slice) -> Tree:
        def plain(leaf: Box | Choice, x: np.ndarray) -> np.ndarray:
            return x[rows].astype(np.int64) if isinstance(leaf, Labelled) else leaf.restore(x[rows])

        return _renamed(tree_map(plain, space, stored), _escaped)

    for number, (first, length) in enumerate(zip(episodes._starts, episodes.lengths, strict=True)):
        steps, rows = (
            slice(first, first + length),
            slice(first + number, first + number + length + 1),
        )
        infos = {_escaped(name): np.append(0.0, x[steps]) for name, x in episodes.costs.items()}
        infos |= {} if episodes.masks is None else {_MASK: episodes.masks[rows]}
        is_last, has_ended = np.arange(length) == length - 1, episodes.terminated[number]
        yield make(
            id=number,
            observations=members(episodes.spaces.observation, episodes._stored.obs, rows),
            actions=members(episodes.spaces.action, episodes._stored.actions, steps),
            rewards=episodes.rewards[steps], terminations=is_last & has_ended,
            truncations=is_last & ~has_ended, infos=infos,
        )  # fmt: skip


def _joined(parts: list[Tree]) -> Tree:
    return tree_map(lambda *x: np.concatenate(x), *parts)


def _fitted(space: Tree, parts: list[Tree], part: Any, lengths: np.ndarray) -> Tree:
    columns = dict(zip(dotted_names(space), leaves(_joined(parts), like=space), strict=True))
    if {len(x) for x in columns.values()} != {lengths.sum()}:
        raise TolmanError(
            f"The number of the dataset's {part}s does not match its number of steps. An episode "
            "has one action for each reward, and one more observation."
        )
    return fit_columns(columns, space, part, refuser(lengths))


def _cost(episodes: list["EpisodeData"], key: str) -> np.ndarray:
    for infos in (x.infos or {} for x in episodes if key not in (x.infos or {})):
        raise TolmanError(f"An episode's infos have no {key!r}. {suggest(key, infos)}")
    return np.concatenate([np.ravel(x.infos[key][-len(x) :]) for x in episodes]).astype(float)


def _labelled(space: Tree, labels: list[list[Any] | None]) -> Tree:
    pairs = zip(leaves(space), labels, strict=True)
    return unflatten(space, [leaf if x is None else Labelled.of(x) for leaf, x in pairs])


def _as_gymnasium(space: Tree) -> gym.Space[Any]:
    if isinstance(space, dict):
        return gym.Dict([(key, _as_gymnasium(part)) for key, part in space.items()])
    if isinstance(space, tuple):
        return gym.Tuple(map(_as_gymnasium, space))
    if isinstance(space, Box):
        return gym.Box(space.low, space.high, space.shape, space.dtype.type)
    if not space.shape:
        return gym.Discrete(int(space.counts), start=int(space.start), dtype=space.dtype.type)
    if space.dtype == np.int8 and (space.counts == 2).all() and not space.start.any():
        return gym.MultiBinary(space.shape[0] if len(space.shape) == 1 else space.shape)
    return gym.MultiDiscrete(space.counts, space.dtype.type, start=space.start)


def _renamed(tree: Tree, rename: Callable[[str], str]) -> Tree:
    if isinstance(tree, Mapping):
        return {rename(key): _renamed(part, rename) for key, part in tree.items()}
    return type(tree)(_renamed(x, rename) for x in tree) if type(tree) in (tuple, list) else tree


def _escaped(key: str) -> str:
    """HDF5 would take the slash of a name such as `m3/h` for a folder."""
    return str(key).replace("%2", "%252").replace("/", "%2F")


def _unescaped(key: str) -> str:
    return re.sub("%2F|%25(?=2)", lambda match: "/" if match[0] == "%2F" else "%", key)
