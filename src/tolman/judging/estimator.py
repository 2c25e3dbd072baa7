"""The judge of a run that has no environment: estimates on held-out episodes."""

import math

import jax
import numpy as np

from tolman.agents.offline import fitted_q
from tolman.agents.offline.cloning import samples_of
from tolman.core.metrics import LOGGED_RETURN
from tolman.core.random_streams import Stream, random_stream
from tolman.data.episodes import Episodes, as_stored, first_steps, observation_rows
from tolman.data.neighbours import uncovered_share
from tolman.judging.judge import Judge
from tolman.judging.result import Evaluation
from tolman.judging.words import digits
from tolman.ops.draws import as_key, key_bits
from tolman.ops.jit import jit
from tolman.ops.precision import in_32_bits
from tolman.runtime.arrays import Array
from tolman.runtime.player import Player
from tolman.runtime.policy import Policy, network_of
from tolman.runtime.trees import Tree

UNCOVERED, DISAGREEMENT = "uncovered", "disagreement"
MOST_UNCOVERED = 0.1
"""Past this share of steps whose actions the data does not cover, there is a warning."""


class LogJudge(Judge):
    """The `returns` that it gives are estimates, by fitted Q evaluation."""

    def __init__(self, held_out: Episodes, gamma: float, seed: int, end: int | None = None) -> None:
        """An episode of `end` steps counts as terminated: the observation shows its clock."""
        self._episodes, self._seed = held_out, seed
        rows = observation_rows(held_out.lengths, np.arange(held_out.steps))
        self._is_last = np.ones(held_out.steps + len(held_out), bool)
        self._is_last[rows] = False
        # Episodes that all end by themselves have finite returns without a discount.
        terminated = held_out.terminated | (held_out.lengths == end)
        discounts = np.full(held_out.steps, 1 if terminated.all() else gamma, np.float32)
        discounts[np.cumsum(held_out.lengths)[terminated] - 1] = 0
        actions, rewards = as_stored(held_out).actions, held_out.rewards.astype(np.float32)
        self._log = fitted_q.Logged(rows.astype(np.int32), actions, rewards, discounts)
        self._estimate = jit(in_32_bits(_estimate))

    def play(
        self, player: Player, episodes: int = 0, allowance: float = math.inf, first: int = 0
    ) -> Evaluation:
        """It always uses all of its episodes."""
        assert player.policy is not None
        return self._estimated(player.policy)

    def remark(self, result: Evaluation) -> str:
        means = result.means
        return (
            f"On {len(result.returns):,} held-out episodes of {means['length']:,.0f} steps on "
            f"average, the policy's estimated return is {digits(means['return'])}, and the log's "
            f"own return is {digits(means[LOGGED_RETURN])}. That is an estimate by fitted Q "
            "evaluation, and not a measurement."
        )

    def doubt(self, result: Evaluation) -> str | None:
        if (reason := reason_for_doubt(result, self._episodes.last_rewards)) is None:
            return None
        return (
            f"{reason} Its estimated return cannot be trusted. Train for more steps, record more "
            "varied episodes, or try the policy in a simulator first."
        )

    def _estimated(self, policy: Policy) -> Evaluation:
        episodes, rng = self._episodes, random_stream(self._seed, Stream.ESTIMATION)
        weights = in_32_bits(fitted_q.CRITIC.init)(rng, policy)
        seen = as_stored(episodes).obs, episodes.masks, self._is_last
        found = self._estimate(weights, policy, seen, self._log, key_bits(rng))
        gains, states, taken, own = jax.tree.map(np.asarray, found)
        logged = episodes.returns
        share = uncovered_share(episodes.spaces, states, taken, own, episodes.lengths)
        by_network = np.add.reduceat(gains.astype(float), first_steps(episodes.lengths))
        estimates = logged + by_network.mean(axis=1)
        overall = {UNCOVERED: share, DISAGREEMENT: float(np.ptp(by_network.mean(axis=0)))}
        tracked = {LOGGED_RETURN: logged.tolist()} | {
            k: [x] * len(episodes) for k, x in overall.items()
        }
        return Evaluation(estimates.tolist(), episodes.lengths.tolist(), tracked)


def reason_for_doubt(result: Evaluation, last_rewards: np.ndarray | None = None) -> str | None:
    """Critics that have to extrapolate disagree, or give values that no episode comes near.

    They never see the episodes' `last_rewards`, so those are no part of that comparison.
    """
    means, logged = result.means, result.tracked[LOGGED_RETURN]
    outside = "The policy acts outside what the data covers."
    if (share := means[UNCOVERED]) > MOST_UNCOVERED:
        return (
            f"{outside} In about {share:.0%} of its steps, it chooses an action unlike any that "
            "was logged in similar states."
        )
    unseen = np.zeros(len(logged)) if last_rewards is None else last_rewards
    seen = logged - unseen
    if result.mean_return - unseen.mean() > seen.max() + np.ptp(seen) + 0.01 * abs(seen.max()):
        best = digits(max(logged))
        return f"{outside} Its estimate is far above the best held-out episode's {best}."
    if means[DISAGREEMENT] > max(float(np.std(logged)), 0.05 * abs(means[LOGGED_RETURN])):
        return (
            "The data does not settle what the policy would earn. Critics that were fitted "
            f"separately give estimates that differ by {digits(means[DISAGREEMENT], 2)}."
        )
    return None


def _estimate(
    weights: Tree,
    policy: Policy,
    seen: tuple[Tree, Array, Array],
    log: fitted_q.Logged,
    bits: Array,
) -> tuple[Array, Array, Array, Array]:
    """Each step's gains, its state, its logged action and the policy's."""
    head, reading = network_of(policy).head, fitted_q.read_through(policy, *seen)
    log = log._replace(actions=head.flatten(samples_of(head, log.actions)))
    gains = fitted_q.gains(weights, policy, reading, log, as_key(bits))
    return gains, reading.encoded.features[log.rows], log.actions, reading.actions[log.rows]
