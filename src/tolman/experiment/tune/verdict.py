"""What a study found."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Tuning:
    """What `tune` found."""

    agent: Any
    """The best trial's, ready for `train`."""
    settings: dict[str, Any]
    """Those of its settings that were searched."""
    config: Path
    """All of them, in a file for `tolman train --config`."""
    scores: list[float]
    """Its score on each fresh seed. A trial's own is too high, because it was chosen for it."""
    start_scores: list[float]
    """Those of the settings that the study began from, on the same seeds."""
