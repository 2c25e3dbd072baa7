"""The one definition of a policy's step, for training under JAX and acting under NumPy.

    observation → encoder → features → body → outputs → head → distribution → action

A network holds no numbers. They are in `params`:

- `"normaliser"`: for each leaf of the observation, its running moments and its range so far.
- `"weights"`: what is learned.
- `"exploration"`: for some heads, one number, or one for each environment.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

from tolman.runtime.arrays import Array, namespace
from tolman.runtime.distributions import Distribution, Randomness
from tolman.runtime.errors import TolmanError
from tolman.runtime.layers import Product, affine
from tolman.runtime.model.attention import Rows, Trim, untrimmed
from tolman.runtime.model.bodies import MLP
from tolman.runtime.model.encoders import Encoder, TorsoFunction
from tolman.runtime.model.heads import Head
from tolman.runtime.model.pointers import split_outputs
from tolman.runtime.spaces import Set, Spaces
from tolman.runtime.trees import Tree, leaves

BODY = "layers"
"""The key of the body's weights among a network's."""
POINTERS = "pointers"
"""That of the weights which score the rows for each `Pick`."""


class Decision(NamedTuple):
    """An action, and how it was chosen."""

    action: Tree
    """A member of the action space."""
    sample: Tree
    """The raw sample that the action came from, before squashing, clipping, rescaling or any
    offset.
    """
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

    @property
    def takes_any_rows(self) -> bool:
        """Whether its sets may have other sizes than they had in training."""
        return True

    def with_room(self, most: Mapping[str, int]) -> Self:
        """The same model, for sets with room for `most[path]` rows. No weight depends on that."""
        return replace(self, spaces=self.spaces.with_room(most))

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

    @property
    def takes_any_rows(self) -> bool:
        # Options after the rows of a `Sequence` are numbered from its limit, which must then stay.
        is_tied = any(x.after and type(self.spaces.sets[x.path]) is Set for x in self.spaces.picks)
        return self.encoder.frame_stack == 1 and self.torso is None and not is_tied

    def with_room(self, most: Mapping[str, int]) -> Self:
        spaces = self.spaces.with_room(most)
        return replace(self, spaces=spaces, head=replace(self.head, spaces=spaces))

    def statistics(self, params: Tree) -> list[Tree]:
        return self.encoder.statistics(params["normaliser"])

    def initial_memory(self, batch: int) -> Tree:
        return self.encoder.initial_memory(batch)

    def propose(
        self, params: Tree, obs: Tree, mask: Array | None, memory: Tree, rng: Randomness | None,
        product: Product = affine,
    ) -> tuple[Proposal, Tree]:  # fmt: skip
        distribution, outputs, memory = self.run(params, obs, mask, memory, product)
        sample, extras = (distribution.mode(), {}) if rng is None else distribution.draw(rng)
        return Proposal(self.decode(sample), sample, outputs, extras), memory

    def run(
        self, params: Tree, obs: Tree, mask: Array | None, memory: Tree, product: Product = affine
    ) -> tuple[Distribution, Array, Tree]:
        """The distribution of the actions, the outputs behind it, and the next memory."""
        head, weights = self._head_for(obs), params["weights"]
        encoded, memory = self.encoder.apply_with_rows(params, obs, memory, product)
        layer = self.body.apply(self.body_weights(weights), encoded.features, product)
        outputs = self.outputs(weights, layer, encoded.rows, product)
        return head.apply(params, outputs, mask), outputs, memory

    def outputs(
        self, weights: Tree, layer: Array, rows: Mapping[str, Rows], product: Product = affine,
        trim: Trim = untrimmed,
    ) -> Array:  # fmt: skip
        """What the head reads: the body's last `layer`, with scores for the rows of each `Pick`."""
        if not self.spaces.picks:
            return layer
        parts = split_outputs(
            leaves(self.spaces.action), weights[POINTERS], layer, rows, product, trim
        )
        return namespace(layer).concat(parts, axis=1)

    def score(self, params: Tree, proposal: Proposal, mask: Array | None) -> Decision:
        log_prob = self.head.apply(params, proposal.outputs, mask).log_prob(proposal.sample)
        return Decision(proposal.action, proposal.sample, log_prob, proposal.extras)

    def decode(self, sample: Tree) -> Tree:
        return self.head.decode(sample)

    def body_weights(self, weights: Tree) -> Tree:
        return weights[BODY]

    def output_weights(self, weights: Tree) -> list[Array]:
        """The arrays which, multiplied by a positive number, multiply every output by it."""
        pointers = [(x["row"], x["score"]["bias"]) for x in weights.get(POINTERS, ())]
        return leaves((self.body.output_layer(self.body_weights(weights)), pointers))

    def split(self, weights: Tree) -> tuple[dict[str, Tree], dict[str, Tree]]:
        """The encoder's weights, and the rest. Joined by `|`, the two are `weights` again."""
        encoder = {name: x for name, x in weights.items() if name in self.encoder.weight_names}
        return encoder, {name: x for name, x in weights.items() if name not in encoder}

    def _head_for(self, obs: Tree) -> Head:
        """The environment of an evaluation may have room for more rows than training had."""
        if not (sets := self.spaces.sets):
            return self.head
        room = {path: x.shape[-2] for path, x in self.spaces.set_values(obs).items()}
        if not (changed := [path for path in sets if room[path] not in (None, sets[path].most)]):
            return self.head
        if not self.takes_any_rows:
            raise TolmanError(
                f"Observation{changed[0]} has room for {room[changed[0]]} rows. This policy needs "
                f"the {sets[changed[0]].most} rows that it was trained with, because it has a "
                "frame stack, a custom torso, or options that are numbered after those rows."
            )
        return self.with_room(room).head
