"""Values as people type them."""

import tomllib
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import typer

from tolman.runtime.errors import TolmanError

_WORDS = {"True": True, "False": False, "None": None}


def pairs_option(flag: str, meaning: str, metavar: str = "KEY=VALUE") -> Any:
    return typer.Option(flag, metavar=metavar, help=f"{meaning} Repeatable.")


def number_option(meaning: str, metavar: str = "N") -> Any:
    """Taken as text, so that `1e6` and `100_000` work and the setting's own check speaks."""
    return typer.Option(metavar=metavar, help=meaning)


def parse_value(text: str) -> Any:
    """A TOML value such as `3e-4`, `true`, `[64, 64]` or `{start=1e-3}`; failing that, the text."""
    if text in _WORDS:
        return _WORDS[text]
    with suppress(ValueError, RecursionError):
        value = tomllib.loads(f"value = {text}")["value"]
        # A date, or what comes before a `#`, is not what was typed.
        if isinstance(value, (str, list, dict)) or (
            isinstance(value, (int, float)) and "#" not in text
        ):
            return value
    with suppress(ValueError):
        if "." in text:  # `.5` and `5.`, which TOML refuses.
            return float(text)
    return text


def parse_track(pairs: Iterable[str] | None) -> dict[str, Any]:
    """`--track level=min --track level=max` means `--track level=min,max`."""
    parsed: dict[str, Any] = {}
    for pair in pairs or ():
        for key, how in parse_pairs("--track", [pair]).items():
            parsed[key] = f"{parsed[key]},{how}" if parsed.get(key, how) != how else how
    return parsed


def parse_limits(pairs: Iterable[str] | None) -> dict[str, Any]:
    if len(limits := parse_pairs("--limit", given := list(pairs or ()))) < len(given):
        raise TolmanError("--limit names a key twice. Give both bounds as KEY=[LEAST,MOST].")
    return limits


def parse_pairs(flag: str, pairs: Iterable[str] | None) -> dict[str, Any]:
    parsed = {}
    for pair in pairs or ():
        key, equals, text = pair.partition("=")
        if not equals or not key.strip():
            raise TolmanError(f"{flag} got {pair!r}. Write it as {flag} KEY=VALUE.")
        parsed[key.strip()] = parse_value(text.strip())
    return parsed
