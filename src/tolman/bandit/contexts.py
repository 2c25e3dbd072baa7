"""Reading a context, the same way when it is served and when it comes from a log."""

import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from tolman.bandit.tables.columns import column_key
from tolman.runtime.errors import TolmanError


def read_fields(row: Mapping[str, Any], names: Sequence[str]) -> list[Any]:
    """The values of `names` in `row`, regardless of case and outer spaces."""
    if not hasattr(row, "keys"):
        raise TolmanError(f"The context is {row!r:.60}. Give a mapping with the keys {names}.")
    try:
        return [row[name] for name in names]
    except KeyError:
        values = {column_key(key): value for key, value in row.items()}
    if missing := [name for name in names if column_key(name) not in values]:
        raise TolmanError(f"The context has no {missing[0]!r}. Give all of {list(names)}.")
    return [values[column_key(name)] for name in names]


def level(value: Any) -> str:
    """One spelling for a category, whether it came from a file or from Python: 3.0 is 3."""
    text = " ".join(unicodedata.normalize("NFC", str(value)).split())
    if text.lower() in ("true", "false"):
        return text.lower()
    return text[:-2] if text.endswith(".0") and text[:-2].lstrip("-").isdigit() else text
