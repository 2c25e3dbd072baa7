from contextlib import closing

import jax
import numpy as np
import pytest

import tolman
from benchmarks.conformance.features import FEATURES, NESTED_CUES
from tolman.agents.complete import complete
from tolman.core.records import START
from tolman.envs.source import EnvSource
from tolman.runtime.model.encoders import reset_memory
from tolman.runtime.trees import tree_map
from tolman.training.loops.acting import stepper
from tolman.training.loops.tapes import Tape

SMALL = {"num_envs": 3, "hidden": (8,)}
REPLAY = {**SMALL, "replay_size": 300, "warmup_steps": 0}
CASES = {
    "ppo": (tolman.PPO(**SMALL, memory="lstm", frame_stack=2), NESTED_CUES[0]),
    "epsilon": (tolman.DQN(**REPLAY, memory="gru", epsilon=[0, 0.5, 1]), NESTED_CUES[1]),
    "boltzmann": (tolman.DQN(**REPLAY, temperature=0.5), NESTED_CUES[1]),
    "td3": (tolman.TD3(**REPLAY), NESTED_CUES[2]),
    "sac": (tolman.SAC(**REPLAY), "Pendulum-v1"),
    "hiro": (
        tolman.HIRO(**REPLAY, period=3, subgoal_range=1),
        FEATURES["goals, nested spaces"].envs[0],
    ),
}


@pytest.mark.parametrize("explores", [True, False])
@pytest.mark.parametrize(("agent", "env"), CASES.values(), ids=CASES)
def test_a_stepper_gives_the_bits_that_the_network_does(agent, env, explores):
    agent, noise = complete(agent), np.random.default_rng(0)
    ours, theirs = (np.random.default_rng(1) if explores else None for _ in range(2))
    with closing(EnvSource(env).open_pool(3)) as pool:
        view = pool.reset(0)
        policy = agent.policy(agent.init(jax.random.key(0), pool.spaces), START)
        memory = policy.network.initial_memory(3)
        for _ in range(3):  # Each policy after the first plays the tape that the first recorded.
            policy = policy.with_params(**tree_map(lambda x: nudged(x, noise), policy.params))
            act = stepper(policy, view, explores)
            for _ in range(4):
                expected = policy.network.propose(policy.params, *view, memory, theirs)
                proposal, memory = found = act(*view, memory, ours)
                tree_map(lambda *x: np.testing.assert_array_equal(*x, strict=True), found, expected)
                view, ends = pool.step(proposal.action)
                memory = reset_memory(memory, ends)


def nudged(x, rng):
    return np.asarray(x * rng.uniform(0.8, 1, x.shape), x.dtype) if x.dtype.kind == "f" else x


def test_a_tape_refuses_a_branch_on_values():
    with pytest.raises(TypeError, match="cannot read the values"):
        Tape(lambda limit, x: x if x.sum() > limit else -x, np.zeros(()), np.ones(2))
