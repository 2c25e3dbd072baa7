import os
import subprocess
import sys

import numpy as np
import pytest

import tolman
from tests.tasks import TINY, Counter, curve
from tolman.runtime.trees import leaves

SETTINGS = TINY | {"num_envs": 4}
SCRIPT = f"""
import sys, jax, tolman
from tolman.envs.tasks.classic import CartPole

class Watched(CartPole):
    def step(self, state, action, key):
        show = lambda sharding: print(sharding.shard_shape((4, 4)))
        jax.debug.inspect_array_sharding(state.physics, callback=show)
        return super().step(state, action, key)

agent = tolman.PPO(**{SETTINGS})
tolman.train(agent, Watched, steps=384, eval_every=0, devices=2, out=sys.argv[1], progress=False)
"""


@pytest.mark.slow
def test_environments_shared_over_devices_learn_what_they_do_on_one(tmp_path, train):
    variables = os.environ | {"JAX_NUM_CPU_DEVICES": "2"}
    said = subprocess.check_output([sys.executable, "-c", SCRIPT, tmp_path / "two"], env=variables)
    assert set(said.decode().splitlines()) == {"(2, 4)"}
    one = train("tolman/CartPole-v1", tolman.PPO(**SETTINGS), steps=384)
    two = tolman.open_run(tmp_path / "two")
    for ours, theirs in zip(curve(two), curve(one), strict=True):
        assert ours == pytest.approx(theirs, rel=1e-3, abs=1e-5)
    for pair in zip(*(leaves(x.actor().policy.params) for x in (one, two)), strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("env", "message"), [("tolman/CartPole-v1", "JAX sees"), (Counter, "needs a JAX environment")]
)
def test_devices_that_cannot_be_used_are_refused(env, message, train):
    with pytest.raises(tolman.TolmanError, match=message):
        train(env, devices=64)
