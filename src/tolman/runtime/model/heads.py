"""From a network's outputs to a distribution over actions.

| head | its outputs | what `params["exploration"]` holds |
|---|---|---|
| `stochastic` | logits, and means of Gaussians whose deviations are weights | nothing |
| `epsilon_greedy` | the value of each option | ε |
| `boltzmann` | the same | the temperature |
| `noisy` | actions, before a tanh | the deviation of the noise added after it |
| `squashed` | all the means of Gaussians before a tanh, then their log deviations | nothing |
"""

from collections.abc import Callable, Mapping
from typing import Literal

from tolman.runtime.arrays import Array, clip, namespace
from tolman.runtime.distributions import Categorical, Distribution, Gaussian, Joint, TanhGaussian
from tolman.runtime.exploration import Boltzmann, EpsilonGreedy, GaussianNoise
from tolman.runtime.spaces import Box, Choice, Spaces
from tolman.runtime.trees import Tree, leaves, tree_map

Head = Literal["stochastic", "epsilon_greedy", "boltzmann", "noisy", "squashed"]

LOG_STD_RANGE = (-20.0, 2.0)


class _Columns:
    """Hands out the last axis of an array, piece by piece."""

    def __init__(self, array: Array | None) -> None:
        self.array, self.used = array, 0

    def take(self, count: int) -> Array:
        self.used += count
        return None if self.array is None else self.array[..., self.used - count : self.used]


def action_size(spaces: Spaces) -> int:
    """One for each discrete option and each continuous number."""
    return sum(leaf.size for leaf in leaves(spaces.action))


def output_size(spaces: Spaces, head: Head) -> int:
    return action_size(spaces) * (2 if head == "squashed" else 1)


def action_distribution(
    spaces: Spaces, head: Head, outputs: Array, params: Mapping[str, Tree], mask: Array | None
) -> Distribution:
    """The distribution for `[B, output_size]` outputs, nested as the action is."""
    return _HEADS[head](spaces, outputs, params, mask)


def greedy(spaces: Spaces, values: Array, mask: Array | None) -> Tree:
    """The allowed option of the highest value, in each entry of a discrete action."""
    return _nested(spaces, values, mask).mode()


def _stochastic(spaces: Spaces, outputs: Array, params: Tree, mask: Array | None) -> Distribution:
    return _nested(spaces, outputs, mask, _gaussian, params["weights"].get("log_std"))


def _epsilon_greedy(spaces: Spaces, values: Array, params: Tree, mask: Array) -> Distribution:
    uniform = _nested(spaces, namespace(values).zeros_like(values), mask)
    return EpsilonGreedy(greedy(spaces, values, mask), uniform, _by_row(params, values))


def _boltzmann(spaces: Spaces, values: Array, params: Tree, mask: Array | None) -> Distribution:
    return _nested(spaces, Boltzmann(values, _by_row(params, values)).logits, mask)


def _noisy(spaces: Spaces, outputs: Array, params: Tree, mask: Array | None) -> Distribution:
    std = _by_row(params, outputs)[..., None]
    return _nested(
        spaces, namespace(outputs).tanh(outputs), None, lambda x, _: GaussianNoise(x, std)
    )


def _squashed(spaces: Spaces, outputs: Array, params: Tree, mask: Array | None) -> Distribution:
    size = outputs.shape[-1] // 2
    log_stds = clip(outputs[..., size:], *LOG_STD_RANGE)
    return _nested(spaces, outputs[..., :size], None, TanhGaussian, log_stds)


_HEADS = {
    "stochastic": _stochastic, "epsilon_greedy": _epsilon_greedy, "boltzmann": _boltzmann,
    "noisy": _noisy, "squashed": _squashed,
}  # fmt: skip


def _by_row(params: Tree, outputs: Array) -> Array:
    """One amount of exploration, or one for each environment, over the steps of a whole rollout."""
    amounts = params["exploration"]
    if amounts.ndim == 0 or len(amounts) == len(outputs):
        return amounts
    return namespace(amounts).tile(amounts, (len(outputs) // len(amounts),))


def _gaussian(mean: Array, log_std: Array) -> Gaussian:
    return Gaussian(mean, clip(log_std, *LOG_STD_RANGE))


def _nested(
    spaces: Spaces, outputs: Array, mask: Array | None,
    continuous: Callable[[Array, Array], Distribution] = _gaussian, log_std: Array | None = None,
) -> Distribution:  # fmt: skip
    if isinstance(spaces.action, Box):
        return continuous(outputs, log_std)
    if isinstance(spaces.action, Choice) and not spaces.action.shape:
        return Categorical(outputs, mask=mask)
    columns, masks, log_stds = _Columns(outputs), _Columns(mask), _Columns(log_std)

    def part(leaf: Box | Choice) -> Distribution:
        if isinstance(leaf, Box):
            return continuous(columns.take(leaf.size), log_stds.take(leaf.size))
        return _categorical(leaf, columns.take(leaf.size), masks.take(leaf.size))

    return Joint(tree_map(part, spaces.action), rank=1)


def _categorical(leaf: Choice, logits: Array, mask: Array | None) -> Categorical:
    mask = None if mask is None else leaf.by_entry(mask)
    if leaf.size < leaf.offered.size:
        offered = namespace(logits).asarray(leaf.offered)
        mask = offered if mask is None else mask & offered
    return Categorical(leaf.by_entry(logits), mask=mask)
