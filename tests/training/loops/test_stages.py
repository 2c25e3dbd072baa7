import jax.numpy as jnp
import numpy as np
import pytest

from tolman.agents.transforms import CompleteAgent
from tolman.core.records import START
from tolman.training.loops.stages import Stages


def adding_to(name):
    return lambda state, data, key, clock: ({**state, name: 2 * state[name] + data}, data, {})


@pytest.mark.parametrize("rollout_steps", [1, 10_000])
def test_a_side_stage_and_the_last_stage_both_change_the_state(rollout_steps):
    stages = adding_to("scale"), adding_to("actor")
    agent = CompleteAgent(1, rollout_steps, *[None] * 7, stages, side_stage=adding_to("critic"))
    learning = Stages(
        agent, {"scale": np.float32(0), "actor": jnp.ones(()), "critic": -jnp.ones(())}
    )
    for data in (1, 10, 100):
        learning.begin(START, rng := np.random.default_rng(0))
        learning.learn(np.float32(data), START, rng)
    assert learning.state == {"scale": 124, "actor": 132, "critic": 116}
