import itertools
from functools import cache, partial

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.utils.env_checker import check_env

from benchmarks.peers.action_wrappers import adapted
from benchmarks.untuned import baselines
from benchmarks.untuned.episodes import Optimum, next_allowed, play, standard_error
from benchmarks.untuned.operations import (
    arm,
    cold_store,
    fuel_depot,
    gas_storage,
    heating,
    inventory,
    job_shop,
    print_shop,
)
from benchmarks.untuned.planning import tabular_optimum
from benchmarks.untuned.simulators import limited
from benchmarks.untuned.tasks import TASKS

OPERATIONS = [name for name, task in TASKS.items() if task.rule]


@pytest.mark.filterwarnings("ignore::UserWarning")  # The checker dislikes raw units.
@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operations_task_keeps_gymnasiums_contract_and_itemises_its_costs(name):
    task = TASKS[name]
    check_env(task.make().unwrapped, skip_render_check=True)
    env = task.make()
    for policy in (task.rule, baselines.random_policy(env.action_space)):
        (obs, info), terminated, truncated = env.reset(seed=0), False, False
        while not (terminated or truncated):
            action = policy(obs, info.get("action_mask"))
            assert action in env.action_space
            obs, reward, terminated, truncated, info = env.step(action)
            assert obs in env.observation_space
            assert -reward == pytest.approx(sum(info[x] for x in info if x.endswith("_cost")))


def test_the_inventory_plan_equals_a_plain_recursion():
    @cache
    def value(days, busy, stock):
        return max(worth(days, busy, stock, order) for order in range(21)) if days else 0.0

    def worth(days, busy, stock, order):
        total = -30 * (order > 0) - 6 * order
        for demand, chance in enumerate(inventory.CHANCES[busy].tolist()):
            left = max(stock - demand, 0)
            same, other = (value(days - 1, x, min(left + order, 40)) for x in (busy, 1 - busy))
            total += chance * (12 * (stock - left) - 0.6 * left + 0.9 * same + 0.1 * other)
        return total

    found = inventory.optimum(inventory.Inventory(days=6))
    assert found.expected_return == pytest.approx(value(6, 0, 10))
    best_order = max(range(21), key=partial(worth, 5, 1, 2))
    assert found.policy(np.array([1, 1, 2]), None) == best_order > 0


@pytest.mark.parametrize(
    ("make", "optimum", "episodes"),
    [
        (partial(inventory.Inventory, days=10), inventory.optimum, 60),
        (partial(fuel_depot.FuelDepot, days=12), fuel_depot.optimum, 60),
        (partial(limited, heating.Heating, 12), heating.optimum, 40),
        (partial(limited, cold_store.ColdStore, 96), cold_store.optimum, 10),
        (gas_storage.GasStorage, gas_storage.optimum, 6),
        (partial(limited, arm.Arm, 20), arm.optimum, 60),
        (TASKS["frozen-lake"].make, tabular_optimum, 100),
        (TASKS["slippery-cliff"].make, tabular_optimum, 40),
    ],
)
def test_an_optimum_earns_what_its_calculation_predicts(make, optimum, episodes):
    env = make()
    found = optimum(env)
    returns = play(env, found.policy, episodes)
    assert np.mean(returns) == pytest.approx(found.expected_return, abs=3 * standard_error(returns))


def test_an_optimum_that_misses_its_prediction_is_refused():
    boast = Optimum(inventory.rule, expected_return=2000)
    with pytest.raises(ValueError, match="its model says 2000"):
        baselines.played_optimum(inventory.Inventory(), boast, 10)


@pytest.mark.parametrize(
    ("env", "optimum", "choices"),
    [
        (job_shop.JobShop(jobs=3), job_shop.optimum, [0, 1, 2] * 3),
        (print_shop.PrintShop(orders=5), print_shop.optimum, range(5)),
    ],
)
def test_the_best_schedule_equals_the_best_of_every_order(env, optimum, choices):
    def returns(order):
        coming = itertools.cycle(order)
        return play(env, lambda obs, mask: next(coming), 2)

    best = np.max([returns(order) for order in set(itertools.permutations(choices))], axis=0)
    assert play(env, optimum(env).policy, 2) == best.tolist()


def test_the_riccati_gain_equals_least_squares_over_a_long_plan():
    (a, b), start, steps = arm.dynamics(2), np.array([0.5, -0.2, 0.1, 0.3]), 100
    weights = np.sqrt([1, 1, arm.SPEED_WEIGHT, arm.SPEED_WEIGHT])
    free, forced = start, np.zeros((4, 2 * steps))
    rows, offsets = [np.sqrt(arm.TORQUE_WEIGHT) * np.eye(2 * steps)], [np.zeros(2 * steps)]
    for step in range(steps):
        free, forced = a @ free, a @ forced
        forced[:, 2 * step : 2 * step + 2] = b
        rows.append(weights[:, None] * forced)
        offsets.append(-weights * free)
    torques = np.linalg.lstsq(np.vstack(rows), np.concatenate(offsets))[0]
    policy = arm.optimum(limited(arm.Arm, steps, joints=2)).policy
    assert policy(start, None) == pytest.approx(torques[:2], rel=1e-4)


def test_the_tabular_optimum_walks_the_thirteen_steps_beside_a_firm_cliff():
    env = gymnasium.make("CliffWalking-v1", max_episode_steps=30)
    found = tabular_optimum(env)
    assert [found.expected_return, *play(env, found.policy, 1)] == [-13, -13]


def test_the_best_constant_is_found_among_all_actions():
    env = inventory.Inventory(days=5)
    means = [np.mean(play(env, lambda obs, mask, x=x: x, 10)) for x in range(21)]
    assert baselines.best_constant(env, 10) == pytest.approx(max(means))


def test_constant_mixed_actions_span_each_part():
    actions = baselines.constant_actions(Dict(on=Discrete(2), heat=Box(0, 20, (1,))))
    found = {(x["on"], round(float(x["heat"][0]), 4)) for x in actions}
    assert found == set(itertools.product(range(2), range(21)))


def test_a_forbidden_action_becomes_the_next_allowed():
    mask = np.array([False, True, False, True, False])
    assert [next_allowed(action, mask) for action in range(5)] == [1, 1, 3, 3, 1]


def test_the_peers_flat_action_becomes_a_choice_and_an_amount():
    env = adapted(heating.Heating())
    action = env.action(np.array([-0.2, 0.1, 0.9, 0.5], np.float32))
    assert (action["source"], action["heat"].tolist()) == (heating.BOILER, [9.0])
