"""What the tables of saved results share."""

from collections.abc import Iterable, Mapping

from benchmarks.store import Result

Tabled = tuple[list[Result], list[list[str]]]
"""The results that were read, and a table whose first line is its headings."""


def met(is_met: bool) -> str:
    return "met" if is_met else "**missed**"


def figures(values: Iterable[float | None]) -> str:
    """One for each seed."""
    return "; ".join("–" if x is None else f"{x:,.{0 if abs(x) >= 100 else 1}f}" for x in values)


def flat(found: Mapping[str, list[Result]]) -> list[Result]:
    return [result for seeds in found.values() for result in seeds]
