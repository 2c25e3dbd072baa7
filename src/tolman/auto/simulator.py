"""The learner from replay that `auto` chooses from a simulator's spaces, a budget and a trial.

Nothing here knows an environment by its name.
"""

from collections.abc import Mapping
from typing import Any

from tolman.auto.clock import hides_end, shows_clock, shows_deadline
from tolman.auto.hidden_state import steps_to_remember
from tolman.auto.plan import Part, Plan
from tolman.auto.trial import Trial
from tolman.core.schedules import Schedule
from tolman.envs.adapters.goal_task import has_goals
from tolman.envs.source import EnvSource
from tolman.runtime.spaces import Spaces
from tolman.runtime.spaces.leaves import channels_last
from tolman.runtime.trees import leaves
from tolman.training.settings import presets

MOST_UPDATES = 150_000
"""A learner from replay updates less often than every step where it would make more than this."""
MOST_UPDATES_WITH_SETS = 30_000
"""Each takes several times as long, because every row goes through the network."""
_LEAST_STEPS_FOR_AN_ACTOR = 20_000
"""Over the first few thousand steps of discrete actions, DQN was far ahead of SAC."""
_FOR_CHOICES = {"clipped_double_q": True, "temperature": 0.08, "tau": 0.05}
"""For SAC, where all actions are discrete. The lower critic guards against rare losses. A cold
actor would settle on one choice before the critics know better, and be slow to leave it."""
_QUICK_TARGETS: dict[str, dict[str, float]] = {"sac": {"tau": 0.03}, "dqn": {"target_period": 32}}
_LONG_EPISODE = 400
_SLOW = 4
"""A state is slow if it takes this many steps to change."""


def plan_with_replay(
    source: EnvSource,
    trial: Trial,
    steps: int,
    overrides: Mapping[str, Any],
    is_from_rule: bool = False,
) -> Plan:
    name, reason = _algorithm(trial, steps, is_from_rule)
    parts = [_replay(steps, trial), _exploration(name, trial), _horizon(name, source, trial)]
    parts.append(memory(trial, overrides))
    if not has_goals(source):
        parts += [time_limit(trial, overrides), _deadline(trial)]
    if name == "sac":
        parts.append(_critic(source, trial))
        if is_discrete(trial.spaces) and not is_from_rule:
            parts.append(Part(_FOR_CHOICES))
    parts.append(Part(presets.defaults_for(name, source)))
    return Plan(name, reason, parts, trial.steps, name.upper())


def _algorithm(trial: Trial, steps: int, is_from_rule: bool) -> tuple[str, str]:
    spaces = trial.spaces
    budget = f"It learns from a replay, to make the most of {steps:,} steps."
    if is_from_rule:
        return "sac", f"auto chose SAC, whose actor leaves a rule by small steps. {budget}"
    if not is_discrete(spaces):
        kind = "mix choices and numbers" if spaces.options else "are continuous"
        return "sac", f"auto chose SAC, because the actions {kind}. {budget}"
    if steps >= _LEAST_STEPS_FOR_AN_ACTOR and _suits_an_actor(trial):
        return "sac", f"auto chose SAC, because the rewards vary from step to step. {budget}"
    return "dqn", f"auto chose DQN, because the actions are discrete. {budget}"


def is_discrete(spaces: Spaces) -> bool:
    return spaces.options == spaces.action_size


def _suits_an_actor(trial: Trial) -> bool:
    """DQN's choice follows every error in its values, where SAC's actor averages them out. But DQN
    is better at finding a prize or a trade, and is quicker where the encoder is large."""
    is_large = trial.spaces.sets or any(x.is_image for x in leaves(trial.spaces.observation))
    return trial.is_graded and not is_large and (trial.ends_early or not trial.has_trades)


