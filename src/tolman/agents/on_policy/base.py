"""What every on-policy algorithm shares: all but the step that improves the model."""

from abc import abstractmethod
from dataclasses import replace
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
from pydantic import Field, field_validator

from tolman.agents.on_policy.actor_critic import ActorCritic, Batch, Weights
from tolman.core.protocols import Baseline, Key, Metrics, Stage
from tolman.core.records import Clock, Rollout
from tolman.core.settings import Copies, Count, Fraction
from tolman.nets.baselines import NetworkBaseline, as_baseline
from tolman.nets.normalisers import ReturnScale, observe
from tolman.nets.policies import PolicySettings, feature_size, init_policy
from tolman.nets.sequences import cell_state, replay_trunk, to_sequences
from tolman.ops import gae, mean_and_variance
from tolman.ops.draws import another_key, as_key, generator, key_bits
from tolman.runtime.arrays import Array
from tolman.runtime.policy import Policy
from tolman.runtime.spaces import Spaces
from tolman.runtime.trees import Tree, split_steps, where


class State(NamedTuple):
    model: ActorCritic
    optimisers: Weights
    """The state of the actor's optimiser, and of the critic's."""
    returns: ReturnScale


Staged = tuple[State, Any, Metrics]


class OnPolicy(PolicySettings):
    num_envs: Copies = 8
    """How many copies of the environment run side by side."""
    rollout_steps: Count = 128
    """The steps that each environment takes in one iteration."""
    gamma: Fraction = 0.99
    """The discount on each later step's reward."""
    gae_lambda: Fraction = 0.95
    """How far advantages trust later rewards (1) rather than the baseline (0)."""
    baseline: Any = "network"
    """`network`, `linear`, `none`, a table with that `kind`, or your own or its `module:name`."""
    normalise_returns: bool = True
    """Divide rewards by the running deviation of discounted returns."""
    initial_log_std: Annotated[float, Field(ge=-20, le=2)] = -0.5
    """The log deviation of continuous actions at the start, where their bounds are ±1."""
    sequence_length: Count = 32
    """With `memory`, how many steps back a gradient reaches."""

    @abstractmethod
    def init_optimisers(self, model: ActorCritic) -> Weights:
        """The critic's is `None` where it has no weights, or where `improve` trains them too."""

    @abstractmethod
    def improve(
        self, model: ActorCritic, optimiser: Any, batch: Batch, key: Key, clock: Clock
    ) -> tuple[ActorCritic, Tree, Metrics]:
        """The algorithm itself."""

    @abstractmethod
    def improve_critic(
        self, model: ActorCritic, optimiser: Any, steps: Batch, key: Key, clock: Clock
    ) -> tuple[Tree, Tree]:
        """New weights and optimiser state, from `steps` whose `obs` are the trunk's features."""

    def init(self, key: Key, spaces: Spaces) -> State:
        rng = generator(key)
        policy = init_policy(self, as_key(key_bits(rng)), spaces, self.initial_log_std)
        baseline = self._baseline()
        critic = baseline.init(as_key(key_bits(rng)), feature_size(policy))
        model = ActorCritic(policy, critic, baseline)
        return State(model, self.init_optimisers(model), ReturnScale.initial(self.num_envs))

    def policy(self, state: State, clock: Clock) -> Policy:
        return state.model.policy

    def estimates(self, state: State) -> Tree:
        return state.model.critic, state.returns.moments

    def learn(
        self, state: State, rollout: Rollout, key: Key, clock: Clock
    ) -> tuple[State, Metrics]:
        state, data, report = self._digest(state, rollout, key, clock)
        state, data, metrics = self._improve(state, data, key, clock)
        return self._improve_critic(state, data, key, clock)[0], report | metrics

    @property
    def learn_in_stages(self) -> tuple[Stage, ...]:
        return self._digest, self._improve, self._improve_critic

    def _digest(self, state: State, rollout: Rollout, key: Key, clock: Clock) -> Staged:
        returns = state.returns
        if self.normalise_returns:
            returns = returns.update(rollout, self.gamma)
        model, normaliser = _observe(state.model, rollout, clock)
        model, batch, report = self._prepare(model, rollout, returns.size)
        return State(model, state.optimisers, returns), (batch, normaliser), report

    def _improve(self, state: State, data: tuple[Batch, Tree], key: Key, clock: Clock) -> Staged:
        (batch, normaliser), (optimiser, for_critic) = data, state.optimisers
        model, optimiser, metrics = self.improve(state.model, optimiser, batch, key, clock)
        steps = None if for_critic is None else batch.for_critic(model.features(batch))
        model = model.with_params(normaliser=normaliser)
        return State(model, Weights(optimiser, for_critic), state.returns), steps, metrics

    def _improve_critic(self, state: State, steps: Batch | None, key: Key, clock: Clock) -> Staged:
        if steps is None:
            return state, None, {}
        model, optimisers = state.model, state.optimisers
        critic, optimiser = self.improve_critic(
            model, optimisers.critic, steps, another_key(key), clock
        )
        optimisers = Weights(optimisers.actor, optimiser)
        return State(model.with_critic(critic), optimisers, state.returns), None, {}

    @property
    def steps_per_row(self) -> int:
        """The length of the sequences in a batch."""
        return 1 if self.memory is None else min(self.sequence_length, self.rollout_steps)

    @property
    def _least_spread(self) -> float:
        """Advantages are divided by their deviation, or by this if it is more."""
        return 0.0

    def _prepare(
        self, model: ActorCritic, rollout: Rollout, reward_size: Array
    ) -> tuple[ActorCritic, Batch, Metrics]:
        """Estimate advantages, and fit what the baseline fits in closed form."""
        outcome, valid = rollout.outcome, rollout.valid
        obs, features, next_features = replay_trunk(model.policy, rollout)
        values, next_values = split_steps(
            tuple(map(model.values, (features, next_features))), valid.shape
        )
        advantages = gae(
            outcome.reward / reward_size, values, next_values, outcome.terminated,
            outcome.truncated, gamma=self.gamma, gae_lambda=self.gae_lambda,
        )  # fmt: skip
        targets = values + advantages
        critic = model.baseline.fit(model.critic, features, targets.ravel(), valid.ravel())
        columns = jnp.stack([advantages, targets, values], axis=-1)
        (mean, _, value), (error, total, _) = mean_and_variance(columns, valid)
        report = {
            "value": value * reward_size,
            "value_loss": error + mean**2,
            "explained_variance": jnp.where(total > 0, 1 - error / total, 0.0),
        }
        spread = jnp.maximum(jnp.sqrt(error) + 1e-8, self._least_spread)
        batch = self._batch(rollout, obs, (advantages - mean) / spread, targets)
        return replace(model, critic=critic), batch, report

    def _batch(self, rollout: Rollout, obs: Tree, advantages: Array, targets: Array) -> Batch:
        forbidden = None if rollout.mask is None else ~rollout.mask  # Padding must forbid nothing.
        decision = rollout.decision
        steps = Batch(
            obs, forbidden, cell_state(rollout.memory), rollout.ends, decision.sample,
            decision.log_prob, advantages, targets, rollout.valid,
        )  # fmt: skip
        batch: Batch = to_sequences(steps, self.steps_per_row)
        first = jax.tree.map(lambda x: x[:, 0], batch.memory)
        return batch._replace(memory=first, mask=jax.tree.map(jnp.invert, batch.mask))

    def _baseline(self) -> Baseline:
        baseline = as_baseline(self.baseline)
        if not isinstance(baseline, NetworkBaseline):
            return baseline
        hidden = self.hidden if baseline.hidden is None else baseline.hidden
        return baseline.replace(hidden=hidden, activation=baseline.activation or self.activation)

    @field_validator("baseline")
    @classmethod
    def _check_baseline(cls, given: Any) -> Any:
        as_baseline(given)
        return "none" if given is None else given


def _observe(model: ActorCritic, rollout: Rollout, clock: Clock) -> tuple[ActorCritic, Tree]:
    """The model to learn with, and the normaliser to act with afterwards.

    Learning keeps the statistics that collected the rollout, so that its first ratio is 1. The
    first had none, and came from a policy too close to uniform for new ones to matter.
    """
    old, new = (x.params["normaliser"] for x in (model.policy, observe(model.policy, rollout)))
    return model.with_params(normaliser=where(clock.iteration == 0, new, old)), new
