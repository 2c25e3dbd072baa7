"""Which column of a table holds what."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import BeforeValidator

from tolman.core.references import resolve
from tolman.core.settings import Settings

Names = str | tuple[str, ...]
SpaceSetting = Annotated[Any, BeforeValidator(resolve)]


class TableOptions(Settings):
    """The keywords of `read_episodes`, which describes them."""

    observation: Names = ()
    action: Names | None = None
    reward: str | Callable[..., object] | None = None
    episode: Names | None = None
    terminated: str | None = None
    truncated: str | None = None
    time: Names | None = None
    split_at_gaps: bool = False
    mask: Names = ()
    costs: Names = ()
    observation_space: SpaceSetting = None
    action_space: SpaceSetting = None
    categorical: Names | dict[str, tuple[str | int, ...]] = ()
    encoding: str | None = None
    decimal_comma: bool | None = None
    day_first: bool | None = None
    time_format: str | None = None
    timezone: str | None = None
    missing: str | float | tuple[str | float, ...] | None = None
    stand_ins: bool | None = None
    header: int | None = None
    sheet: str | int | None = None
