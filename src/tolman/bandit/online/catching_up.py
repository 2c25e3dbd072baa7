"""The decisions of a log, as examples that a bandit can learn from."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from tolman.bandit.checks import Action, Items
from tolman.bandit.contexts import find_field, vector_names
from tolman.bandit.logs.join import Settled
from tolman.bandit.online.arms import Arms
from tolman.bandit.online.model import Examples, LinearModel, OnlineEncoder
from tolman.runtime.errors import TolmanError, warn
from tolman.tables.columns import text_key
from tolman.tables.nested import flatten, outsized


class Usable(NamedTuple):
    rows: list[int]
    """Which of the decisions these are."""
    contexts: list[Any]
    actions: list[Action]


def caught_up(model: LinearModel, settled: Settled, arms: Arms, items: Items | None) -> LinearModel:
    """`model`, with the decisions that are new to it, and the rewards that have come since."""

    def examples(wanted: np.ndarray, rewards: np.ndarray) -> tuple[np.ndarray, Examples]:
        rows, contexts, taken = usable(
            settled.decisions(wanted), model.contexts, arms.candidates(items)
        )
        found = wanted[rows]
        return found, Examples(contexts, taken, arms.models_of(taken), rewards[found], items)

    _, known, places = np.intersect1d(settled.keys, model.learned, return_indices=True)
    changes, slots = np.zeros(len(settled.keys)), np.zeros(len(settled.keys), int)
    changes[known], slots[known] = (
        np.nan_to_num(settled.rewards[known] - model.paid[places]),
        places,
    )
    rows, late = examples(np.flatnonzero(settled.is_paid & (changes != 0)), changes)
    if len(rows):
        paid = model.paid.copy()
        paid[slots[rows]] = settled.rewards[rows]
        model = model.amend(late)._replace(paid=paid)
    rows, new = examples(np.flatnonzero(~np.isin(settled.keys, model.learned)), settled.rewards)
    if len(rows):
        learned, paid = (
            np.append(model.learned, settled.keys[rows]),
            np.append(model.paid, new.rewards),
        )
        model = model.learn(new)._replace(learned=learned, paid=paid)
    return model


def usable(
    decisions: Sequence[dict[str, Any]], encoder: OnlineEncoder, actions: Collection[Action]
) -> Usable:
    """Those that fit the bandit. One that does not is warned of, and cannot hold up the rest."""
    known = {text_key(action): action for action in actions}  # A fitted policy logs 7 as "7".
    given = [_as_served(each["context"], encoder.names) for each in decisions]
    sizes = [_size(context, encoder.names) for context in given]
    most = outsized(sizes or [0]) + 2 * len(encoder.numeric)
    usual = [context for context, size in zip(given, sizes, strict=True) if size < most]
    encoder, rows, contexts, faults = _with_kinds(encoder, usual), [], [], []
    for row, (decision, context) in enumerate(zip(decisions, given, strict=True)):
        try:
            if text_key(decision["action"]) not in known:
                raise TolmanError(f"The bandit has no action {decision['action']!r:.60}.")
            if sizes[row] >= most:
                raise TolmanError(f"Its features hold {sizes[row]:,} values.")
            contexts.append(encoder.read(context))
            rows.append(row)
        except TolmanError as error:
            faults.append(f"{decision['id']!r:.60}. {error}")
    if faults:
        warn(f"Decisions that the bandit cannot learn from: {len(faults):,}, such as {faults[0]}")
    taken = [known[text_key(decisions[row]["action"])] for row in rows]
    return Usable(rows, contexts, taken)


def _size(context: dict[str, object] | list[object], names: tuple[str, ...]) -> int:
    if isinstance(context, list):
        return len(context)
    return sum(1 for _ in flatten((name, find_field(context, name)) for name in names))


def _as_served(context: dict[str, object], names: tuple[str, ...]) -> Any:
    """A context that was served as a vector is logged as `x0`, `x1` and so on."""
    return list(context.values()) if tuple(context) == vector_names(len(names)) else context


def _with_kinds(encoder: OnlineEncoder, contexts: Sequence[Any]) -> OnlineEncoder:
    """An encoder that knows which of the new features are numbers, so that it can check them."""
    rows = []
    for context in contexts:
        with suppress(TolmanError):
            rows.append(encoder.read(context))
    return encoder.with_kinds(rows)
