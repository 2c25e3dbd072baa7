import threading
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Sequence, Tuple
from gymnasium.vector import SyncVectorEnv

import tolman
from tests.tasks import Counter, vector_of

ACTIONS = {"episodes": 3, "track": {"action": "sum"}}


class Eager:
    """Takes the action 1 on its first step alone."""

    def __init__(self):
        self.reset()

    def reset(self):
        self.calls = 0

    def __call__(self, obs):
        self.calls += 1
        return int(self.calls == 1)

    def act(self, obs):
        return self(obs)


@pytest.mark.parametrize("env", [Counter, vector_of(Counter, "NextStep")])
@pytest.mark.parametrize("form", [lambda x: x, lambda x: x.act, partial])
def test_a_rule_is_reset_before_each_episode_and_follows_one_at_a_time(form, env):
    assert tolman.evaluate(form(Eager()), env, **ACTIONS).tracked["action"] == [1, 1, 1]


calls = 0


def first_call_only(obs):
    global calls
    calls += 1
    return int(calls == 1)


def test_episodes_that_run_at_once_do_not_share_a_global_that_the_rule_assigns():
    env = gymnasium.vector.SyncVectorEnv([Counter] * 3)
    assert tolman.evaluate(first_call_only, env, **ACTIONS).tracked["action"] == [1, 1, 1]


def test_a_rule_whose_reset_needs_arguments_begins_each_episode_as_it_was_given():
    class Needy(Eager):
        calls = 0

        def __init__(self):
            pass

        def reset(self, obs):
            raise AssertionError

    for rule in (Needy(), Needy().act):
        assert tolman.evaluate(rule, Counter, **ACTIONS).tracked["action"] == [1, 1, 1]
    (locked := Needy()).lock = threading.Lock()
    with pytest.raises(tolman.TolmanError, match=r"reset needs arguments.*default values"):
        tolman.evaluate(locked, Counter, **ACTIONS)


def test_a_rules_action_is_clipped_as_a_policys_is():
    class Pump(Counter):
        action_space = Box(0, 1, (1,))

        def step(self, action):
            return self.show(), float(action[0]), True, False, {}

    assert [tolman.evaluate(lambda _, x=x: [x], Pump, episodes=1).returns for x in (5, -1)] == [
        [1],
        [0],
    ]


def test_a_rule_that_ignores_the_mask_is_refused():
    with pytest.raises(tolman.TolmanError, match="chose 5, which the mask forbids"):
        tolman.evaluate(lambda obs: 5, "Taxi-v4", episodes=1)
    tolman.evaluate(lambda obs, mask: int(mask.argmax()), "Taxi-v4", episodes=1)


class Rising:
    """Takes the action 1 while the observation rises. It has state, and no `reset`."""

    last = 0

    def __call__(self, obs):
        has_risen, self.last = obs[0] > self.last, obs[0]
        return int(has_risen)


def rising():
    last = [0]

    def rule(obs):
        has_risen, last[0] = obs[0] > last[0], obs[0]
        return int(has_risen)

    return rule


@pytest.mark.parametrize("make", [Rising, rising])
def test_a_rule_with_state_and_no_reset_is_not_led_through_several_episodes_at_once(
    make, train, monkeypatch
):
    vector = vector_of(Counter, "NextStep")
    assert tolman.evaluate(make(), vector, **ACTIONS).tracked["action"] == [3, 3, 3]
    monkeypatch.setattr("tolman.envs.source.EnvSource.is_known_independent", True)
    run = train(Counter, steps=64, eval_every=64, against=make(), track={"action": "sum"})
    assert run.metrics[-1]["against_action"] == 3


def test_a_rule_is_never_asked_about_an_episodes_last_observation():
    env = SyncVectorEnv([partial(Counter, 2), partial(Counter, 5)])
    asked = []

    class Noting:
        def __deepcopy__(self, _):
            return self

        def __call__(self, obs):
            asked.append(int(obs[0]))
            return 0

    tolman.evaluate(Noting(), env, episodes=2)
    assert sorted(asked) == [0, 0, 1, 1, 2, 3, 4]


NOW = 1_760_000_001.25
TIME = Box(0, 4e9, (1,), np.float64)


@pytest.mark.parametrize(
    ("space", "given", "read"),
    [
        (TIME, np.array([NOW]), lambda x: x[0]),
        (Box(0, 4e9, (1,)), [NOW], lambda x: x[0]),
        (Dict(at=Tuple([Discrete(2), TIME])), {"at": (1, [NOW])}, lambda x: x["at"][1][0]),
        (Sequence(TIME, stack=True), np.array([[0], [NOW]]), lambda x: x[1, 0]),
        (Sequence(Dict(due=TIME)), ({"due": [NOW]},), lambda x: x[0]["due"][0]),
    ],
)
def test_a_rule_gets_the_environments_own_numbers(space, given, read):
    class Clock(Counter):
        observation_space = space

        def show(self):
            return given

    assert tolman.evaluate(lambda x: int(read(x) == NOW), Clock, **ACTIONS).means["action"] == 4
