"""Finds the `env_args` that were given as text where a number or another value was meant."""

import ast
import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from tolman.runtime.errors import TolmanError, warn

Arguments = Mapping[str, Any]
_WORDS = {"true": True, "false": False, "none": None, "null": None}
_NOT_TEXT = (bool, int, float, list, tuple)


def check_text(
    constructor: Callable[..., Any], args: Arguments, attempt: Callable[[Arguments], None],
    name: str,
) -> None:  # fmt: skip
    """Refuse text that makes the environment fail, and warn of text that it may misread.

    Text is never converted, since it may be meant. `attempt` makes the environment and steps it.
    """
    defaults = _defaults(constructor)
    texts = {key: text for key, text in args.items() if isinstance(text, str)}
    values = {key: x for key, text in texts.items() if not isinstance(x := _value_of(text), str)}
    unexpected = [key for key in texts if isinstance(defaults.get(key), _NOT_TEXT)]
    suspects = [key for key in texts if key in values or key in unexpected]
    if suspects and (error := _error_of(attempt, args)):
        mended = {key: _meant(values.get(key), defaults.get(key)) for key in suspects}
        for keys in (*([key] for key in suspects), suspects):
            if not _error_of(attempt, {**args, **{key: mended[key] for key in keys}}):
                advice = " ".join(_advice(key, args[key], mended[key]) for key in keys)
                raise TolmanError(f"{advice} With the text, {name} raised {error!r:.200}.")
    elif doubtful := [key for key in unexpected if key in values]:
        advice = " ".join(_advice(key, args[key], values[key]) for key in doubtful)
        warn(
            f"{advice} {name} gets the text as it is, although the argument's default is not text."
        )


def _meant(value: object, default: object) -> object:
    """What the text reads as, or else the default. `"9,81"` reads as a pair, which is no number."""
    is_number = isinstance(default, (int, float))
    is_unfit = value is None or (is_number and not isinstance(value, (int, float)))
    return default if is_unfit and isinstance(default, _NOT_TEXT) else value


def _advice(key: str, text: str, value: object) -> str:
    example = str(value).lower() if isinstance(value, bool) else repr(value)
    return (
        f"In env_args, {key} is the text {text!r}. Give a value without quotes, such as "
        f"{key} = {example}."
    )


def _error_of(attempt: Callable[[Arguments], None], args: Arguments) -> Exception | None:
    try:
        attempt(args)
    except Exception as error:
        return error
    return None


def _value_of(text: str) -> object:
    """What `text` would be without its quotes."""
    for read in (lambda x: _WORDS[x.lower()], int, float, ast.literal_eval):
        with suppress(KeyError, ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return read(text.strip())
    return text


def _defaults(constructor: Callable[..., Any]) -> dict[str, Any]:
    try:
        return {key: x.default for key, x in inspect.signature(constructor).parameters.items()}
    except (TypeError, ValueError):
        return {}
