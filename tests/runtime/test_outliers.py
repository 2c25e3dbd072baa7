import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

import tolman
from tests.tasks import Counter
from tolman import TolmanWarning
from tolman.envs.spaces import convert_spaces
from tolman.nets.normalisers import update_normaliser
from tolman.runtime import Actor

pytestmark = pytest.mark.filterwarnings("error")
SPACE = Dict(kelvin=Box(-np.inf, np.inf, ()), mode=Discrete(2), rest=Box(-np.inf, np.inf, (4,)))
USUAL = {"kelvin": 295, "mode": 0, "rest": [0, 0, 1e5, 0]}


def actor_after_training(**settings):
    """`rest` has a constant 0, a tiny number, a constant 100,000 and a rare spike."""
    spaces, rng = convert_spaces(SPACE, Discrete(2)), np.random.default_rng(0)
    policy = tolman.PPO(**settings).make_policy(jax.random.key(0), spaces)
    rest = np.float32([0, 1e-6, 0, 0]) * rng.normal(size=(1000, 4)) + [0, 0, 1e5, 0]
    rest[7, 3], rest[8], valid = 500, -9999, np.arange(1000) != 8
    obs = {"kelvin": np.linspace(270, 330, 1000), "mode": np.zeros(1000, int), "rest": rest}
    update = jax.jit(lambda old, obs: update_normaliser(old, spaces.observation, obs, valid))
    return Actor(policy.with_params(normaliser=update(policy.params["normaliser"], obs)))


@pytest.mark.parametrize("normalise", [True, False])
def test_an_input_in_another_unit_or_a_missing_value_is_named_once(normalise):
    actor = actor_after_training(normalise_observations=normalise)
    with pytest.warns(TolmanWarning, match=r"\['kelvin'\] is 22, far outside .* from 270 to 330"):
        actor.act(USUAL | {"kelvin": 22})
    actor.act(USUAL | {"kelvin": 23})
    batch = {"kelvin": [290, 20], "mode": [0, 1], "rest": [USUAL["rest"], [0, -9999, 1e5, 0]]}
    with pytest.warns(TolmanWarning, match=r"^Observation\['rest'\]\[1\] is -9999, [^:]*:[^:]*$"):
        actor.policy.step(batch, {})


def test_an_input_that_moves_a_little_or_was_rare_gets_no_warning():
    actor_after_training().act({"kelvin": 380, "mode": 1, "rest": [5, -2, 1.2e5, 700]})


def test_a_policy_that_has_seen_nothing_warns_of_nothing():
    spaces = convert_spaces(SPACE, Discrete(2))
    Actor(tolman.PPO().make_policy(jax.random.key(0), spaces)).act(USUAL)


def test_a_policy_with_no_stored_range_warns_only_of_what_it_cannot_have_seen():
    policy = actor_after_training().policy
    former = [
        moments and {name: x for name, x in moments.items() if name not in ("low", "high")}
        for moments in policy.params["normaliser"]
    ]
    actor = Actor(policy.with_params(normaliser=former))
    actor.act(USUAL | {"rest": [1, 1, 1e5, 500]})
    with pytest.warns(TolmanWarning, match="is -9999, far outside what training saw: around"):
        actor.act(USUAL | {"kelvin": -9999})


def test_a_saved_policy_keeps_the_range_that_its_run_saw(train):
    with pytest.warns(TolmanWarning, match=r"\[2\] is 50, .* from 0 to 3\. Other .*: 1\."):
        tolman.load(train(Counter, steps=64).path).act([0, 4, 50, -50])