def _replay(steps: int, trial: Trial) -> Part:
    """The learning rate falls to nearly 0, so that the last policy is as good as the best."""
    ratio = min(1.0, (MOST_UPDATES_WITH_SETS if trial.spaces.sets else MOST_UPDATES) / steps)
    return Part(
        {
            "learning_rate": Schedule(1e-3, 2e-5),
            "updates_per_step": round(ratio, 2),
            "num_envs": min(8, round(1 / ratio)),
            "warmup_steps": trial.steps + min(1000, steps // 20),
            "replay_size": min(1_000_000, max(20_000, 2 * steps)),
            "huber_delta": None,  # A loss that forgives large errors would ignore rare disasters.
        }
    )


def _exploration(name: str, trial: Trial) -> Part:
    """Held noise finds a distant prize, and moves a slow state far. Anywhere else it does harm: it
    turns a running robot on its back, where it then learns to shuffle along."""
    wide = (
        {"epsilon": Schedule(1.0, 0.02, 0.3)}
        if name == "dqn"
        else {"extra_entropy": Schedule(1.4, 0, 0.6)}
    )
    if trial.typical_length < 150 or not (trial.is_sparse or trial.settling_steps > _SLOW):
        return Part(wide)
    useful = 64 if trial.is_sparse else 3 * trial.settling_steps
    hold = int(min(64, useful, trial.typical_length / 4))
    return Part({**wide, "hold_steps": hold}, f"It holds its exploration for up to {hold} steps.")


def _horizon(name: str, source: EnvSource, trial: Trial) -> Part:
    """Where episodes can end early, their length says little until the policy is good."""
    length = trial.fixed_length or source.time_limit
    if length is None and trial.typical_length == trial.steps >= _LONG_EPISODE:
        length = trial.steps  # No episode ended, so they last at least this long.
    is_short = length is not None and length < _LONG_EPISODE
    # Returns of several steps carry a reward back sooner, but also the cost of exploring.
    returns = {"n_step": 1 if is_short else 3}
    steps, reason = 100.0, "which looks about 100 steps ahead"
    if length is not None and not trial.ends_early:
        if trial.has_trades and (is_short or trial.settling_steps > _SLOW):
            return for_trades(name, length)
        if is_short:  # Returns that end by themselves need no discount to keep them small.
            steps = max(length / 2, 100 if trial.outcome.terminated.any() else 20)
            reason = f"for episodes of {length:,} steps"
    gamma = round(1 - 1 / steps, 3)
    return Part({"gamma": gamma, **returns}, f"The discount is {gamma}, {reason}.")


def _deadline(trial: Trial) -> Part:
    """Where the end can be seen coming, the whole return has a finite value, and a discount would
    only favour quick gains. It would also misjudge an action that takes more of the time."""
    if trial.has_trades or not shows_deadline(trial):
        return Part({})
    settings: dict[str, object] = {"gamma": 1.0}
    if trial.lengths_vary:
        settings |= {"time_aware": True, "episode_horizon": None}
    reason = "There is no discount, because the observation shows the end coming."
    return Part(settings, reason)


def for_trades(name: str, length: int) -> Part:
    """Where one pays now to earn later, a discount is a rate of interest, and can eat the margin.

    So there is hardly any. Long returns carry the earnings back. They shorten as the policy leaves
    its old steps behind, which IQL's never does: with short ones it followed its values' errors.
    """
    gamma = round(max(0.99, min(0.999, 1 - 0.1 / length)), 3)
    settings: dict[str, float] = {"gamma": gamma, "n_step": min(20, max(3, length // 15))}
    if name in _QUICK_TARGETS:
        settings |= {"last_n_step": 3, **_QUICK_TARGETS[name]}
    reason = f"The discount is {gamma}, because losses now may be the price of gains later."
    return Part(settings, reason)


def time_limit(trial: Trial, overrides: Mapping[str, Any]) -> Part:
    """It says something only where the environment's own word for the end would mislead."""
    length, terminates = trial.fixed_length, not trial.outcome.truncated.any()
    if length is None or "episode_horizon" in overrides:
        return Part({})
    if not terminates and shows_clock(trial):
        reason = f"The observation counts the steps, so it plans for an end after {length:,}."
        return Part({"episode_horizon": length, "time_aware": True}, reason)
    if terminates and hides_end(trial, length):
        reason = "The observation gives no sign of the end, so it learns as if episodes went on."
        return Part({"episode_horizon": length}, reason)
    return Part({})


def _critic(source: EnvSource, trial: Trial) -> Part:
    """A two-hot critic is precise near a return of 0, which is where a good policy is if there are
    only costs. It takes too long where each of many options needs all of its bins.

    The lowest of the critics keeps a policy from a fall, but where nothing ends an episode early,
    it only makes the policy timid (Lee et al. 2025).
    """
    is_plain = not (source.spaces.options or has_goals(source) or trial.is_sparse)
    bins = {"value_bins": 51} if is_plain and trial.has_only_costs else {}
    return Part({"actor_period": 2, "clipped_double_q": trial.ends_early, **bins})


def memory(trial: Trial, overrides: Mapping[str, Any], shown_by: str = "a trial found") -> Part:
    if overrides.get("memory"):
        return Part({})
    images = [leaf for leaf in leaves(trial.spaces.observation) if leaf.is_image]
    if any(channels_last(x, x.low).shape[-1] in (1, 3) and not x.is_grid for x in images):
        return Part({"frame_stack": 4}, "It sees 4 frames, because one image shows no motion.")
    if not (lag := steps_to_remember(trial.episodes())):
        return Part({})
    reason = f"It sees the last {lag + 1} observations, because {shown_by} hidden state."
    return Part({"frame_stack": lag + 1}, reason)
