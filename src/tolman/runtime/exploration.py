"""Exploration as distributions, so that a logged action carries the probability it really had."""

from tolman.runtime.arrays import Array, as_array, as_floats, namespace, safe_log
from tolman.runtime.distributions import Categorical, Distribution, Gaussian, Randomness
from tolman.runtime.trees import Tree, leaves, where


class Uniform(Distribution):
    """Independent uniform variables along the last axis. `low` and `high` broadcast together."""

    def __init__(self, low: Array, high: Array) -> None:
        low, high = as_floats(low), as_floats(high)
        self.low, self.high = namespace(low, high).broadcast_arrays(low, high)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.low.shape[:-1]

    def sample(self, rng: Randomness) -> Array:
        shares = namespace(self.low).asarray(rng.random(size=self.low.shape), dtype=self.low.dtype)
        return self.low + (self.high - self.low) * shares

    def mode(self) -> Array:
        return (self.low + self.high) / 2

    def log_prob(self, value: Array) -> Array:
        value = as_array(value)
        xp = namespace(value, self.low)
        inside = xp.all((self.low <= value) & (value <= self.high), axis=-1)
        return xp.where(inside, -self.entropy(), -xp.inf)

    def entropy(self) -> Array:
        xp = namespace(self.low)
        return xp.sum(xp.log(self.high - self.low), axis=-1)


class EpsilonGreedy(Distribution):
    """The action `greedy`, or with probability `epsilon` a draw from `uniform`.

    One coin decides for the whole action, however it nests. `epsilon` is one number, or one for
    each of the batch. `log_prob` is the marginal probability of an action, whichever branch drew
    it. If any leaf is continuous, a uniform draw never equals the greedy action: that one has the
    probability `1 - epsilon`, and every other has the density `epsilon` times `uniform`'s.
    """

    def __init__(self, greedy: Tree, uniform: Distribution, epsilon: Array) -> None:
        self.greedy, self.uniform, self.epsilon = greedy, uniform, as_floats(epsilon)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.uniform.batch_shape

    def draw(self, rng: Randomness) -> tuple[Tree, dict[str, Array]]:
        """A sample, and `"explored"`: whether the coin chose `uniform`."""
        explored = rng.random(size=self.batch_shape) < self.epsilon
        return where(explored, self.uniform.sample(rng), self.greedy), {"explored": explored}

    def sample(self, rng: Randomness) -> Tree:
        return self.draw(rng)[0]

    def mode(self) -> Tree:
        return self.greedy

    def log_prob(self, value: Tree) -> Array:
        by_chance = safe_log(self.epsilon) + self.uniform.log_prob(value)
        xp, is_greedy, also_by_chance = namespace(by_chance), True, by_chance
        for best, given in zip(leaves(self.greedy), leaves(value, like=self.greedy), strict=True):
            best = as_array(best)
            same = best == as_array(given)
            is_greedy = is_greedy & xp.all(same, axis=tuple(range(by_chance.ndim, same.ndim)))
            if xp.isdtype(best.dtype, "real floating"):
                also_by_chance = xp.full_like(by_chance, -xp.inf)
        if_greedy = xp.logaddexp(safe_log(1 - self.epsilon), also_by_chance)
        return xp.where(is_greedy, if_greedy, by_chance)


class Boltzmann(Categorical):
    """The softmax of `values / temperature`. `temperature` is above 0: one number, or one for each
    member of the batch.
    """

    def __init__(self, values: Array, temperature: Array, *, mask: Array | None = None) -> None:
        super().__init__(as_floats(values) / as_floats(temperature)[..., None], mask=mask)


class GaussianNoise(Gaussian):
    """The action `greedy` plus Gaussian noise. Its standard deviation `std` is above 0, and
    broadcasts.
    """

    def __init__(self, greedy: Array, std: Array) -> None:
        std = as_floats(std)
        super().__init__(greedy, namespace(std).log(std))
