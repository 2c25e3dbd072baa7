"""Serve offers with a bandit, log them, judge other policies from the log, and fit a better one.

    pip install 'tolman[bandit]'
    python examples/bandit_service.py runs/offers

The visitors are simulated. In a real service, `serve` is two request handlers: one that chooses
and records, and one that hears of a click. A scheduled job calls `learn` and `save`.
"""

import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

import tolman
from tolman.bandit import DecisionLog, LinUCB, evaluate, fit

OFFERS = ["coupon", "free-shipping", "gift-wrap"]
DAYS, VISITS_A_DAY = 5, 1000
rng = np.random.default_rng(0)


def visitor():
    """A context as it comes: a number in its own unit, and text under a nested key."""
    return {"basket": rng.uniform(0, 200), "user": {"device": rng.choice(["desktop", "phone"])}}


def click_rate(context, offer):
    """Unknown to the bandit. Free shipping works on middling baskets, which no line can say."""
    on_phone = context["user"]["device"] == "phone"
    return {
        "coupon": 0.1 + 0.3 * on_phone,
        "free-shipping": 0.7 if 70 < context["basket"] < 130 else 0.05,
        "gift-wrap": 0.4 - 0.3 * on_phone,
    }[offer]


def serve(bandit, log, day):
    """One day's traffic. Only clicks are reported: silence becomes a reward of 0."""
    for visit in range(VISITS_A_DAY):
        now, context = day + timedelta(minutes=visit), visitor()
        decision = bandit.choose(context)
        decision_id = log.record(context, decision, time=now)
        if rng.random() < click_rate(context, decision.action):
            log.reward(decision_id, 1.0, time=now + timedelta(seconds=rng.uniform(1, 300)))


def rule(row):
    """An idea to try on the log before it is tried on visitors."""
    return "free-shipping" if row["basket"] > 70 else {"coupon": 0.5, "gift-wrap": 0.5}


def report(name, estimate):
    print(f"{name:24}{estimate.value:.3f}  ({estimate.low:.3f} to {estimate.high:.3f})")


def main(folder):
    bandit = LinUCB(OFFERS, features=["basket", "user"], epsilon=0.3, seed=0)
    log = DecisionLog(folder / "log", wait=600)
    for days_ago in range(DAYS, 0, -1):
        serve(bandit, log, datetime.now(UTC) - timedelta(days=days_ago))
        bandit.learn(log)
        bandit.save(folder / "bandit.npz")

    for name, target in ("uniform", "uniform"), ("the rule", rule):
        evaluation = evaluate(log.folder, target, context="*")
        report(name, evaluation.estimates["dr"])
    report("the bandit", evaluation.logged)

    policy, held_out = fit(log.folder, split="latest")
    policy.save(folder / "policy.npz")
    report("fitted, held out", held_out.estimates["dr"])

    deployed = tolman.load(folder / "policy.npz")
    visitors = [visitor() for _ in range(2000)]
    live = np.mean([click_rate(context, deployed.act(context)) for context in visitors])
    print(f"{'fitted, deployed':24}{live:.3f}")
    print(held_out.summary)


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "runs/offers"))
