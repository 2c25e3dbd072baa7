"""Which policy a run chooses, and its verdict. The policies here are scripted, and learn
nothing."""

import json
from dataclasses import dataclass

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box

import tolman
from tests.markets import Market, always
from tests.tasks import TINY
from tolman.cli import main
from tolman.core.random_streams import Stream, first_episode_seed
from tolman.runtime.trees import tree_map

VALIDATION = first_episode_seed(0, Stream.VALIDATION)


@dataclass(frozen=True)
class Scripted:
    """After its iteration number `i`, its policy always takes the action `actions[i]`."""

    actions: tuple[float, ...]
    num_envs: int = 1
    rollout_steps: int = 50

    def init(self, key, spaces):
        return tolman.nets.make_policy(key, spaces, hidden=(2,)), np.int32(-1)

    def policy(self, state, clock):
        return state[0]

    def deployed(self, state):
        action = np.float32(self.actions[int(state[1])])
        return state[0].with_params(
            weights=tree_map(
                lambda x: np.full(x.shape, action * (x.shape == (1,)), x.dtype),
                state[0].params["weights"],
            )
        )

    def learn(self, state, rollout, key, clock):
        return (state[0], state[1] + 1), {}


class Dial(gymnasium.Env):
    """One step that earns its action, and wears by as much. It notes the seeds that it is given."""

    observation_space = action_space = Box(-1, 1, (1,))
    lucky = None
    """An action that earns 5 more in the ten validation episodes, and in no others."""

    def __init__(self, **attributes):
        vars(self).update(attributes)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seed, self.price = seed, (options or {}).get("price", 1)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        is_lucky = 0 <= self.seed - VALIDATION < 10 and round(float(action[0]), 3) == self.lucky
        reward = self.price * float(action[0]) * self.np_random.uniform(0.9, 1.1) + 5 * is_lucky
        return np.zeros(1, np.float32), reward, True, False, {"wear": float(action[0])}


def half(obs):
    return [0.5]


@pytest.fixture
def scripted(train):
    def scripted(*actions, **options):
        usual = {"steps": 50 * len(actions), "eval_every": 50, "eval_episodes": 10}
        return train(Dial, Scripted(actions), **usual | options)

    return scripted


def action_of(actor):
    return round(float(actor.act(np.zeros(1))[0]), 3)


def test_everything_takes_the_chosen_policy_unless_the_latest_is_asked_for(scripted, tmp_path):
    run = scripted(0.2, 0.8, 0.4)
    for which, action in ((None, 0.8), ("latest", 0.4)):
        actors = run.actor(which), tolman.load(run.path, which=which)
        exported = tolman.load(run.export(tmp_path / "shipped.npz", which))
        assert [action_of(x) for x in (*actors, exported)] == [action] * 3
        assert run.evaluate(20, which=which).mean_return == pytest.approx(action, rel=0.05)
        found = tolman.compare(run, which=which, against=half, episodes=20)
        scores = found.rows[0]["iqm"]["value"], found.against[0]["mean"]
        assert scores == pytest.approx((action, action), rel=0.05)
    assert tolman.evaluate(run, Dial).mean_return == pytest.approx(0.8, rel=0.05)
    assert run.verdict is None
    with pytest.raises(SystemExit, match="0"):
        main(["export", str(run.path), "--out", str(tmp_path / "last.npz"), "--latest"])
    assert action_of(tolman.load(tmp_path / "last.npz")) == 0.4


def test_a_lucky_evaluation_does_not_win(scripted):
    run = scripted(0.2, 0.8, 0.4, env_args={"lucky": 0.2})
    assert run.metrics[0]["eval_return"] > 5
    assert action_of(run.actor()) == 0.8


def test_the_choice_follows_best_by_and_outlasts_a_resume(scripted):
    run = scripted(0.4, 0.2, 0.9, 0.3, steps=100, track={"wear": "max"}, best_by="-wear")
    resumed = tolman.resume(run, steps=200, progress=False)
    assert (action_of(resumed.actor()), action_of(resumed.actor("latest"))) == (0.2, 0.3)


def test_the_best_policy_within_the_limits_is_chosen(scripted, tmp_path):
    run = scripted(0.2, 0.6, 0.9, limits={"wear": 0.7})
    assert action_of(tolman.load(run.export(tmp_path / "shipped.npz"))) == 0.6


