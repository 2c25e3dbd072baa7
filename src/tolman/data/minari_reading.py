"""A Minari dataset as `Episodes`. Minari itself reads the files."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces as gym

from tolman.data.episodes import Episodes, Stored, as_stored, observation_rows
from tolman.data.fitting import by_step, masks_for, with_masks
from tolman.data.labels import OrderedLabels
from tolman.data.members import Part, dotted_names, fit_columns
from tolman.data.minari_format import (
    MASK_KEY,
    OWN_KEY,
    Note,
    import_minari,
    leaves_by_path,
    renamed,
    unescaped,
)
from tolman.data.minari_sources import Metadata, lost_labels, older_entries
from tolman.envs.spaces import convert_spaces
from tolman.runtime.errors import TolmanError, suggest
from tolman.runtime.labels import Labelled
from tolman.runtime.masks import chosen_options, read_mask
from tolman.runtime.spaces import Box, Choice, Spaces
from tolman.runtime.trees import Tree, leaves, named_leaves, unflatten
from tolman.tables.columns import Categories, Column

if TYPE_CHECKING:
    from minari import MinariDataset


def dataset_folder(path: Path) -> Path | None:
    """The folder of a dataset's files, if `path` is a dataset or that folder.

    A folder of tables may have a `metadata.json` too, but not Minari's file or folder of episodes.
    """
    for folder in path / "data", path:
        has_episodes = (folder / "main_data.hdf5").exists() or (folder / "0/metadata.json").exists()
        if has_episodes and (folder / "metadata.json").is_file():
            return folder
    return None


def open_dataset(folder: Path, costs: Sequence[str]) -> Episodes:
    minari = import_minari()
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
    if not (found := [x for x in dataset.iterate_episodes() if len(x)]):
        raise TolmanError(f"The dataset {dataset.id} has no steps. Give one with at least one.")
    stated, lengths = dataset.storage.metadata, np.array(list(map(len, found)))
    entries = older_entries(Path(dataset.storage.data_path), stated)
    is_ours = any(entries or ()) or any(OWN_KEY in (x.infos or {}) for x in found)
    rename = unescaped if is_ours else str
    given = convert_spaces(
        _without_text(dataset.observation_space), _without_text(dataset.action_space)
    )
    given = Spaces(*renamed((given.observation, given.action), rename))
    seen, done, infos = (
        [renamed(getattr(x, name), rename) for x in found]
        for name in ("observations", "actions", "infos")
    )
    infos = [x or {} for x in infos]
    if entries is None and not all(OWN_KEY in x for x in infos) and _may_have_labels(dataset):
        raise lost_labels(stated)
    notes = [
        json.loads(info[OWN_KEY][0])
        if OWN_KEY in info
        else _older_note(entries[x.id] if entries else None, given)
        for x, info in zip(found, infos, strict=True)
    ]
    observed, obs = _fitted(given.observation, seen, notes, "observation", lengths + 1)
    taken, actions = _fitted(given.action, done, notes, "action", lengths)
    rewards = np.concatenate([x.rewards for x in found]).astype(float)
    listed = [name for name in notes[0].get("costs", ()) if all(name in x for x in infos)]
    each = {name: _cost(infos, lengths, name) for name in costs or listed}
    for name, values in ("reward", rewards), *each.items():
        by_step(lengths)(name, np.isfinite(values), "Every value must be a finite number.")
    periods = {note.get("period") for note in notes}
    episodes = Episodes(
        Spaces(observed, taken),
        Stored(obs, actions),
        rewards,
        lengths,
        terminated=np.array([x.terminations[-1] for x in found], bool),
        costs=each,
        last_rewards=np.array([note.get("last_reward", 0.0) for note in notes], float),
        period=periods.pop() if len(periods) == 1 else None,
    )
    return with_masks(episodes, _masks(episodes, given, infos, notes))


def _without_text(space: gym.Space[Any]) -> gym.Space[Any]:
    """Each `Text` becomes a choice, whose labels are found later."""
    if isinstance(space, gym.Dict):
        return gym.Dict([(key, _without_text(part)) for key, part in space.items()])
    if isinstance(space, gym.Tuple):
        return gym.Tuple(map(_without_text, space))
    return gym.Discrete(1) if isinstance(space, gym.Text) else space


def _may_have_labels(dataset: "MinariDataset") -> bool:
    """Labels came only from tables, as the action or as a column of the observation."""
    spaces = dataset.observation_space, dataset.action_space
    parts = [x for space in spaces if isinstance(space, gym.Dict) for x in space.values()]
    has_choice = any(isinstance(x, gym.Discrete) and not x.start for x in (*parts, spaces[1]))
    return has_choice and dataset.env_spec is None


def _older_note(ours: Metadata | None, spaces: Spaces) -> Note:
    """Before format 3 there was only one for the whole dataset, with labels by their positions."""
    if ours is None:
        return Note()
    pairs = zip(leaves_by_path(spaces), [*ours["labels"][0], *ours["labels"][1]], strict=True)
    labels = {path: x for path, x in pairs if x is not None}
    ordered = [path for path, x in labels.items() if x not in (sorted(x), sorted(x, key=str))]
    return Note(labels=labels, ordered=ordered, costs=ours["costs"])


def _fitted(
    space: Tree, episodes: list[Tree], notes: list[Note], part: Part, lengths: np.ndarray
) -> tuple[Tree, Tree]:
    """`space` with its labels, and the stored members of all the episodes."""
    by_leaf, parts = zip(*(leaves(x, like=space) for x in episodes), strict=True), []
    for (path, leaf), values in zip(named_leaves(space, part), by_leaf, strict=True):
        if sum(map(len, values)) != lengths.sum():
            raise TolmanError(
                f"The number of the dataset's {part}s does not match its number of steps. An "
                "episode has one action for each reward, and one more observation."
            )
        parts.append(_joined(leaf, values, notes, path))
    columns = dict(zip(dotted_names(space), (column for _, column in parts), strict=True))
    space = unflatten(space, [leaf for leaf, _ in parts])
    return fit_columns(columns, space, part, by_step(lengths))


def _joined(
    leaf: Box | Choice, values: Sequence[np.ndarray], notes: list[Note], path: str
) -> tuple[Box | Choice, Column]:
    """Episodes that came from several datasets may each have labels of their own."""
    lists = [note.get("labels", {}).get(path, []) for note in notes]
    if any(lists):
        if all(x == lists[0] for x in lists):
            is_ordered = any(path in note.get("ordered", ()) for note in notes)
            leaf = (OrderedLabels if is_ordered else Labelled).of(lists[0])
        else:
            assert isinstance(leaf, Choice)
            numbers = int(leaf.start) + np.arange(leaf.size)
            lists = [x or numbers.tolist() for x in lists]
            if len({type(x[0]) for x in lists}) > 1:
                raise TolmanError(
                    f"The dataset's {path} is words in some episodes, and numbers in others. "
                    "Combine datasets that were saved in the same way."
                )
            leaf = Labelled.of(np.unique(np.concatenate(lists)))
        values = [np.array(labels)[x] for labels, x in zip(lists, values, strict=True)]
    joined = np.concatenate(values)
    if joined.dtype.kind != "U":
        return leaf, joined
    names, codes = np.unique(joined, return_inverse=True)
    labelled = leaf if isinstance(leaf, Labelled) else Labelled.of(names)
    return labelled, Categories(codes, names.tolist())


def _cost(infos: list[dict[str, Any]], lengths: np.ndarray, key: str) -> np.ndarray:
    if lacking := [x for x in infos if key not in x]:
        raise TolmanError(f"An episode's infos have no {key!r}. {suggest(key, lacking[0])}")
    steps = [np.ravel(x[key][-length:]) for x, length in zip(infos, lengths, strict=True)]
    return np.concatenate(steps).astype(float)


def _masks(
    episodes: Episodes, given: Spaces, infos: list[dict[str, Any]], notes: list[Note]
) -> np.ndarray | None:
    """Some environments' masks are only advice, so an action that was taken counts as allowed."""
    spaces, counts = episodes.spaces, episodes.lengths + 1
    if all(MASK_KEY in x for x in infos):
        each = zip(infos, notes, counts, strict=True)
        masks = np.concatenate([_own_masks(*x, given, spaces) for x in each])
    elif any(MASK_KEY in x for x in infos):
        raise TolmanError(
            f"Only some of the dataset's episodes have an {MASK_KEY!r}. Combine datasets that were "
            "recorded in the same way."
        )
    elif spaces.mask_in_observation:
        masks = read_mask(spaces, episodes.observations[MASK_KEY], (counts.sum(),))
    else:
        return None
    rows = observation_rows(episodes.lengths, np.arange(episodes.steps))
    masks[rows[:, None], chosen_options(spaces, as_stored(episodes).actions)] = True
    return masks


def _own_masks(
    info: dict[str, Any], note: Note, count: int, given: Spaces, spaces: Spaces
) -> np.ndarray:
    """One episode's, which are in the order of its own labels."""
    masks, labels = read_mask(given, info[MASK_KEY], (count,)), note.get("labels", {})
    pairs = named_leaves(given.action, "action")
    own = [Labelled.of(labels[path]) if path in labels else leaf for path, leaf in pairs]
    return masks_for(spaces.action, unflatten(given.action, own), masks)
