"""The labels of datasets that were saved before format 3, and then combined by Minari.

Those kept their labels only in their metadata, which Minari does not carry over. But it lists the
datasets that it combined, and copies their episodes in that order.
"""

import json
import os
from pathlib import Path
from typing import Any

from tolman.data.minari_format import OWN_KEY
from tolman.runtime.errors import TolmanError
from tolman.runtime.io.files import expanded

Metadata = dict[str, Any]
_DEEPEST = 8


def older_entries(folder: Path, stated: Metadata, depth: int = 0) -> list[Metadata | None] | None:
    """Tolman's entry in the metadata that each episode was saved with, or `None` if that is lost.

    `folder` holds the dataset's files, and `stated` is its metadata.
    """
    count = stated["total_episodes"]
    if OWN_KEY in stated or not stated.get("combined_datasets"):
        return [stated.get(OWN_KEY)] * count
    entries: list[Metadata | None] = []
    for name in stated["combined_datasets"]:
        if depth > _DEEPEST or (source := _find(name, folder)) is None:
            return None
        own = json.loads((source / "metadata.json").read_text("utf-8"))
        if (found := older_entries(source, own, depth + 1)) is None:
            return None
        entries += found
    if entries and all(x == entries[0] for x in entries):
        return [entries[0]] * count
    return entries if len(entries) == count else None


def lost_labels(stated: Metadata) -> TolmanError:
    return TolmanError(
        f"This dataset was combined from {', '.join(stated['combined_datasets']):.200}. Its "
        "choices may stand for labels that only those datasets hold. Put them beside it, or read "
        "each with read_episodes, save it again and combine the copies. If its numbers mean only "
        "themselves, delete combined_datasets from its metadata.json."
    )


def _find(name: str, folder: Path) -> Path | None:
    """Tolman adds a version to the id of a dataset whose folder has none."""
    home = expanded(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets"))
    roots = [*folder.absolute().parents[1:4], home]
    places = (root / x / "data" for root in roots for x in (name, name.removesuffix("-v0")))
    return next((x for x in places if (x / "metadata.json").is_file()), None)
