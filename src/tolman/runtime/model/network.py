"""The one definition of a policy's step, for training under JAX and acting under NumPy.

    observation → encoder → features → body → outputs → head → distribution → action

A network holds no numbers. They are in `params`:

- `"normaliser"`: for each leaf of the observation, its running moments and its range so far.
- `"weights"`: what is learned.
- `"exploration"`: for some heads, one number, or one for each environment.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from tolman.runtime.arrays import Array
from tolman.runtime.distributions import Randomness
from tolman.runtime.layers import Product, affine
from tolman.runtime.model.bodies import MLP
from tolman.runtime.model.encoders import Encoder, TorsoFunction
from tolman.runtime.model.heads import Head
from tolman.runtime.spaces import Spaces
from tolman.runtime.trees import Tree

BODY = "layers"
"""The key of the body's weights among a network's."""


class Decision(NamedTuple):
    """An action, and how it was chosen."""

    action: Tree
    """A member of the action space."""
    sample: Tree
    """The draw behind it, before squashing, clipping, rescaling or any offset."""
    log_prob: Array
    """Exact for discrete actions; for continuous ones, a density before clipping and rescaling."""
    extras: dict[str, Array]


class Proposal(NamedTuple):
    """A decision without its log-probability, which costs far less for a whole rollout at once."""

    action: Tree
    sample: Tree
    outputs: Array
    extras: dict[str, Array]


@dataclass(frozen=True, eq=False)
class Model(ABC):
    """What a `Policy` computes: a `Network` or a `Hierarchy`. Arrays have a leading batch axis."""

    kind: ClassVar[str]

    spaces: Spaces

    @property
    def torso(self) -> TorsoFunction | None:
        """The user's own first layers, if it has any. A policy file cannot hold their code."""
        return None

    @property
    def has_images(self) -> bool:
        """Whether it has convolutions of its own."""
        return False

    @abstractmethod
    def statistics(self, params: Tree) -> list[Tree]:
        """What training recorded of each leaf of the observation; `None` where it kept nothing."""

    @abstractmethod
    def initial_memory(self, batch: int) -> Tree: ...

    @abstractmethod
    def propose(
        self, params: Tree, obs: Tree, mask: Array | None, memory: Tree, rng: Randomness | None,
        product: Product = affine,
    ) -> tuple[Proposal, Tree]:  # fmt: skip
        """Choose actions for stored observations: the best ones, unless given an `rng`."""

    @abstractmethod
    def score(self, params: Tree, proposal: Proposal, mask: Array | None) -> Decision:
        """The proposal, with its log-probability."""

    @abstractmethod
    def decode(self, sample: Tree) -> Tree:
        """The members of the action space that a batch of samples stands for."""

    def step(
        self, params: Tree, obs: Tree, mask: Array | None, memory: Tree, rng: Randomness | None,
        product: Product = affine,
    ) -> tuple[Decision, Tree]:  # fmt: skip
        proposal, memory = self.propose(params, obs, mask, memory, rng, product)
        return self.score(params, proposal, mask), memory


@dataclass(frozen=True, eq=False)
class Network(Model):
    kind = "network"

    encoder: Encoder
    body: MLP
    head: Head

    @property
    def torso(self) -> TorsoFunction | None:
        return self.encoder.torso

    @property
    def has_images(self) -> bool:
        return bool(self.encoder.convolutions)

    def statistics(self, params: Tree) -> list[Tree]:
        return self.encoder.statistics(params["normaliser"])

    def initial_memory(self, batch: int) -> Tree:
        return self.encoder.initial_memory(batch)

    def propose(
        self, params: Tree, obs: Tree, mask: Array | None, memory: Tree, rng: Randomness | None,
        product: Product = affine,
    ) -> tuple[Proposal, Tree]:  # fmt: skip
        features, memory = self.encoder.apply(params, obs, memory, product)
        outputs = self.body.apply(self.body_weights(params["weights"]), features, product)
        distribution = self.head.apply(params, outputs, mask)
        sample, extras = (distribution.mode(), {}) if rng is None else distribution.draw(rng)
        return Proposal(self.decode(sample), sample, outputs, extras), memory

    def score(self, params: Tree, proposal: Proposal, mask: Array | None) -> Decision:
        log_prob = self.head.apply(params, proposal.outputs, mask).log_prob(proposal.sample)
        return Decision(proposal.action, proposal.sample, log_prob, proposal.extras)

    def decode(self, sample: Tree) -> Tree:
        return self.head.decode(sample)

    def body_weights(self, weights: Tree) -> Tree:
        return weights[BODY]

    def split(self, weights: Tree) -> tuple[dict[str, Tree], dict[str, Tree]]:
        """The encoder's weights, and the rest. Joined by `|`, the two are `weights` again."""
        encoder = {name: x for name, x in weights.items() if name in self.encoder.weight_names}
        return encoder, {name: x for name, x in weights.items() if name not in encoder}
