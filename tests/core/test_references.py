import pytest

import tolman
from tolman.core.references import resolve


@pytest.mark.parametrize(
    ("stored", "thing"),
    [
        ("tolman.agents.ppo:PPO", tolman.PPO),
        ("tolman.agents.sac:SAC", tolman.SAC),
        ("tolman.envs.goal_wrapper:GoalWrapper", tolman.envs.GoalWrapper),
        ("tolman.nets.baselines:LinearBaseline", tolman.LinearBaseline),
        ("tolman.runtime.layers:relu", tolman.runtime.relu),
    ],
)
def test_a_name_that_format_1_stored_gives_the_same_class_today(stored, thing):
    assert resolve(stored) is thing
