"""The tasks, and their split: one half is for tuning, and the other is run only to report.

The split was fixed before any agent ran. Budgets follow what sample-efficient learners are known
to need on such a task, within what two cores can afford; none was chosen by running Tolman.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import gymnasium

from benchmarks.untuned.episodes import Optimum, Policy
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
from benchmarks.untuned.simulators import control, limited, minatar, popgym

ZOO = "DLR-RM/rl-baselines3-zoo, benchmark.md"
GYMNAX = "RobertTLange/gymnax, README.md: PPO on its JAX copy of the game"
TDMPC2 = "nicklashansen/tdmpc2, results/: the mean of three seeds at 4M simulator steps"
GAME_CAVEAT = "Results on MinAtar take millions of steps, far past this budget."


@dataclass(frozen=True)
class Published:
    """A return that is stated rather than computed here."""

    mean_return: float
    source: str


@dataclass(frozen=True)
class Task:
    tests: str
    """What makes it hard."""
    make: Callable[[], gymnasium.Env]
    steps: int
    episodes: int
    """How many fixed episodes score a policy."""
    reference: Published | Callable[[gymnasium.Env], Optimum]
    rule: Policy | None = None


def registered(name: str, **arguments: object) -> Callable[[], gymnasium.Env]:
    return partial(gymnasium.make, name, disable_env_checker=True, **arguments)


# fmt: off
TUNING = {
    "mountain-car": Task(
        "an action cost and a distant prize", registered("MountainCarContinuous-v0"), 20_000, 20,
        Published(96.7, f"{ZOO}: ARS at 500k steps. SAC has 94.7 at 50k."),
    ),
    "swimmer": Task(
        "a gait that pays off over hundreds of steps", registered("Swimmer-v5"), 60_000, 10,
        Published(365.7, f"{ZOO}: TRPO on v3 at 1M steps, far past this budget."),
    ),
    "arm": Task(
        "seven joints, and actions without bounds", partial(limited, arm.Arm, 50), 20_000, 100,
        arm.optimum, arm.rule,
    ),
    "double-pendulum": Task(
        "an unstable double pendulum", registered("InvertedDoublePendulum-v5"), 30_000, 20,
        Published(9359.5, "thu-ml/tianshou, examples/mujoco/README.md: SAC on v2, within 1M steps"),
    ),
    "inventory": Task(
        "a fixed ordering fee", inventory.Inventory, 20_000, 200, inventory.optimum, inventory.rule,
    ),
    "heating": Task(
        "heating against a price, with mixed actions", partial(limited, heating.Heating, 96),
        30_000, 50, heating.optimum, heating.rule,
    ),
    "job-shop": Task(
        "scheduling with masks", job_shop.JobShop, 30_000, 100, job_shop.optimum, job_shop.rule,
    ),
    "slippery-cliff": Task(
        "rare large losses", registered("CliffWalking-v1", is_slippery=True, max_episode_steps=200),
        30_000, 200, tabular_optimum,
    ),
    "cup-catch": Task(
        "sparse rewards", partial(control, "ball_in_cup", "catch"), 30_000, 20,
        Published(983.8, f"{TDMPC2}. It has 981.2 at 100k; this budget is 60k of them."),
    ),
    "hidden-cartpole": Task(
        "hidden speeds", partial(popgym, "PositionOnlyCartPoleEasy"), 30_000, 50,
        Published(1.0, "POPGym's own ceiling: 200 steps that each earn 1/200"),
    ),
    "breakout": Task(
        "small images", partial(minatar, "breakout"), 60_000, 100,
        Published(28.0, f"{GYMNAX}. {GAME_CAVEAT}"),
    ),
}

REPORTING = {
    "gas-storage": Task(
        "an action cost, and a prize hundreds of steps away", gas_storage.GasStorage, 40_000, 20,
        gas_storage.optimum, gas_storage.rule,
    ),
    "pusher": Task(
        "seven joints", registered("Pusher-v5"), 40_000, 50,
        Published(-24.85, "The model card Brunocho/ppo-Pusher-v5: PPO, self-reported, and the best "
                  "found for v5. It does not give its steps, which are likely past this budget."),
    ),
    "acrobot": Task(
        "a double pendulum, with a sparse goal", registered("Acrobot-v1"), 30_000, 50,
        Published(-69.1, f"{ZOO}: QR-DQN at 100k steps"),
    ),
    "fuel-depot": Task(
        "a fixed ordering fee, with mixed actions", fuel_depot.FuelDepot, 30_000, 100,
        fuel_depot.optimum, fuel_depot.rule,
    ),
    "cold-store": Task(
        "cooling against a price, with rare large losses",
        partial(limited, cold_store.ColdStore, 96), 40_000, 400,
        cold_store.optimum, cold_store.rule,
    ),
    "print-shop": Task(
        "scheduling with masks", print_shop.PrintShop, 30_000, 300,
        print_shop.optimum, print_shop.rule,
    ),
    "frozen-lake": Task(
        "sparse rewards, on slippery ground", registered("FrozenLake-v1"), 20_000, 600,
        tabular_optimum,
    ),
    "cartpole-swingup": Task(
        "a swing and then a balance", partial(control, "cartpole", "swingup"), 30_000, 10,
        Published(877.2, f"{TDMPC2}. It has 839.4 at 100k; this budget is 60k of them."),
    ),
    "lunar-lander": Task(
        "fuel costs, and a large loss for a crash",
        registered("LunarLanderContinuous-v3"), 50_000, 60,
        Published(278.0, f"{ZOO}: TQC on v2 at 500k steps, far past this budget."),
    ),
    "repeat-previous": Task(
        "a hidden past", partial(popgym, "RepeatPreviousEasy"), 30_000, 50,
        Published(1.0, "POPGym's own ceiling: 48 right answers that each earn 1/48"),
    ),
    "freeway": Task(
        "small images, with sparse rewards", partial(minatar, "freeway"), 60_000, 5,
        Published(58.0, f"{GYMNAX}. {GAME_CAVEAT}"),
    ),
}
# fmt: on

TASKS = TUNING | REPORTING
GROUPS = {"tuning": TUNING, "reporting": REPORTING}
