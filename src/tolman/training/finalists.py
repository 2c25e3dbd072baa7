"""The few policies of a run that may yet be its chosen one. A checkpoint holds them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tolman.judging.score import Figures, Score
from tolman.nets.torsos import Torso, with_torso
from tolman.runtime.io.files import newest
from tolman.runtime.io.policy_file import load_policy, unpack_policies
from tolman.runtime.policy_map import Policies
from tolman.runtime.trees import Tree
from tolman.training.settings.options import RunOptions
from tolman.training.storage.folder import Folder

_LEADERS = 3


class Finalist(NamedTuple):
    steps: int
    trained: Policies
    figures: Figures | None
    """Those of the episodes that choose, or `None` if a resume has changed the episodes."""
    is_start: bool = False
    """Whether the run began from it, as it does from a rule's clone. It always stays."""


@dataclass
class Finalists:
    """The start, the leaders and the latest, oldest first."""

    members: list[Finalist] = field(default_factory=list)
    scenarios: list[int] = field(default_factory=list)
    """The keys of the scenarios on which their figures were measured."""

    def add(self, latest: Finalist, score: Score, is_paired: bool) -> None:
        everyone = [*(x for x in self.members if x.steps != latest.steps), latest]
        measured = [x for x in everyone if x.figures is not None]
        order = score.order(_figures(measured), is_paired)
        kept = {latest.steps, *(measured[at].steps for at in order[:_LEADERS])}
        self.members = [x for x in everyone if x.steps in kept or x.is_start or x.figures is None]

    def leader(self, score: Score, is_paired: bool) -> Finalist | None:
        measured = [x for x in self.members if x.figures is not None]
        if len(measured) < 2:  # A lone policy from a log may have no estimate.
            return next(iter(measured), None)
        return measured[score.order(_figures(measured), is_paired)[0]]

    def measure_on(self, scenarios: list[int]) -> None:
        if scenarios != self.scenarios:
            self.members = [x._replace(figures=None) for x in self.members]
            self.scenarios = scenarios

    def snapshot(self) -> Tree:
        members = [x._asdict() | {"trained": x.trained.pack()} for x in self.members]
        return {"members": members, "scenarios": self.scenarios}

    def restore(self, snapshot: Tree, torso: Torso | str | None) -> None:
        self.scenarios, self.members = list(map(int, snapshot["scenarios"])), []
        for member in snapshot["members"]:
            figures = member["figures"] and {k: np.array(x) for k, x in member["figures"].items()}
            trained = unpack_policies(member["trained"])
            if torso is not None:
                trained = trained.map(lambda policy: with_torso(policy, torso))
            self.members.append(
                Finalist(int(member["steps"]), trained, figures, member["is_start"])
            )


def add_finalists(content: Tree, folder: Folder, options: RunOptions) -> None:
    """A checkpoint from before there were finalists has one: the policy in `best.npz`.

    It has that policy's score in each episode, and the run's metrics have its mean costs.
    """
    if "finalists" in content:
        return
    finalists, scores = Finalists(), content["counters"].get("best_episodes")
    if newest(folder.best).exists():
        trained, origin = load_policy(newest(folder.best))
        means, score, figures = folder.evaluation_at(origin["steps"]), options.score, None
        if scores and means:
            figures = {x: np.full(len(scores), means[x]) for x in ("return", *score.limits)}
            figures[score.key] = score.sign * np.array(scores, float)
        finalists.members.append(Finalist(origin["steps"], trained, figures))
    content["finalists"] = finalists.snapshot()


def _figures(measured: Sequence[Finalist]) -> list[Figures]:
    return [x.figures for x in measured if x.figures is not None]
