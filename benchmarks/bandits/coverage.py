"""How often the 95% intervals contain the true value, and how wide they are.

`results/bandits/coverage-bootstrap.json` is this benchmark run on the source of commit 736ab4e,
whose intervals were the BCa bootstrap.
"""

import numpy as np

from benchmarks.bandits.scenarios import AGE, DEVICE, SCENARIOS, Scenario
from benchmarks.bandits.simulation import ACTIONS, DEVICES
from benchmarks.store import Result
from tolman.bandit import evaluate, fit

CONTEXT = ["age", "device"]
PEOPLE = [{"age": age, "device": DEVICES[device]} for age, device in zip(AGE, DEVICE, strict=True)]


def coverage(logs: int = 500) -> Result:
    cases = {name: measure(scenario, range(logs)) for name, scenario in SCENARIOS.items()}
    return {"logs": logs, "cases": cases}


def measure(scenario: Scenario, seeds: range) -> Result:
    found = [_errors(scenario, seed) for seed in seeds]
    return {name: _summary(np.array([each[name] for each in found])) for name in found[0]}


def _errors(scenario: Scenario, seed: int) -> dict[str, np.ndarray]:
    """Each estimate and the ends of its interval, less the true value."""
    log, truth, logged = scenario.simulate(seed)
    if scenario.fit:
        policy, found = fit(log, context=CONTEXT)
        truth = scenario.value(np.searchsorted(ACTIONS, list(map(policy.act, PEOPLE))))
    else:
        found = evaluate(log, "column:rule", context=CONTEXT)
    errors = {name: np.array(each) - truth for name, each in found.estimates.items()}
    if hasattr(found, "difference"):  # The first release, which is the baseline, has none.
        errors["difference"] = np.array(found.difference) - (truth - logged.mean())
    return errors


def _summary(errors: np.ndarray) -> Result:
    error, low, high = errors.T
    return {
        "coverage": np.mean((low <= 0) & (high >= 0)),
        "width": np.mean(high - low),
        "rmse": np.sqrt(np.mean(error**2)),
        "bias": error.mean(),
    }
