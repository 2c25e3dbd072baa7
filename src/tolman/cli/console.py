"""What every command prints with. Results go to standard output, and all else to standard error."""

import json
import math
import sys
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, redirect_stdout
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tolman.runtime.text import printable as printable
from tolman.runtime.trees import tree_map
from tolman.training.terminal import SafeStream
from tolman.training.terminal import say as say

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object, and nothing else.")]


def only_results_on_stdout() -> AbstractContextManager[object]:
    """Send whatever an environment prints to standard error."""
    return redirect_stdout(sys.stderr and SafeStream(sys.stderr))


def show(result: str) -> None:
    print(printable(result))


def show_json(result: dict[str, Any]) -> None:
    """One strict JSON object: a number that is not finite becomes null."""
    finite = tree_map(
        lambda x: None if isinstance(x, float) and not math.isfinite(x) else x, result
    )
    print(json.dumps(finite))


def show_table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=None, pad_edge=False)
    for column in columns:
        table.add_column(Text(printable(column)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console().print(table)
