"""The earlier policies that self-play trains against, so that it does not go round in circles."""

import numpy as np

from tolman.runtime.players import PolicyMap
from tolman.runtime.trees import Tree, leaves, same_form, unflatten

SIZE = 12
"""The policies that are kept, evenly spaced over the run. The first plays nearly at random."""


class League:
    def __init__(self) -> None:
        self._members: list[dict[str, list[np.ndarray]]] = []

    def update(self, latest: PolicyMap, fraction: float) -> None:
        """Keep `latest` if the run has come far enough for another."""
        if len(self._members) <= fraction * SIZE:
            self._members.append({name: leaves(x.params) for name, x in latest.policies.items()})

    def members(self, like: PolicyMap) -> list[PolicyMap]:
        """Oldest first."""
        return [self._member(like, at) for at in range(len(self._members))]

    def draw(self, like: PolicyMap, rng: np.random.Generator) -> PolicyMap:
        return self._member(like, int(rng.integers(len(self._members))))

    def snapshot(self) -> Tree:
        return self._members

    def restore(self, snapshot: Tree, like: PolicyMap) -> None:
        blank = {name: leaves(x.params) for name, x in like.policies.items()}
        self._members = [
            {name: list(map(same_form, x, member[name])) for name, x in blank.items()}
            for member in snapshot
        ]

    def _member(self, like: PolicyMap, at: int) -> PolicyMap:
        params = {k: unflatten(x.params, self._members[at][k]) for k, x in like.policies.items()}
        policies = {name: x.with_params(**params[name]) for name, x in like.policies.items()}
        return PolicyMap(policies, like.players, like.identified)
