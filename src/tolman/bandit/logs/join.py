"""Joining the rewards in a `DecisionLog` to its decisions."""

import json
import math
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tolman.runtime.errors import TolmanError, warn
from tolman.tables.arrow import Array, as_text, pa
from tolman.tables.cells import Cells
from tolman.tables.json_lines import pointer
from tolman.tables.opening import open_table
from tolman.tables.sources import query_columns
from tolman.tables.table import Field, Table

EVENT_FIELDS = {
    f"event_{key}": Field(key, optional=True, pointer=pointer(key))
    for key in ("tolman", "id", "time", "version", "features", "action", "wait", "default_reward")
}
REPEATS = ("sum", "first")

_EVENTS = """
CREATE TABLE events AS
SELECT *, epoch(TRY_CAST(event_time AS TIMESTAMPTZ)) AS seconds,
    coalesce($wait, TRY_CAST(event_wait AS DOUBLE)) AS wait
FROM cells
"""

_DAMAGED = """
DELETE FROM events WHERE event_id IS NULL OR seconds IS NULL OR NOT coalesce(
    event_tolman = 'reward' OR event_tolman = 'decision' AND wait IS NOT NULL, false
) RETURNING place, event_tolman IS NULL
"""

_COPIES = """
DELETE FROM events WHERE event_tolman = 'decision' AND place NOT IN (
    SELECT min(place) FROM events WHERE event_tolman = 'decision'
    GROUP BY event_id, event_time, event_action
)
"""
"""Decisions with the same id, time and action are copies of one."""

_AMBIGUOUS = """
DELETE FROM events WHERE event_id IN (
    SELECT event_id FROM events WHERE event_tolman = 'decision' GROUP BY ALL HAVING count(*) > 1
) RETURNING event_tolman = 'decision'
"""
"""Nothing says which of two decisions a reward with their id is for."""

_REWARDS = """
CREATE TABLE rewards AS
SELECT event_id, paid.reward AS amount, min(paid.place) AS place, decision.event_action,
    paid.seconds - decision.seconds AS delay, delay > decision.wait AS is_late
FROM events AS paid JOIN events AS decision USING (event_id)
WHERE paid.event_tolman = 'reward' AND decision.event_tolman = 'decision'
GROUP BY ALL
"""
"""Lines with the same id, time and reward are copies of one."""

_SLOWEST = """
SELECT coalesce(max(needed), 0) FROM (
    SELECT quantile_disc(delay, 0.99) AS needed FROM rewards
    GROUP BY event_action HAVING count(*) FILTER (is_late) >= 5
)
"""
"""The wait that the slowest action needs. A few stragglers do not lengthen it."""

_SETTLE = """
CREATE TABLE settled AS
SELECT events.* REPLACE (
    CASE WHEN earned.amounts IS NULL THEN coalesce($fallback::VARCHAR, event_default_reward)
    WHEN len(amounts) = 1 OR $first THEN amounts[1]
    WHEN list_count(numbers) = len(amounts) THEN list_sum(numbers)::VARCHAR END AS reward
), coalesce(len(amounts), 0) AS payments
FROM events LEFT JOIN (
    SELECT event_id, list(amount ORDER BY delay, place) AS amounts,
        TRY_CAST(amounts AS DOUBLE[]) AS numbers
    FROM rewards WHERE $counts_late OR NOT is_late GROUP BY event_id
) AS earned USING (event_id)
WHERE event_tolman = 'decision' AND seconds + greatest(wait, $slowest) <= $now
ORDER BY seconds, place
"""


def holds_events(table: Table) -> bool:
    return any(source.pointers and "/tolman" in source.pointers for source in table.sources)


def context_fields(table: Table) -> list[str]:
    """The columns that the service logged as context, rather than the log's own."""
    return [
        name
        for source in table.sources
        for name, place in zip(source.columns, source.pointers or (), strict=False)
        if place.startswith("/context/")
    ]


class Joined(NamedTuple):
    waiting: int
    """How many decisions were left out, because their wait is not over."""
    warnings: list[str]


