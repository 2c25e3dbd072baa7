"""The candidates that `auto` would race on a simulator, with its favourite first."""

import math
from collections.abc import Mapping
from typing import Any

from tolman.auto.clock import shows_deadline
from tolman.auto.hidden_state import past_helps
from tolman.auto.plan import Part, Plan
from tolman.auto.simulator import memory, plan_with_replay
from tolman.auto.trial import Trial
from tolman.core.schedules import Schedule
from tolman.envs.adapters.goal_task import has_goals
from tolman.envs.source import EnvSource
from tolman.judging.intervals import LEAST_EPISODES
from tolman.judging.naming import is_rule, named_rivals
from tolman.judging.players import find_player
from tolman.runtime.spaces import Spaces
from tolman.runtime.trees import leaves
from tolman.training.settings import presets
from tolman.training.settings.options import RunOptions

_MANY_STEPS = 2_000_000
"""From this budget of steps on, seconds are dearer than steps, and PPO is chosen."""
_MANY_STEPS_FOR_PICKS = 20_000
"""By 30,000 steps of scheduling, PPO was ahead of a DQN that was given as much time."""
_LEARNING_SHARE = 0.7
"""Of a run's time, roughly."""
_ON_POLICY_SECONDS, _REPLAY_SECONDS = 25e-6, 1e-3
"""What learning from one step takes on one core, roughly."""
_ENOUGH_FOR_ON_POLICY = 300_000
"""A simulator that cannot take so many steps in the time is slow, and favours a replay."""
_LEAST_FOR_ON_POLICY = 30_000
_MOST_FOR_COMPARING = 0.05
"""There is no race if it would take more than this share of the time to compare two candidates."""
_SMALLEST_BATCH, _LARGEST_BATCH, _LARGEST_DEAR_BATCH = 1024, 12_800, 4096
_ITERATIONS, _DISCOUNTED_ITERATIONS = 150, 600
"""Where episodes end early, a learner meets later states only as it improves, so it needs more."""
_GROUP, _MOST_COPIES, _LONGEST_ROLLOUT = 8, 64, 400
_SHORTEST_HISTORY, _LONGEST_HISTORY, _NUMBERS_IN_HISTORY = 8, 24, 48


def portfolio(
    source: EnvSource, trial: Trial, options: RunOptions, overrides: Mapping[str, Any]
) -> list[Plan]:
    """With `steps` alone, a heat is too early in the run to compare unlike kinds of learner. So
    only those that learn on-policy and afresh race then."""
    steps = affordable_steps(options, trial, _ON_POLICY_SECONDS)
    updates = affordable_steps(options, trial, _REPLAY_SECONDS)
    replay = plan_with_replay(source, trial, updates, overrides, options.is_from_rule)
    is_cheap = steps >= (_MANY_STEPS if options.time is None else _ENOUGH_FOR_ON_POLICY)
    is_cheap |= steps >= _ENOUGH_FOR_ON_POLICY and shows_deadline(trial)
    has_picks = bool(trial.spaces.picks) and steps >= _MANY_STEPS_FOR_PICKS
    is_large = any(x.is_image for x in leaves(trial.spaces.observation)) or trial.spaces.sets
    if is_large:
        is_cheap = has_picks or steps >= _MANY_STEPS
    favours_replay = not is_cheap or (has_goals(source) and options.time is not None)
    plans = [replay]
    has_on_policy = steps >= _LEAST_FOR_ON_POLICY or has_picks
    if has_on_policy and (options.time is not None or not favours_replay):
        if is_large:
            on_policy = _for_large_encoders(source, trial, steps, overrides)
        else:
            on_policy = _on_policy(source, trial, steps, options, overrides)
        if options.time is None:
            return on_policy if options.start_from is None else on_policy[:1]
        plans = [replay, *on_policy[:2]] if favours_replay else [*on_policy, replay]
    episodes = options.default_episodes() if options.scenarios else LEAST_EPISODES
    comparing = 2 * episodes * trial.typical_length * trial.step_seconds
    if options.time is None or comparing > _MOST_FOR_COMPARING * options.time:
        return plans[:1]
    if options.is_from_rule:  # A rule can also hold a learner back, so the others start afresh.
        afresh = [x._replace(label=f"{x.label}, without the rule", start=False) for x in plans]
        return [plans[0], *afresh]
    if options.start_from is None and (rules := rules_against(options)):
        chosen = plans[0] if is_cheap else plan_with_replay(source, trial, updates, overrides, True)
        clone = chosen._replace(label=f"{chosen.label}, from a clone of the rule", start=rules[0])
        plans.insert(1, clone)  # A short race has time for only one challenger.
    return plans


def affordable_steps(options: RunOptions, trial: Trial, learning_seconds: float) -> int:
    """About how many steps the run will take, if learning from each takes so long."""
    if options.time is None:
        return options.steps
    steps = _LEARNING_SHARE * options.time / (trial.step_seconds + learning_seconds)
    return max(1, min(options.steps, int(float(f"{steps:.2g}"))))


def rules_against(options: RunOptions) -> list[object]:
    return list(filter(is_rule, named_rivals(options.against).values()))


def rules_of(options: RunOptions) -> list[object]:
    """Any that the run starts from, and then those that it plays against."""
    return [*([options.start_from] if options.is_from_rule else []), *rules_against(options)]


