"""One training run, described in Tolman's vocabulary whichever library carries it out."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

Settings = dict[str, Any]

# Far from every training seed, so that no library is evaluated on episodes that it trained on.
EVALUATION_SEED = 1_000_000


@dataclass(frozen=True)
class Job:
    algorithm: str
    env: str
    steps: int
    library: str = "tolman"
    agent: Settings = field(default_factory=dict)
    env_args: Settings = field(default_factory=dict)
    seed: int = 0
    threads: int | None = None  # None leaves the choice to the library.
    pinned: bool = False  # To one core. Only Linux can.
    warm: bool = False  # It is run once beforehand, so that its compile cache is full.
    plain: bool = False  # Tolman without its compiled kernels.
    seeds: int | None = None  # Several runs, of which the first is evaluated.
    workers: int = 0
    ray: bool = False  # On a cluster of two nodes on loopback, which is not timed starting.
    eval_every: int = 0
    eval_episodes: int = 10
    target_return: float | None = None
    final_episodes: int = 10  # Played afterwards, in a process that is not timed.
    final_env: str | None = None

    def save(self, folder: Path) -> None:
        (folder / "job.json").write_text(json.dumps(asdict(self)))

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(**json.loads((folder / "job.json").read_text()))