def join_rewards(
    table: Table, wait: float | None = None, default: float | None = None, repeats: str = "sum"
) -> Joined:
    """Make `rows` one row for each decision whose wait is over, whether it was rewarded or not.

    Leaving out late rewards would favour quick actions. So they count, and they lengthen the wait,
    unless the caller sets a `wait` of its own.
    """
    cells = {key: as_text(table.cells[key]) for key in (*EVENT_FIELDS, "reward")}
    table.database.register("cells", pa.table({"place": np.arange(table.count()), **cells}))
    table.database.execute(_EVENTS, {"wait": wait})
    damaged, ambiguous = _drop_damaged(table), _drop_repeated(table)
    table.database.execute(_REWARDS)
    slowest = _one(table, _SLOWEST)[0] if wait is None else 0
    rules = {"fallback": default, "first": repeats == "first", "counts_late": wait is None}
    table.database.execute(_SETTLE, {**rules, "slowest": slowest, "now": time.time()})
    places, rewards = query_columns(table.database, "SELECT place, reward FROM settled", {})
    table.keep(places.to_numpy())
    table.cells["reward"] = rewards
    table.options = {**table.options, "stand_ins": False}  # The service was given these numbers.
    table.forgives = True
    decisions, ids = _one(
        table,
        "SELECT count(*) FILTER (event_tolman = 'decision'), count(DISTINCT event_id) FROM events",
    )
    (late,) = _one(table, "SELECT count(*) FROM rewards WHERE is_late")
    (repeated,) = _one(table, "SELECT count(*) FROM settled WHERE payments > 1")
    fate = "still count" if wait is None else "are not counted"
    combined = "are added up" if repeats == "sum" else "count only once"
    counts = {
        "Damaged entries left out": damaged,
        "Decisions left out because they share an id (give each its own)": ambiguous,
        f"Rewards that came after the wait, which {fate}": late,
        "Seconds that a decision must wait, as those rewards show": math.ceil(slowest),
        f"Decisions with several rewards, which {combined}": repeated,
        "Rewards left out because no decision has their id (is a file missing?)": ids - decisions,
    }
    warnings = [f"{what}: {count:,}." for what, count in counts.items() if count]
    return Joined(decisions - table.count(), warnings)


def decision_keys(table: Table) -> np.ndarray:
    """`[rows]`: 64 bits for each settled decision, the same whenever and wherever it is read."""
    return _array(table, "('0x' || left(md5(event_id || ' ' || event_time), 16))::UBIGINT")


def versions(table: Table) -> np.ndarray:
    """`[rows]`: how many rewards the deciding bandit had learned, or infinity if it was none."""
    # A fitted policy's digest has 12 digits.
    count = "CASE WHEN length(event_version) < 12 THEN TRY_CAST(event_version AS BIGINT) END"
    return _array(table, f"coalesce({count}::DOUBLE, 'Infinity')")


def served_features(table: Table) -> set[str]:
    """Those that the deciding policies read, if this is a `DecisionLog` that says so."""
    if not holds_events(table):
        return set()
    lists = table.database.execute("SELECT DISTINCT event_features FROM settled").fetchall()
    return {name for (names,) in lists for name in json.loads(names or "[]")}


class Settled(NamedTuple):
    """Decisions whose wait is over."""

    keys: np.ndarray
    rewards: np.ndarray
    is_paid: np.ndarray
    """Whether any reward came. The others have the default."""
    lines: Array

    def decisions(self, rows: np.ndarray) -> list[dict[str, Any]]:
        """These, as they were logged, each with its `reward`."""
        pairs = zip(self.lines.take(rows).to_pylist(), self.rewards[rows].tolist(), strict=True)
        return [{**json.loads(line), "reward": reward} for line, reward in pairs]


def read_settled(folder: Path) -> Settled:
    no_lines = pa.chunked_array([], pa.string())
    nothing = Settled(np.zeros(0, np.uint64), np.zeros(0), np.zeros(0, bool), no_lines)
    if not folder.is_file() and not any(folder.rglob("*.jsonl*")):
        return nothing
    with open_table(folder) as table:
        if not table.columns:  # The first line is still being written.
            return nothing
        if not holds_events(table):
            raise TolmanError(f"{folder} was not written by a DecisionLog. Give the folder of one.")
        line, reward = Field("line", True, pointer=""), Field("reward", True, pointer("reward"))
        table.load({"line": line, "reward": reward, **EVENT_FIELDS})
        for warning in [*table.warnings, *join_rewards(table).warnings]:
            warn(warning)
        keys, rewards = decision_keys(table), Cells(table, "reward", "reward").numbers()
        return Settled(keys, rewards, _array(table, "payments > 0"), table.cells["line"])


def _one(table: Table, query: str) -> Any:
    return table.database.execute(query).fetchone()


def _array(table: Table, expression: str) -> np.ndarray:
    return table.database.execute(f"SELECT {expression} AS x FROM settled").fetchnumpy()["x"]


def _drop_damaged(table: Table) -> int:
    """A line that is not marked as a `DecisionLog`'s belongs to another table, and is refused."""
    dropped = table.database.execute(_DAMAGED).fetchall()
    if foreign := [place for place, is_foreign in dropped if is_foreign]:
        raise TolmanError(
            f"The entry in {table.where(min(foreign))} is not a decision or reward as DecisionLog "
            "writes them. Correct it, or read other logs separately."
        )
    return len(dropped)


def _drop_repeated(table: Table) -> int:
    table.database.execute(_COPIES)
    dropped = table.database.execute(_AMBIGUOUS).fetchall()
    return sum(is_decision for (is_decision,) in dropped)
