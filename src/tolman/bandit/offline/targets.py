"""The policy to be judged, as what it would have done in each row of a log."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tolman.bandit.logs.log import Log, chunks
from tolman.bandit.offline.policy import FittedPolicy
from tolman.bandit.online.linear import LinearBandit
from tolman.bandit.storage import unpack
from tolman.bandit.tables.columns import Categories, Column
from tolman.runtime.errors import TolmanError
from tolman.runtime.io.files import expanded, read_file, reading


class Uniform:
    """Every candidate of a row equally often."""

    def logged(self, log: Log) -> np.ndarray:
        """`[rows]`: the probability of the action that the log took."""
        return (1 / log.candidates.sizes)[log.candidates.sets]

    def expect(self, log: Log, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The mean of `[len(rows), actions]` values under the target."""
        return values.mean(axis=1, where=log.candidates.mask(rows, values.shape[1]))

    def unsupported(self, log: Log) -> tuple[float, list[str]]:
        """The share of its choices on which the log has no evidence, and their actions."""
        lacking = ~log.taken
        if not lacking.any():
            return 0.0, []
        return float(log.candidates.share(lacking).mean()), [
            log.names[i] for i in lacking.nonzero()[0]
        ]


class Deterministic(NamedTuple):
    """One action for each row. Where the log has no such action, the reward model is no guide."""

    choices: np.ndarray
    """`[rows]` indices into `names`."""
    names: Sequence[str]
    """The log's actions, and then those that it lacks."""

    def logged(self, log: Log) -> np.ndarray:
        return (self.choices == log.actions) * 1.0

    def expect(self, log: Log, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        choices = self.choices[rows]
        known = choices < values.shape[1]
        chosen = values[np.arange(len(rows)), np.where(known, choices, 0)]
        return chosen if known.all() else np.where(known, chosen, values.mean(axis=1))

    def unsupported(self, log: Log) -> tuple[float, list[str]]:
        taken = np.pad(log.taken, (0, len(self.names) - len(log.names)))
        lacking = ~taken[self.choices]
        if len(log.candidates.sizes) > 1:
            lacking |= ~log.candidates.contain(self.choices, len(self.names))
        return float(lacking.mean()), [self.names[i] for i in np.unique(self.choices[lacking])]


Target: TypeAlias = Uniform | Deterministic
TargetLike: TypeAlias = str | os.PathLike[str] | FittedPolicy | LinearBandit


class TargetReader(NamedTuple):
    """A target before the log is read."""

    needs: dict[str, bool]
    """The columns that it reads, with true for numbers."""
    build: Callable[[Log, Mapping[str, Column]], Target]
    policy: FittedPolicy | None = None


def read_target(target: TargetLike) -> TargetReader:
    kind, _, name = target.partition(":") if isinstance(target, str) else ("", "", "")
    if kind == "uniform" and not name:
        return TargetReader({}, lambda log, _: Uniform())
    if kind == "constant" and name.strip():
        return TargetReader(
            {}, lambda log, _: _named(log, [name.strip()], np.zeros(len(log.actions), int))
        )
    if kind == "column" and name.strip():
        return TargetReader(
            {name: False}, lambda log, columns: _from_column(log, name, columns[name])
        )
    if isinstance(target, (str, os.PathLike)) and _is_file(file := expanded(target)):
        _, content = read_file(file, "bandit")
        with reading(file, "bandit"):
            target = unpack(content)
    if isinstance(target, FittedPolicy):
        return TargetReader(
            target._encoder.numeric, lambda log, c: from_policy(log, target, c), target
        )
    if isinstance(target, LinearBandit):
        return _read_bandit(target)
    raise TolmanError(
        f"The target is {target!r:.80}. Give uniform, constant:ACTION, column:COLUMN, "
        "or a policy or bandit saved as FILE.npz."
    )


def from_policy(log: Log, policy: FittedPolicy, columns: Mapping[str, Column]) -> Deterministic:
    encoder, model = policy._encoder, policy._model
    indexed = encoder.index(columns)
    return _best(
        log,
        policy.actions,
        lambda rows: model.predict(encoder.encode(indexed, rows)),
        model.row_size,
    )


def _is_file(path: Path) -> bool:
    return path.suffix.lower() == ".npz" or path.is_file()


def _read_bandit(bandit: LinearBandit) -> TargetReader:
    if bandit.actions is None:
        raise TolmanError(
            "A catalogue bandit needs each action's features, which a log lacks. Put its act() "
            "for each row in a column, and give column:COLUMN as the target."
        )
    names, posterior = [str(action).strip() for action in bandit.actions], bandit._posterior

    def build(log: Log, columns: Mapping[str, Any]) -> Deterministic:
        for name, column in columns.items():
            if (empty := np.isnan(column)).any():
                raise _empty(name, empty, "The bandit needs a number there.")

        def rewards(rows: np.ndarray) -> np.ndarray:
            contexts = np.array([column[rows] for column in columns.values()])
            return contexts.reshape(-1, len(rows)).T @ posterior.slopes.T + posterior.intercepts

        return _best(log, names, rewards, len(names) + len(columns))

    return TargetReader(dict.fromkeys(bandit.features, True), build)


def _from_column(log: Log, name: str, column: Column) -> Deterministic:
    assert isinstance(column, Categories)
    if (empty := column.codes < 0).any():
        raise _empty(name, empty, "Name the action that the target would take there.")
    return _named(log, column.names, column.codes)


def _empty(name: str, empty: np.ndarray, cure: str) -> TolmanError:
    return TolmanError(f"{name!r} is empty in row {empty.argmax() + 1:,} of the log. {cure}")


def _named(log: Log, names: Sequence[str], codes: np.ndarray) -> Deterministic:
    index = {name: code for code, name in enumerate(log.names)}
    recoded = np.array([index.setdefault(name, len(index)) for name in names], np.int32)
    return Deterministic(recoded[codes], list(index))


def _best(
    log: Log, names: Sequence[str], rewards: Callable[[np.ndarray], np.ndarray], cells: int
) -> Deterministic:
    """The action of highest reward, among a row's candidates if it lists any that are known."""
    known = _named(log, names, np.arange(len(names)))
    choices = np.empty(len(log.actions), np.int32)
    for rows in chunks(np.arange(len(choices)), cells + len(known.names)):
        allowed = log.candidates.mask(rows, len(known.names))[:, known.choices]
        allowed[(log.candidates.sets[rows] == 0) | ~allowed.any(axis=1)] = True
        choices[rows] = known.choices[np.where(allowed, rewards(rows), -np.inf).argmax(axis=1)]
    return Deterministic(choices, known.names)
