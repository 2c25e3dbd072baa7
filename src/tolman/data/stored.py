"""The copy of its episodes that a run keeps, so that it can go on without the original."""

from pathlib import Path

from tolman.data.episodes import Episodes, Stored, as_stored
from tolman.runtime.io.files import read_file, reading, write_file
from tolman.runtime.spaces import Spaces
from tolman.runtime.spaces.packing import pack_space, unpack_space
from tolman.runtime.trees import leaves, unflatten

_ARRAYS = ("rewards", "lengths", "terminated", "masks")
_SINCE_FORMAT_3 = ("last_rewards", "period")


def write_episodes(episodes: Episodes, path: Path) -> None:
    spaces, stored = episodes.spaces, as_stored(episodes)
    content = {
        "spaces": [pack_space(spaces.observation), pack_space(spaces.action), spaces.needs_mask],
        "obs": leaves(stored.obs, like=spaces.observation),
        "actions": leaves(stored.actions, like=spaces.action),
        "costs": list(episodes.costs.items()),
    }
    fields = {name: getattr(episodes, name) for name in (*_ARRAYS, *_SINCE_FORMAT_3)}
    write_file(path, "episodes", content | fields)


def load_episodes(path: Path) -> Episodes:
    with reading(path, "episodes"):
        content = read_file(path, "episodes")[1]
        observation, action, has_masks = content["spaces"]
        spaces = Spaces(unpack_space(observation), unpack_space(action)).with_masks(has_masks)
        obs = unflatten(spaces.observation, content["obs"])
        stored = Stored(obs, unflatten(spaces.action, content["actions"]))
        fields = {name: content[name] for name in _ARRAYS}
        fields |= {name: content.get(name) for name in _SINCE_FORMAT_3}
        return Episodes(spaces, stored, costs=dict(content["costs"]), **fields)
