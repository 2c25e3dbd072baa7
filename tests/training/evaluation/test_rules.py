from functools import partial

import pytest

import tolman
from tests.tasks import Counter, vector_of
from tolman import TolmanWarning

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


def test_a_reset_that_cannot_be_called_is_warned_of():
    class Needy(Eager):
        calls = 0

        def __init__(self):
            pass

        def reset(self, obs):
            raise AssertionError

    with pytest.warns(TolmanWarning, match="reset needs arguments"):
        assert tolman.evaluate(Needy(), Counter, **ACTIONS).tracked["action"] == [1, 0, 0]
