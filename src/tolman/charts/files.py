"""Writing a figure. This loads no Matplotlib, so that a command can check a name at once."""

from pathlib import Path
from typing import TYPE_CHECKING

from tolman.runtime.errors import TolmanError
from tolman.runtime.io.files import replacing
from tolman.runtime.io.kinds import marked, require_replaceable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SUFFIXES = (".png", ".svg", ".pdf")
_CHART = marked("a chart", rb"Matplotlib")


def require_picture(path: Path) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise TolmanError(f"Cannot draw in {path}. Give a file ending in {' or '.join(_SUFFIXES)}.")
    require_replaceable(path, _CHART)


def save_figure(figure: "Figure", path: Path) -> None:
    """In the format that its name ends in."""
    require_picture(path)
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix.lower()[1:])


def drawable(text: str) -> str:
    """`text`, with any bytes of a file's name that are not UTF-8 spelled out."""
    return text.encode(errors="backslashreplace").decode()
