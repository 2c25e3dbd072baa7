"""Each way of giving a target, and how it becomes one once the log is open."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from tolman.bandit.checks import Action
from tolman.bandit.fitted.policy import FittedPolicy, model_of
from tolman.bandit.logs import join
from tolman.bandit.logs.log import Log
from tolman.bandit.logs.options import LogOptions
from tolman.bandit.logs.overlap import SeenRows, row_keys
from tolman.bandit.logs.reading import Needs, OpenLog, read_log
from tolman.bandit.offline.targets import learned, matrices
from tolman.bandit.offline.targets.functions import Function, from_function
from tolman.bandit.offline.targets.kinds import Target, UniformTarget, Weighted, choosing
from tolman.bandit.online.linear import LinearBandit, Snapshot, snapshot
from tolman.bandit.online.model import LinearModel
from tolman.bandit.storage import unpack
from tolman.runtime.errors import TolmanError
from tolman.runtime.io.files import expanded, read_file, reading
from tolman.tables.columns import Categories, Column

Matrix: TypeAlias = Mapping[Action, ArrayLike] | ArrayLike
TargetLike: TypeAlias = str | os.PathLike[str] | FittedPolicy | LinearBandit | Function | Matrix
KINDS = ("constant", "column", "probability", "matrix", "frequencies")
"""The words that may stand before a colon."""


class ReadTarget(NamedTuple):
    target: Target
    warnings: Sequence[str] = ()
    contexts: Mapping[str, Column] | None = None
    """What a fitted policy reads, which the reward model may read too."""
    own_log: Log | None = None
    """A log that the target itself wrote."""
    learned_rows: np.ndarray | None = None
    """`[rows]`: whether it learned from each, so that the row cannot judge it."""


class TargetReader(NamedTuple):
    """A target before the log is open."""

    read: Callable[[OpenLog], ReadTarget]
    needs: Needs = lambda columns: ()
    can_explore: bool = False


def target_reader(target: Any, layout: LogOptions, explore: bool, seed: int) -> TargetReader:
    kind, _, name = target.partition(":") if isinstance(target, str) else ("", "", "")
    if kind == "uniform" and not name:
        return TargetReader(lambda opened: ReadTarget(UniformTarget()))
    if kind in KINDS and name.strip():
        needed = [name] if kind in ("column", "probability") else []
        return TargetReader(partial(_prefixed, kind, name, layout), lambda _: needed)
    if isinstance(target, (str, os.PathLike)) and _is_file(file := expanded(target)):
        _, content = read_file(file, "bandit")
        with reading(file, "bandit"):
            target = unpack(content)
    if isinstance(target, FittedPolicy):
        return TargetReader(partial(_policy, target, explore), lambda _: target.features, True)
    if isinstance(target, LinearBandit):
        return _bandit_reader(snapshot(target), explore, seed)
    if callable(target):
        return TargetReader(partial(_function, target, layout), lambda columns: columns.usable)
    if hasattr(target, "items"):  # A mapping, or a data frame.
        return TargetReader(lambda opened: ReadTarget(matrices.from_columns(opened.log, target)))
    if isinstance(target, (list, tuple)) or hasattr(target, "__array__"):
        return TargetReader(lambda opened: ReadTarget(matrices.from_array(opened.log, target)))
    raise TolmanError(
        f"The target is {target!r:.80}. Give uniform, constant:ACTION, column:COLUMN, "
        "probability:COLUMN, matrix:FILE, frequencies:LOG, a policy or bandit saved as FILE.npz, "
        "or a function of a row."
    )


def _prefixed(kind: str, name: str, layout: LogOptions, opened: OpenLog) -> ReadTarget:
    match kind:
        case "constant":
            choices = np.zeros(len(opened.log.actions), int)
            return ReadTarget(choosing(opened.log, [name.strip()], choices))
        case "column":
            return _column(name, opened)
        case "probability":
            return _probability(name, opened)
        case "matrix":
            return ReadTarget(*matrices.from_file(opened.log, expanded(name), layout))
    return _frequencies(name, opened.log, layout)


def _is_file(path: Path) -> bool:
    return path.suffix.lower() == ".npz" or path.is_file()


def _column(name: str, opened: OpenLog) -> ReadTarget:
    column = opened.columns.read(name, False)
    assert isinstance(column, Categories)
    cure = "Name the action that the target would take there."
    opened.columns[name].require(column.codes >= 0, cure)
    names = opened.log.spelled(column.names)
    return ReadTarget(choosing(opened.log, names, column.codes))


def _probability(name: str, opened: OpenLog) -> ReadTarget:
    values = opened.columns[name].numbers()
    cure = "Give the target's probability of the logged action, from 0 to 1."
    opened.columns[name].require((values >= 0) & (values <= 1), cure)
    return ReadTarget(Weighted(values))


def _frequencies(source: str, log: Log, layout: LogOptions) -> ReadTarget:
    options: LogOptions = {**layout, "context": layout.get("context") or (), "propensity": None}
    other = read_log(source, options, for_fitting=True)
    return ReadTarget(matrices.from_frequencies(log, other, source), other.warnings, own_log=other)


def _function(function: Function, layout: LogOptions, opened: OpenLog) -> ReadTarget:
    categorical = opened.columns.split(layout.get("categorical"))
    return ReadTarget(from_function(function, opened.log, opened.columns, categorical))


def _policy(policy: FittedPolicy, explore: bool, opened: OpenLog) -> ReadTarget:
    model = model_of(policy)
    contexts = {x: opened.columns.read(x, kind) for x, kind in model.encoder.numeric.items()}
    target = learned.policy_chooser(policy, opened.log, contexts).target(opened.log, explore)
    log = opened.log
    keys = row_keys(log.names, log.actions, log.rewards, model.encoder.index(contexts))
    return ReadTarget(target, contexts=contexts, learned_rows=model.origin.find(log, keys))


def _bandit_reader(bandit: Snapshot, explore: bool, seed: int) -> TargetReader:
    model = bandit.model

    def read(opened: OpenLog) -> ReadTarget:
        chooser = learned.bandit_chooser(bandit, opened.log, opened.columns, seed)
        return ReadTarget(chooser.target(opened.log, explore), learned_rows=_find(model, opened))

    return TargetReader(read, lambda x: [*learned.bandit_columns(model.contexts, x).values()], True)


def _find(model: LinearModel, opened: OpenLog) -> np.ndarray:
    """The rows that a bandit learned from. `learn` knows their ids, and `update` does not."""
    log, seen, version = opened.log, np.concatenate(model.seen), model.posterior.observations
    if log.decisions is not None and len(model.learned) == version:
        return np.isin(log.decisions, model.learned)
    keys = row_keys(log.names, log.actions, log.rewards)
    found = SeenRows(seen, np.ones(len(seen), bool)).find(keys, log.propensities)
    if log.decisions is None:
        return found
    versions = join.versions(opened.columns.table)
    # A bandit that is updated as it serves gets its rewards in any order. Older files list none.
    if versions.min() < versions.max() or len(seen) < version:
        found |= versions < version
    return found | np.isin(log.decisions, model.learned)
