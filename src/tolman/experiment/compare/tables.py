"""A comparison as text, for a terminal or a page. A table's first line is its headings."""

import json
import math
from typing import Any

from tolman.experiment.compare.comparison import Comparison
from tolman.judging.intervals import Interval

Lines = list[list[str]]

_WIDEST = 300  # A list of scenarios can fill many pages.


def heading(comparison: Comparison) -> str:
    scaled = ", each scaled from its worst run to its best" if len(comparison.tasks) > 1 else ""
    lower = f" (a lower {comparison.metric} is better)" if comparison.lower_is_better else ""
    meaning = f", the {comparison.meaning}," if comparison.meaning else ""
    return f"{comparison.metric}{meaning} on {', '.join(comparison.tasks)}{scaled}{lower}"


def tables(comparison: Comparison) -> list[Lines]:
    """The statistics and, if any do, the settings that differ."""
    rows = comparison.rows
    scores = [["group", "runs", "steps", "IQM", "95% interval", "P(beats first)", "95% interval"]]
    for row in rows:
        counts = [row["name"], str(row["runs"]), f"{row['steps']:,}"]
        scores.append([*counts, *_cells(row["iqm"], ".5g"), *_cells(row["improvement"], ".2f")])
    names = dict.fromkeys(name for row in rows for name in row["settings"])
    lines = [[name, *(_text(row["settings"].get(name)) for row in rows)] for name in names]
    return [scores, [["setting", *(row["name"] for row in rows)], *lines]] if lines else [scores]


def verdicts(comparison: Comparison) -> list[str]:
    return [f"{judgement['name']}: {judgement['sentence']}" for judgement in comparison.against]


def _cells(estimate: dict[str, float] | None, style: str) -> list[str]:
    if estimate is None:
        return ["", ""]
    value, low, high = Interval(**estimate)
    return [f"{value:{style}}", "–" if math.isnan(low) else f"{low:{style}} to {high:{style}}"]


def _text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return "–" if value is None else value
    text = json.dumps(value, default=str, ensure_ascii=False)
    return text if len(text) <= _WIDEST else f"{text[:_WIDEST]}…"