def _for_large_encoders(
    source: EnvSource, trial: Trial, steps: int, overrides: Mapping[str, Any]
) -> list[Plan]:
    """For images and sets, where each step is too dear for large rollouts. The settings for precise
    control are known to suit only a grid's small network."""
    why = "because an action picks a row from a set" if trial.spaces.picks else "to save time"
    parts = [memory(trial, overrides), Part(presets.defaults_for("ppo", source))]
    usual = Plan("ppo", f"auto chose PPO, {why}.", parts, trial.steps, "PPO")
    batch = min(steps // _DISCOUNTED_ITERATIONS, _LARGEST_DEAR_BATCH)
    settings = _precise(overrides) | _batches(batch) | _exploration(trial.spaces, is_paired=False)
    precise = usual.with_part(settings, "It learns with SOAP.", "PPO with SOAP")
    images = [x for x in leaves(trial.spaces.observation) if x.is_image]
    return [precise, usual] if images and all(x.is_grid for x in images) else [usual, precise]


def _on_policy(
    source: EnvSource, trial: Trial, steps: int, options: RunOptions, overrides: Mapping[str, Any]
) -> list[Plan]:
    """PPO on the whole return and on a discounted one, and with two ways to see the past."""
    is_paired = source.kind == "single" and not trial.ends_early and not trial.lengths_vary
    length = 1 if trial.ends_early else trial.fixed_length or 1
    common = _precise(overrides) | _batches(steps // _ITERATIONS, length)
    common |= _exploration(trial.spaces, is_paired)
    reason = "auto chose PPO, which learns from the most steps in each second."
    ppo = Plan("ppo", reason, [Part(common)], trial.steps, "PPO")
    whole = ppo.with_part(
        {
            "gamma": 1.0,
            "ends_at_truncation": True,
            "gae_lambda": 0.95 if trial.spaces.options else 0.9,
        },
        "It maximises each episode's whole return, with no discount.",
        "PPO",
    )
    if is_paired and overrides.get("num_envs", _GROUP) % _GROUP == 0:
        pairing = f"{_GROUP} copies play each seed, so that the luck which they share cancels out."
        whole = whole.with_part({"paired_copies": _GROUP}, pairing, "paired PPO")
    discounted = ppo.with_part(
        {"gamma": 0.99, "gae_lambda": 0.95}
        | _batches(steps // _DISCOUNTED_ITERATIONS)
        | _exploration(trial.spaces, is_paired=False),
        "The discount is 0.99, because nothing shows when an episode will end.",
        "discounted PPO",
    )
    is_finite = is_paired or not trial.ends_early or shows_deadline(trial)
    first, second = (whole, discounted) if is_finite else (discounted, whole)
    if "memory" in overrides or "frame_stack" in overrides:
        return [first, second]
    width = sum(leaf.size for leaf in leaves(trial.spaces.observation))
    frames = min(max(_NUMBERS_IN_HISTORY // width, _SHORTEST_HISTORY), _LONGEST_HISTORY)
    history = first.with_part(
        {"frame_stack": frames},
        f"It sees the last {frames} observations, because there are signs of hidden state.",
        f"{first.label} with a history",
    )
    rollout = min(first.settings["rollout_steps"], 64)
    recurrent = first.with_part(
        {"memory": "gru", "memory_size": 32, "rollout_steps": rollout},
        "It has a memory.",
        f"{first.label} with a memory",
    )
    if past_helps(trial.episodes()) or any(find_player(x).has_state for x in rules_of(options)):
        return [history, first, recurrent, second]
    return [first, history, recurrent, second] if is_paired else [first, second, history, recurrent]


def _precise(overrides: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "epochs": 4,
        "learning_rate": Schedule(3e-3, 0),
        "optimiser": "soap",
        "recent_statistics": overrides.get("baseline", "network") == "network",
    }


def _exploration(spaces: Spaces, is_paired: bool) -> dict[str, Any]:
    """Advantages are standardised. Paired ones have little luck in them, so they would soon end all
    exploration without a large bonus. The same bonus keeps a choice among many options far more
    random than one between two."""
    if spaces.options:
        widest = max(leaf.widest for leaf in spaces.choices)
        weight = max(0.4 / widest, 0.02) if is_paired else 0.02
        return {"entropy_weight": Schedule(round(weight, 3), 0)}
    is_bounded = all(leaf.bounded.all() for leaf in leaves(spaces.action))
    return {
        "entropy_weight": Schedule(0.06 if is_paired else 0.01, 0, 0.9) if is_bounded else 0.0,
        "squash_actions": is_bounded,
        "activation": "relu",  # Good controllers are often linear in pieces.
    }


def _batches(wanted: int, episode_length: int = 1) -> dict[str, Any]:
    """Rollouts of about so many steps, and of whole episodes if those are short."""
    batch = min(max(wanted, _SMALLEST_BATCH), _LARGEST_BATCH)
    length = min(episode_length, _LONGEST_ROLLOUT, batch // _GROUP)
    rollout = length * math.ceil(max(batch // _MOST_COPIES, 32) / length)
    copies = _GROUP * max(1, round(batch / rollout / _GROUP))
    minibatch = min(1024, batch // 8)
    return {"num_envs": copies, "rollout_steps": rollout, "minibatch_size": minibatch}
