"""Which `info` keys are tracked, and the name and meaning of each figure that they give."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Annotated, Literal, NamedTuple, get_args

from pydantic import AfterValidator, BeforeValidator

from tolman.core.limits import Cost, Limit, Summed, read_limits
from tolman.runtime.errors import TolmanError

Reduction = Literal["sum", "mean", "min", "max", "last"]
"""How a tracked value's steps become one number for the episode."""

Tracked = Mapping[str, Reduction | list[Reduction] | tuple[Reduction, ...]]
"""For each `info` key, one reduction or several."""

_WORDS = {"sum": "sum", "mean": "mean", "min": "minimum", "max": "maximum", "last": "last value"}


class Statistic(NamedTuple):
    """One number for each episode."""

    key: str
    how: Reduction


def statistics(track: Tracked) -> dict[str, Statistic]:
    """By name. A key with a list of reductions gives `key_min`, `key_max` and so on."""
    return dict(_named(track))


def meanings(track: Tracked) -> dict[str, str]:
    """What each figure's mean over episodes is."""
    return {name: f"mean of each episode's {_WORDS[x.how]}" for name, x in _named(track)}


def with_sums(track: Tracked, keys: Iterable[str]) -> Tracked:
    """`track`, in which each of `keys` is summed too."""
    result = {**track}
    for key in keys:
        given = [how] if isinstance(how := track.get(key, "sum"), str) else how
        result[key] = how if "sum" in given else (*given, "sum")
    return _check(result)


def with_costs(track: Tracked, limits: Collection[str]) -> Tracked:
    """`track` as a pool must be given it."""
    marked = {x.key: Summed(x.key) for _, x in _named(track) if x.how == "sum"}
    marked |= {key: Cost(key) for key in limits}
    return {marked.get(key, key): how for key, how in track.items()}


def limits_by_name(track: Tracked, limits: Mapping[str, Limit]) -> dict[str, Limit]:
    """The limits, under the names of the figures that they bound."""
    return {name: limits[x.key] for name, x in _named(track) if x.key in limits and x.how == "sum"}


def _named(track: Tracked) -> list[tuple[str, Statistic]]:
    named = []
    for key, how in track.items():
        if isinstance(how, str):
            named.append((key, Statistic(key, how)))
        else:
            named += [(f"{key}_{each}", Statistic(key, each)) for each in dict.fromkeys(how)]
    return named


def _read(track: object) -> object:
    """`min,max`, as it is typed on a command line, is a list."""
    if not isinstance(track, Mapping):
        raise TolmanError(f"it is {track!r:.60}; give a table, such as {{'cost': 'sum'}}.")
    read = {
        key: [x.strip() for x in how.split(",")] if isinstance(how, str) and "," in how else how
        for key, how in track.items()
    }
    for key, how in read.items():
        for each in how if isinstance(how, (list, tuple)) and how else [how]:
            if each not in (known := get_args(Reduction)):
                allowed = " or ".join(map(repr, known))
                raise TolmanError(f"{key!r} has {each!r:.60}; give {allowed}, or a list of those.")
    return read


def _check(track: Tracked) -> Tracked:
    if taken := track.keys() & {"return", "length"}:
        raise TolmanError(f"track cannot take {taken.pop()!r}, which is always reported.")
    for name, count in Counter(name for name, _ in _named(track)).items():
        if count > 1:
            raise TolmanError(f"two metrics would be named {name!r}. Track only one of them.")
    return track


Track = Annotated[
    dict[str, Reduction | tuple[Reduction, ...]], BeforeValidator(_read), AfterValidator(_check)
]
Limits = Annotated[dict[str, Limit], BeforeValidator(read_limits)]
