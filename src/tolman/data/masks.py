"""The actions that each row of a table allows."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from tolman.data.boundaries import Boundaries
from tolman.data.columns import flags
from tolman.data.labels import Ordered, OrderedLabels
from tolman.runtime.errors import TolmanError
from tolman.runtime.labels import Labelled
from tolman.runtime.masks import is_allowed
from tolman.runtime.spaces import Spaces
from tolman.runtime.trees import Tree, leaves
from tolman.tables.cells import Cells
from tolman.tables.columns import Categories, Column, level
from tolman.tables.spelling import Levels

_TRUTHS = {"1": True, "true": True, "0": False, "false": False}


def read_masks(
    columns: Sequence[Cells],
    taken: Mapping[str, Column],
    acted: Cells,
    spaces: Spaces,
    actions: Tree,
    found: Boundaries,
) -> np.ndarray:
    """For each observation, from a column of flags for each option, or from one column of lists.

    `taken` has the action's columns, `acted` is the first of them, and `actions` are as stored.
    """
    options, rows = _option_names(spaces, taken), found.rows
    if len(columns) == 1 and spaces.options:
        table, is_by_name = _listed(columns[0].categories(), options, spaces.options)
    elif len(columns) == spaces.options:
        named = _in_order_of(options, columns)
        columns, is_by_name = named or columns, bool(named)
        table = np.stack([flags(x) for x in columns], axis=1)
    else:
        raise TolmanError(
            f"mask names {len(columns)} columns, and the action has {spaces.options} options. "
            "Name one for each option, or give an action_space that has those options."
        )
    cure = f"Give {spaces.options} flags, as in [1, 0, 1], or the allowed actions, as in a|b."
    columns[0].require(~np.isnan(table[rows]).any(axis=1), cure, rows)
    own = table[rows] == 1
    if not is_by_name:
        _require_order(spaces, actions, own, acted.name)
    cure = "That row's mask forbids it. Correct the mask or the action."
    acted.require(is_allowed(spaces, actions, own), cure, found.action_rows)
    return (table != 0)[found.observation_rows]


def _option_names(spaces: Spaces, taken: Mapping[str, Column]) -> list[str]:
    """What the table calls each option of a lone choice."""
    if len(spaces.choices) != 1 or (leaf := spaces.choices[0]).shape:
        return []
    if isinstance(leaf, Labelled):
        return [level(x) for x in leaf.labels.tolist()]
    for column in taken.values():
        if isinstance(column, Ordered) and len(column.names) == leaf.size:
            return column.names
    return [str(int(leaf.start) + x) for x in range(leaf.size)]


def _in_order_of(options: list[str], columns: Sequence[Cells]) -> list[Cells]:
    """The column that is named after each option, such as `can_eco`, if each has its own."""

    def words(text: str) -> str:
        return " ".join(["", *re.findall(r"[^\W\d_]+|(?<![^\W_])-\d+|\d+", text.lower()), ""])

    found = {}
    for column in columns:
        matching = [x for x in options if words(x).strip() and words(x) in words(column.name)]
        found[max(matching, key=len, default="")] = column
    return [found[x] for x in options] if found.keys() == set(options) else []


def _listed(cells: Categories, options: list[str], count: int) -> tuple[np.ndarray, bool]:
    """`[rows, count]` flags, with NaN for a cell that cannot be read, and whether they are by name.

    `[0, 1]` may be two flags or two options, so the whole column decides.
    """
    places = Levels("mask", options)
    as_flags, as_options = np.full((2, len(cells.names) + 1, count), np.nan, np.float32)
    for code, text in enumerate(cells.names):
        is_one = places.position(text) >= 0
        apart = "[|,;]" if re.search("[|,;]", text) else r"\s+"
        parts = [text] if is_one else re.split(apart, text.strip("[]() "))
        words = [level(x.strip(" '\"").removesuffix(".")) for x in parts]
        if len(words) == count and set(words) <= _TRUTHS.keys():
            as_flags[code] = [_TRUTHS[word] for word in words]
        listed = set(map(places.position, words))
        if -1 not in listed and len(listed) == len(words):
            as_options[code] = [place in listed for place in range(count)]
    unread = [np.isnan(x[cells.codes, 0]).sum() for x in (as_options, as_flags)]
    is_bare = not any(text[0] in "[(" for text in cells.names)
    is_by_name = bool(unread[0] < unread[1] or (unread[0] == unread[1] and is_bare))
    return (as_options if is_by_name else as_flags)[cells.codes], is_by_name


def _require_order(spaces: Spaces, actions: Tree, masks: np.ndarray, name: str) -> None:
    """Flags for words with no given order are in the alphabet's only if the log shows it."""
    start = 0
    for leaf, taken in zip(leaves(spaces.action), leaves(actions, like=spaces.action), strict=True):
        if not any(leaf is choice for choice in spaces.choices):
            continue
        own, start = masks[:, start : start + leaf.size], start + leaf.size
        is_words = isinstance(leaf, Labelled) and leaf.is_text
        if is_words and not isinstance(leaf, OrderedLabels) and not _is_only_order(taken, own):
            raise TolmanError(
                f"The mask has a flag for each word of the action, which is {leaf}, but not which "
                "flag is for which. Give the words in the order of the flags, as "
                f"categorical={{{name!r}: [...]}}."
            )


def _is_only_order(taken: np.ndarray, masks: np.ndarray) -> bool:
    """Whether no other way to give each option a flag allows every action that was `taken`."""
    options = range(masks.shape[1])
    fits = np.array([masks[taken == option].all(axis=0) for option in options])
    is_alike = np.array([(masks == masks[:, [option]]).all(axis=0) for option in options])
    if not fits.diagonal().all():
        return False
    others, is_open = fits & ~is_alike, np.ones(len(fits), bool)
    while (is_settled := is_open & ~others[:, is_open].any(axis=1)).any():
        is_open &= ~is_settled
    return not is_open.any()
