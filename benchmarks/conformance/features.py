"""The rows of the support table: a task, and the settings that it needs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Sequence, Tuple

import tolman
from benchmarks.conformance.tasks import (
    CompiledCue,
    CompiledLever,
    CompiledReach,
    Cue,
    Match,
    Reach,
)
from tolman.envs import as_set
from tolman.runtime import dense, relu


@dataclass(frozen=True)
class Feature:
    envs: list[Callable[[], Any]]
    """The same task with different actions. An agent plays the first that it can learn."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    workers: int = 0
    resumed: bool = False
    """Whether the run is also resumed from a late checkpoint, and must come out the same."""


def torso_init(key: jax.Array, inputs: jax.Array) -> dict[str, Any]:
    return {"weight": jax.random.normal(key, (inputs.shape[1], 16)), "bias": np.full(16, 0.1)}


def torso_apply(params: dict[str, Any], inputs: jax.Array, product: Any) -> jax.Array:
    return relu(dense(inputs, params["weight"], params["bias"], product=product))


def cues(shown: gymnasium.Space, delay: int = 0, masks: str = "") -> list[Callable[[], Cue]]:
    """With a discrete action, and with a continuous one, which has no mask."""
    return [partial(Cue, shown, THREE, delay, masks), partial(Cue, shown, LEVER, delay)]


def vector_env(make: Callable[[], Cue]) -> gymnasium.vector.VectorEnv:
    return gymnasium.vector.SyncVectorEnv([make] * 8)


def padded_match(others: dict[str, gymnasium.Space]) -> gymnasium.Env:
    return as_set(Match(others, delay=1, padded=True), "rows", pick="row")


def image(*shape: int) -> Box:
    return Box(0, 255, shape, np.uint8)


PLAIN, THREE, LEVER = Box(-1, 1, (2,)), Discrete(3, start=-1), Box(10, 14, (1,))
RAW = Box(np.array([1e6, -5e3, 0]), np.array([1e6 + 8, -4e3, 1e-3]), dtype=np.float64)
NESTED = Dict({"a": MultiBinary(2), "b": Tuple([MultiDiscrete([2, 4], start=[3, -2]), RAW])})
PICKS = Tuple([THREE, MultiBinary(1)])
MIXED = Dict({"move": LEVER, "pick": PICKS})
NESTED_CUES = [
    partial(Cue, NESTED, MIXED, 1, "info"),
    partial(Cue, NESTED, Dict({"pick": PICKS}), 1, "info"),
    partial(Cue, NESTED, Dict({"move": LEVER, "turn": Tuple([Box(-3, 1, (2,))])}), 1),
]

FEATURES = {
    "observations in raw units": Feature(cues(RAW)),
    "discrete observations": Feature(cues(THREE)),
    "2-D MultiDiscrete actions": Feature(
        [partial(Cue, PLAIN, MultiDiscrete([[2, 3]], start=[[4, -1]]))]
    ),
    "2-D float64 Box actions": Feature([partial(Cue, PLAIN, Box(0.1, 0.7, (2, 1), np.float64))]),
    "mask in info, with workers": Feature(cues(PLAIN, masks="info"), workers=2),
    "mask in the observation": Feature(cues(PLAIN, masks="key")[:1]),
    "GRU, mask from a method": Feature(cues(PLAIN, 2, "method"), {"memory": "gru"}),
    "channel-first images": Feature(cues(image(3, 12, 12))),
    "channel-last images": Feature(cues(image(7, 9, 3))),
    "custom torso": Feature(
        cues(PLAIN), {"torso": tolman.Torso(torso_init, torso_apply)}, resumed=True
    ),
    "linear baseline": Feature(cues(PLAIN), {"baseline": "linear"}),
    "no baseline": Feature(cues(PLAIN), {"baseline": "none"}),
    "priorities, 3-step returns": Feature(
        cues(PLAIN, 1), {"priority_exponent": 0.6, "n_step": 3, "memory": "gru"}, resumed=True
    ),
    "vector environment": Feature([partial(vector_env, x) for x in cues(PLAIN, masks="info")]),
    "set, Pick, mask, GRU, workers": Feature(
        [partial(Match, {}, 1), partial(Cue, Sequence(PLAIN), LEVER, 1)],
        {"memory": "gru"},
        workers=2,
        resumed=True,
    ),
    "padded set, Pick in a nest, frame stack": Feature(
        [partial(padded_match, {"move": LEVER}), partial(padded_match, {"turn": Discrete(2)})],
        {"frame_stack": 2},
    ),
    "compiled loop, mask, LSTM": Feature(
        [CompiledCue, CompiledLever], {"memory": "lstm"}, resumed=True
    ),
    "goals, nested spaces": Feature(
        [partial(Reach, Dict({"a": Box(0, 1, (2,)), "b": LEVER})), partial(Reach, Discrete(5))],
        resumed=True,
    ),
    "goals, compiled loop": Feature([CompiledReach], resumed=True),
    "nested spaces, nested mask, LSTM": Feature(NESTED_CUES, {"memory": "lstm"}, resumed=True),
    "grey image in a Dict, frame stack, mask": Feature(
        cues(Dict({"a": THREE, "b": image(6, 6)}), 1, "info"), {"frame_stack": 2}, resumed=True
    ),
}
