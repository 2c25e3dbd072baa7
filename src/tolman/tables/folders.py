"""The files that make up a folder's table, chosen as Arrow, Spark and pandas choose them."""

import json
from pathlib import Path
from urllib.parse import unquote

from tolman.runtime.errors import TolmanError
from tolman.tables.columns import natural_key

PARQUET = (".parquet", ".pq")
JSON_LINES = (".jsonl", ".ndjson", ".json")
WORKBOOKS = (".xlsx", ".xlsm")
SUFFIXES = (".csv", ".tsv", *WORKBOOKS, *PARQUET, *JSON_LINES)

Partitions = dict[str, str | None]
"""The columns that folders such as `day=3` stand for."""

_HIDDEN = (".", "_", "~$")
_LARGEST_DESCRIPTION = 2**20


def suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def files_in(path: Path) -> dict[Path, Partitions]:
    """A file, or the tables in a folder and its subfolders, in the order of their numbers."""
    if not path.exists():
        raise TolmanError(f"There is no file or folder {path}. Give the path of a local file.")
    if not path.is_dir():
        return {path: {}}
    if (path / "_delta_log").is_dir():
        raise TolmanError(
            f"{path} is a Delta table, whose files include rows that were deleted. Export it as "
            "Parquet, or give a data frame."
        )
    tables = (x.relative_to(path) for x in path.rglob("*") if suffix(x) in SUFFIXES and x.is_file())
    shown = [x for x in tables if not any(part.startswith(_HIDDEN) for part in x.parts)]
    found = _without_companions(path, shown)
    if not found:
        raise TolmanError(f"{path} holds no table. Expected files ending in {', '.join(SUFFIXES)}.")
    found.sort(key=lambda file: (list(map(natural_key, file.parts)), file))
    return {path / file: _partitions(file) for file in found}


def _without_companions(folder: Path, files: list[Path]) -> list[Path]:
    """Without a JSON document that describes the tables, or a workbook that was saved as one."""
    saved = {x.with_suffix("") for x in files if suffix(x) not in WORKBOOKS}
    files = [x for x in files if suffix(x) not in WORKBOOKS or x.with_suffix("") not in saved]
    if any(suffix(x) != ".json" for x in files):
        return [x for x in files if x.suffix.lower() != ".json" or not _is_document(folder / x)]
    return [x for x in files if x.name != "metadata.json"]


def _is_document(path: Path) -> bool:
    try:
        is_small = path.stat().st_size < _LARGEST_DESCRIPTION
        return is_small and isinstance(json.loads(path.read_bytes()), dict)
    except (ValueError, RecursionError, OSError):
        return False


def _partitions(file: Path) -> Partitions:
    pairs = (part.split("=", 1) for part in file.parent.parts if "=" in part)
    return {
        unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, value in pairs
    }
