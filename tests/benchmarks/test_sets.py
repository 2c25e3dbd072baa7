from itertools import product

import numpy as np
import pytest

import tolman
from benchmarks import store
from benchmarks.sets import table, tasks


@pytest.mark.parametrize("seed", range(3))
def test_the_knapsacks_optimum_is_the_best_of_all_subsets(seed):
    rng, total = np.random.default_rng(seed), 0
    items, room = rng.integers(1, 101, (10, 2)), 230
    sums = np.array(list(product([0, 1], repeat=10))) @ items
    while (items[:, 0] <= room).any():
        index = tasks.best_packing({"items": items, "room": [room]})
        room, total = room - items[index, 0], total + items[index, 1]
        items = np.delete(items, index, axis=0)
    assert total == sums[sums[:, 0] <= 230, 1].max()


def test_the_dispatching_rule_discounts_a_ratio_by_its_slack():
    def choice(due):  # The second's priority is 0.4 exp(-slack / 20), and the first's is 0.2.
        return tasks.apparent_tardiness_cost(
            {"jobs": np.array([[10, 2, 0], [10, 4, due]]), "clock": [5]}
        )

    assert (choice(28), choice(29)) == (1, 0)  # 20 ln 2 = 13.9


def test_tardiness_is_each_jobs_weight_times_its_lateness():
    result = tolman.evaluate(lambda obs: 0, tasks.Tardiness(3, 3), episodes=1, trace=True)
    durations, weights, due = (result.trace[f"observation.jobs[0][{i}]"] for i in range(3))
    assert result.returns == [-weights @ np.maximum(durations.cumsum() - due, 0)]


def test_a_target_is_met_only_if_every_seed_meets_it(tmp_path):
    for seed, value in enumerate([995, 975]):
        returns = {"policy": value, "the optimum": 1000, "best ratio first": 990}
        result = {"steps": 10, "cpu_seconds": 3, "value packed, 10 to 20 items": returns}
        store.save(result, tmp_path / "sets" / "knapsack" / f"seed-{seed}.json")
    assert table.sets(tmp_path)[1][1][4:] == [
        "0.995, 0.975", "best ratio first: 0.990", "at least 0.98 for every seed: **missed**",
    ]  # fmt: skip
