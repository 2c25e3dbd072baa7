"""The flags that say how a table was saved. Every command that takes a table has them all."""

from typing import Annotated

import typer
from typer.models import OptionInfo

from tolman.tables.options import OPPOSITE_FLAGS


def about_table(meaning: str, metavar: str | None = None, *flags: str) -> OptionInfo:
    panel = "Reading a table"
    return typer.Option(
        *flags, help=meaning, metavar=metavar, rich_help_panel=panel, show_default=False
    )


def _switch(name: str, meaning: str) -> object:
    flags = f"--{name.replace('_', '-')}/{OPPOSITE_FLAGS[name]}"
    return Annotated[bool | None, about_table(meaning, None, flags)]


TABLE_FLAGS: dict[str, object] = {
    "categorical": Annotated[
        list[str] | None,
        about_table("A column whose numbers are names, such as postcodes. Repeatable.", "COL"),
    ],
    "missing": Annotated[
        list[str] | None,
        about_table("A word or number that stands for no value, such as Bad. Repeatable.", "WORD"),
    ],
    "stand_ins": _switch(
        "stand_ins", "Whether a number such as -9999, far from all others, may stand for no value."
    ),
    "decimal_comma": _switch(
        "decimal_comma", "What marks the decimals, if the table's numbers do not show it."
    ),
    "day_first": _switch(
        "day_first", "What comes first in 01/02/2025, if the table's dates do not show it."
    ),
    "time_format": Annotated[
        str | None, about_table("How dates are written, such as '%Y%m%d %H%M'.", "FORMAT")
    ],
    "timezone": Annotated[
        str | None, about_table("The zone of local times, such as Europe/Berlin.", "ZONE")
    ],
    "encoding": Annotated[
        str | None, about_table("The encoding of text files, such as cp1252 or utf-16.", "NAME")
    ],
    "header": Annotated[
        int | None, about_table("The line with the columns' names, counted from 1.", "LINE")
    ],
    "sheet": Annotated[str | None, about_table("The sheet of a workbook to read.", "NAME")],
}
