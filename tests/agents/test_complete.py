from dataclasses import dataclass, field

import jax
import numpy as np
import pytest

import tolman
from examples.agents import QLearning
from tests.tasks import TINY, Counter
from tolman.agents.complete import complete
from tolman.core.records import START
from tolman.envs.source import EnvSource
from tolman.training.settings.presets import make_agent


@pytest.mark.parametrize(
    ("name", "meant"), [("batch_sise", "batch_size"), ("learning_starts", "warmup_steps")]
)
def test_a_setting_that_the_replay_would_not_hear_gets_a_warning(name, meant):
    kind = type("Mine", (QLearning,), {"__annotations__": {name: int}, name: 5})
    with pytest.warns(tolman.TolmanWarning, match=f"{name}.*meant '{meant}'"):
        complete(dataclass(frozen=True)(kind)())


def test_a_learner_that_also_has_learn_is_told_which_is_called():
    class Both(tolman.DQN):
        def learn(self, state, rollout, key, clock):
            return state, {}

    with pytest.warns(tolman.TolmanWarning, match="calls only update"):
        complete(Both())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("agent", [tolman.DQN(), tolman.TD3(), tolman.SAC(), QLearning()])
def test_an_ordinary_learner_gets_no_warning(agent):
    assert complete(agent).side_stage is None


def test_a_learners_own_deployed_policy_is_heard():
    class Greedy(QLearning):
        def deployed(self, state):
            return state[0].with_params(exploration=np.float32(0))

    agent = complete(Greedy())
    state = agent.init(jax.random.key(0), EnvSource.of(Counter).spaces)
    policies = agent.policy(state, START), agent.deployed(state, START)
    assert [x.params["exploration"] for x in policies] == pytest.approx([0.1, 0])


@pytest.mark.parametrize("thing", [tolman.PPO, object(), 3])
def test_what_is_not_an_agent_is_refused(thing):
    with pytest.raises(tolman.TolmanError, match="is not an agent"):
        complete(thing)


@dataclass(frozen=True)
class Outer:
    """It hands everything to an agent in a field whose class it does not declare."""

    inner: tolman.Agent = field(default_factory=tolman.A2C)
    rate: tolman.Rate = 1.0
    plain: float = 1.0

    num_envs, rollout_steps = TINY["num_envs"], TINY["rollout_steps"]

    def init(self, key, spaces):
        return self.inner.init(key, spaces)

    def policy(self, state, clock):
        return self.inner.policy(state, clock)

    def learn(self, state, rollout, key, clock):
        return state, {"epochs": self.inner.epochs, "rate": clock.value(self.rate)}


def test_an_agent_with_another_in_a_field_and_a_schedule_resumes_from_its_folder(train):
    run = train(Counter, Outer(tolman.PPO(**TINY), rate=tolman.Schedule(8.0)), steps=64)
    last = tolman.resume(run.path, steps=128, progress=False).metrics[-1]
    assert (last["epochs"], last["rate"]) == (TINY["epochs"], 4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"plain": {"start": 1}}, r"Declare it as tolman\.Rate"), ({"rat": 1}, "mean 'rate'")],
)
def test_a_dataclass_refuses_settings_that_it_cannot_take(settings, message):
    with pytest.raises(tolman.TolmanError, match=message):
        make_agent(f"{__name__}:Outer", settings)