@pytest.mark.parametrize(("action", "verdict"), [(0.8, "win"), (0.5, "unclear"), (0.2, "loss")])
def test_the_verdict_is_that_of_the_chosen_policy_and_is_stored(scripted, action, verdict):
    run = scripted(action, 0.1, against=half)
    assert run.verdict == tolman.open_run(run.path).verdict == verdict


def test_the_episodes_that_chose_do_not_judge(scripted):
    run = scripted(0.4, against=half, env_args={"lucky": 0.4})
    assert run.metrics[-1]["difference_low"] > 4
    assert run.verdict == "loss"


def test_a_run_must_beat_all_its_rivals_and_resumes_with_them(scripted, capsys):
    rivals = {"half": f"{__name__}:half", "full": lambda _: [1.0]}
    run = scripted(0.8, 0.8, steps=50, against=rivals, progress=True)
    assert "A win: the policy beats the half" in capsys.readouterr().err
    assert (run.verdict, run.metrics[-1]["against_return"]) == ("loss", pytest.approx(1, abs=0.1))
    with pytest.raises(tolman.TolmanError, match=r"against\['full'\] was a function"):
        tolman.resume(run.path, steps=100, agent=Scripted((0.8, 0.8)))
    assert tolman.resume(run, steps=100, against={"half": half}, progress=False).verdict == "win"


def test_scenarios_are_shared_out_between_choosing_and_judging(scripted):
    run = scripted(
        0.8, 0.2, against=half, scenarios=[{"price": x} for x in range(20, 40)], eval_episodes=20
    )
    result = run.evaluate()
    assert (run.verdict, len(result.returns), result.difference.episodes) == ("win", 20, 10)
    assert "chosen on 10 of the scenarios" in repr(result)
    assert run.evaluate(which="latest").difference.episodes == 20


def test_a_few_scenarios_that_chose_give_no_verdict(scripted):
    run = scripted(
        0.8, 0.2, against=half, scenarios=[{"price": x} for x in range(20, 28)], eval_episodes=8
    )
    assert run.verdict == run.evaluate().difference.verdict == "unclear"
    assert (
        "10 different scenarios" in json.loads((run.path / "verdict.json").read_text())["sentence"]
    )


def test_a_resume_with_other_scenarios_chooses_on_those(scripted):
    run = scripted(0.8, 0.2, 0.5, steps=100, scenarios=[{"price": 1}], eval_episodes=1)
    tolman.resume(run, steps=150, scenarios=[{"price": -1}], progress=False)
    assert action_of(run.actor()) == 0.2


def test_a_run_that_is_stopped_in_its_verdict_resumes_to_it(scripted, tmp_path):
    def failing(obs):
        failing.calls += 1
        return [0.5 / (failing.calls < 50)]

    failing.calls = 0
    with pytest.raises(ZeroDivisionError):
        scripted(0.8, 0.2, against=failing, out=tmp_path / "a")
    run = tolman.resume(tmp_path / "a", against=half, agent=Scripted((0.8, 0.2)), progress=False)
    assert (run.verdict, run.steps, action_of(run.actor())) == ("win", 100, 0.8)


def test_a_policy_whose_episodes_never_end_is_chosen_only_if_it_earns_more(train, monkeypatch):
    class Endless(Dial):
        """The action 0.5 or -0.5 goes on for ever."""

        def step(self, action):
            obs, reward, *_ = super().step(action)
            return obs, reward, abs(action[0]) != 0.5, False, {}

    monkeypatch.setattr("tolman.training.settings.options._LEAST_PATIENCE", 1)
    for last, chosen in ((0.5, 0.5), (-0.5, 0.8)):
        with pytest.warns(tolman.TolmanWarning, match="no return"):
            run = train(Endless, Scripted((0.8, last)), steps=100, eval_every=50)
        assert ("eval_return" in run.metrics[-1], action_of(run.actor())) == (False, chosen)


class Diary(Market):
    """It takes its days in order. The first five pay 100 for each sale, and later ones cost 1."""

    day = 0

    def reset(self, *, seed=None, options=None):
        self.day += 1
        return super().reset(options={"price": (100 if self.day <= 5 else -1) - self.day / 1000})


@pytest.mark.filterwarnings("ignore:.*keeps state across resets")
def test_days_that_come_in_order_do_not_both_choose_and_judge(train):
    agent = tolman.PPO(**TINY, learning_rate=0.0)
    run = train(Diary, agent, steps=1280, eval_every=None, eval_episodes=5, against=always)
    assert run.evaluate(5).difference.mean < -90
    assert run.verdict == "win"
