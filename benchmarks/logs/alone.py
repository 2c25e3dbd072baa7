"""IQL and a clone on a log alone, and how near fitted Q evaluation comes to the truth."""

from dataclasses import replace
from pathlib import Path
from statistics import fmean

import gymnasium

import tolman
from benchmarks.logs.datasets import HOPPER, HOPPER_EPISODES
from benchmarks.store import Result
from benchmarks.untuned.episodes import Policy, play
from benchmarks.untuned.tasks import TASKS
from tolman.auto.choice import chooser
from tolman.judging.estimator import LogJudge, reason_for_doubt
from tolman.runtime.policy import Actor
from tolman.training.settings.options import RunOptions
from tolman.training.tasks.log import split
from tolman.training.tasks.opening import open_task

RANKED = ("fuel-depot", "print-shop")
"""The tasks on which five policies are estimated."""
_EARLY_UPDATES, _CONTRARY_UPDATES = (50, 300), 2000


def measure(name: str, seed: int, log: tolman.Episodes, scratch: Path) -> Result:
    early: dict[str, Actor] = {}

    def keep_early(progress: tolman.Progress) -> None:
        if progress.steps in _EARLY_UPDATES:
            early[f"iql after {progress.steps} updates"] = progress.actor

    agent, options = _iql_for(log, seed), {"seed": seed, "progress": False}
    run = tolman.train(agent, data=log, out=scratch / "iql", callback=keep_early, **options)
    training, held_out = split(log, run.stored.options())
    options |= {"eval_every": 0}
    clone = tolman.train("bc", data=training, steps=run.steps, out=scratch / "bc", **options)
    rule, last = None if name == HOPPER else TASKS[name].rule, run.metrics[-1]
    result = {
        "algorithm": run.config["algorithm"], "updates": run.steps, "log_steps": log.steps,
        "log": log.returns.mean(), "rule": rule and true_return(name, rule),
        "held_out_log": last["eval_logged_return"],
    }  # fmt: skip
    actors = {"iql": run.actor(), "bc": clone.actor()}
    if name in RANKED:
        contrary = replace(training, rewards=-training.rewards)
        worst = tolman.train(
            agent, data=contrary, steps=_CONTRARY_UPDATES, out=scratch / "contrary", **options
        )
        actors |= early | {"iql with rewards negated": worst.actor()}
    end = agent.episode_horizon if agent.time_aware else None
    estimator = LogJudge(held_out, agent.gamma, seed, end)
    policies = {label: _played(name, actor) for label, actor in actors.items()}
    for label in actors if name in RANKED else ["iql"]:
        found = estimator.estimate(actors[label].policy)
        policies[label] |= {"estimate": found.mean_return, "warned": bool(reason_for_doubt(found))}
    return result | {"policies": policies}


def _iql_for(log: tolman.Episodes, seed: int) -> tolman.IQL:
    """With the settings that it has as a candidate of `auto`."""
    with open_task(options := RunOptions(data=log, seed=seed)) as task:
        return next(x.agent for x in chooser("auto", {})(task, options) if x.label == "IQL")


def true_return(name: str, policy: Policy, forget=lambda: None) -> float:
    if name == HOPPER:
        return fmean(play(gymnasium.make("Hopper-v5"), policy, HOPPER_EPISODES, forget=forget))
    task = TASKS[name]
    return fmean(play(task.make(), policy, task.episodes, forget=forget))


def _played(name: str, actor: Actor) -> Result:
    return {"return": true_return(name, actor.act, actor.reset)}
