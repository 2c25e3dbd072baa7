import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from scipy.stats import norm

from tolman.agents.offline.cloning import cloning_loss, samples_of
from tolman.envs.spaces import convert_spaces
from tolman.nets import Forward, make_policy
from tolman.runtime.model.heads import SquashedHead, StochasticHead
from tolman.runtime.spaces import read

MIXED = Dict(
    heat=Box(np.float32([0, -np.inf]), np.float32([12, np.inf])),
    source=Discrete(3, start=5),
    valves=MultiDiscrete([[2, 3], [2, 2]]),
)


@pytest.mark.parametrize("make", [StochasticHead, lambda spaces: SquashedHead(spaces, 4.0)])
def test_a_head_decodes_the_samples_of_actions_into_those_actions(make):
    head = make(convert_spaces(Discrete(2), MIXED))
    actions = {"heat": [[3, -2.5], [11, 1]], "source": [7, 5], "valves": [[[1, 2], [0, 1]]] * 2}
    decoded = head.decode(samples_of(head, read(head.spaces.action, actions, (2,))))
    for name, values in actions.items():
        np.testing.assert_allclose(decoded[name], values, rtol=1e-5)


def test_an_action_at_its_bound_has_the_chance_of_all_that_is_clipped_to_it():
    spaces = convert_spaces(Box(-1, 1, (1,)), Dict(heat=Box(0, 12, (1,)), source=Discrete(4)))
    policy = make_policy(jax.random.key(0), spaces, hidden=())
    layer = {"weight": np.zeros((1, 5), np.float32), "bias": np.float32([0.5, 0, 0, 0, 0])}
    policy = policy.with_params(weights={"layers": [layer], "log_std": np.float32([-1])})
    actions = {"heat": np.float32([[3], [12], [0]]), "source": np.int32([0, 1, 2])}
    sample = samples_of(policy.network.head, actions)
    losses = cloning_loss(Forward(policy, jax.numpy.zeros((3, 1)), None), sample)
    draw = norm(0.5, np.exp(-1))
    expected = np.log(4) - np.array([draw.logpdf(-0.5), draw.logsf(1), draw.logcdf(-1)])
    np.testing.assert_allclose(losses, expected, rtol=1e-4)
