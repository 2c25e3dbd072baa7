import copy
import gc
import itertools
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import greenlet
import numpy as np
import pytest
import simpy
from gymnasium.spaces import Box, Dict, Discrete

import tolman
from tests.tasks import policy_bytes
from tolman import TolmanError, TolmanWarning
from tolman.envs import Simulation
from tolman.envs.checker import gymnasium_complaints
from tolman.envs.source import EnvSource

SPACES = {"observation_space": Box(0, 100, (1,)), "action_space": Discrete(3)}


def make(model, **arguments):
    return Simulation(model, **SPACES | arguments)


def episode(env, action=1, **reset):
    """Each step's observation, reward, terminated and truncated."""
    env.reset(**reset)
    steps = []
    while not steps or not any(steps[-1][2:]):
        obs, *rest, _ = env.step(action)
        steps.append((obs.item(), *rest))
    return steps


def adding(decide, rng, options, fee=0):
    """It earns each action, after paying a fee."""
    total, earned = options.get("start", 0), -fee
    for _ in range(3):
        total += (earned := decide([total], reward=earned))
    return earned


def shop(decide, rng, options):
    def clerk(clock):
        served = 0.0
        while True:
            speed = decide([clock.now], served, mask=[True, True, clock.now > 2], info={"tired": 1})
            yield clock.timeout(rng.exponential(3 / (1 + speed)))
            served = 1 - 0.2 * speed

    (clock := simpy.Environment()).process(clerk(clock))
    clock.run(until=20)


def test_rewards_before_the_first_decision_and_after_the_last_are_counted():
    assert episode(make(adding, fee=10), 2) == [
        (2, -8, False, False),
        (4, 2, False, False),
        (4, 2, True, False),
    ]


def test_a_model_may_give_its_last_observation_and_say_that_time_ran_out():
    def model(decide, rng, options):
        return {"reward": decide([0]), "obs": [7], "truncated": True}

    assert episode(make(model)) == [(7, 1, False, True)]


def test_costs_before_the_first_decision_are_summed_but_readings_are_not():
    def model(decide, rng, options):
        info = {"late": 1, "bill": np.array(10.0), "heat": 300, "clock": (x for x in "")}
        decide([0], info=info)
        info["bill"] += 10
        decide([0], info=info | {"late": 2, "heat": 310})
        return {"info": {"late": 4}}

    options = {"limits": {"late": 9}, "track": {"bill": "sum", "heat": "max"}, "episodes": 2}
    means = tolman.evaluate(lambda obs: 0, partial(make, model), **options).means
    assert (means["late"], means["bill"], means["heat"]) == (7, 30, 310)


def test_an_episode_with_no_decision_still_counts():
    def model(decide, rng, options):
        return -5 if options.get("closed") else decide([40], mask=[1, 1, 0])

    assert episode(make(model), options={"closed": True}) == [(40, -5, True, False)]
    days = [{"closed": True}, {"closed": False}]
    result = tolman.evaluate(lambda obs, mask: 1, partial(make, model), scenarios=days)
    assert list(result.returns) == [-5, 1]


def test_a_scenarios_key_must_be_read_at_some_time_in_the_episode():
    def model(decide, rng, options):
        decide([0]), decide([0])
        return options.get("prize", 0)

    judge = partial(tolman.evaluate, lambda obs: 0, partial(make, model))
    assert list(judge(scenarios=[{"prize": 3}, {"prize": 4}]).returns) == [3, 4]
    with pytest.raises(TolmanError, match="never read 'price'"):
        judge(scenarios=[{"price": 3}])


def test_the_seed_gives_the_models_generator():
    def model(decide, rng, options):
        decide([0])
        return rng.random()

    assert episode(make(model), seed=5)[0][1] == np.random.default_rng(5).random()


def test_the_model_may_reuse_and_spoil_its_arrays():
    def model(decide, rng, options):
        obs = {"level": np.zeros(1, np.float32)}
        for obs["level"][0] in (1, 2):
            decide(obs)
        obs["level"][0] = np.nan

    env = make(model, observation_space=Dict(level=Box(0, 9)))
    seen = [env.reset()[0], env.step(0)[0], env.step(0)[0]]
    assert [x["level"].item() for x in seen] == [1, 2, 2]


def test_a_later_decision_with_no_mask_allows_everything():
    def model(decide, rng, options):
        return 10 * decide([0], mask=[1, 1, 0]) + decide([0])

    def greatest(obs, mask):
        return np.flatnonzero(mask)[-1]

    assert tolman.evaluate(greatest, partial(make, model), episodes=2).means["return"] == 12


def test_gymnasiums_checker_has_no_complaint():
    assert gymnasium_complaints(EnvSource.of(partial(make, shop))) == []


@pytest.mark.parametrize("in_simpy", [False, True])
def test_a_reset_a_close_and_forgetting_each_run_the_finally_blocks(in_simpy):
    ended = []

    def process(decide, clock):
        while True:
            with suppress(Exception):
                decide([0])
            yield clock.timeout(1)

    def model(decide, rng, options):
        try:
            (clock := simpy.Environment()).process(steps := process(decide, clock))
            clock.run() if in_simpy else list(steps)
        finally:
            ended.append(options["name"])

    env = make(model)
    env.reset(options={"name": "reset"}), env.step(0)
    env.reset(options={"name": "closed"}), env.close()
    env.reset(options={"name": "forgotten"})
    assert ended == ["reset", "closed"]
    del env
    gc.collect()
    assert ended == ["reset", "closed", "forgotten"]


def test_a_model_that_catches_everything_cannot_hang_a_reset():
    def model(decide, rng, options):
        for step in itertools.count():
            with suppress(BaseException):
                decide([step])

    (env := make(model)).reset()
    with pytest.warns(TolmanWarning, match="catches every exception"):
        env.reset()
    assert env.step(0)[0] == 1
    with pytest.warns(TolmanWarning, match="catches every exception"):
        env.close()


class Jam(Exception):
    def __init__(self, machine, minute):
        super().__init__(f"{machine} jammed at {minute}")


@pytest.mark.parametrize(("error", "depth"), [(KeyError("lathe"), 2), (Jam("lathe", 3), 0)])
def test_an_error_in_a_simpy_process_ends_at_the_users_own_line(error, depth):
    def process(decide, clock, depth):
        if depth:
            yield clock.process(process(decide, clock, depth - 1))
        decide([0])
        raise error

    def model(decide, rng, options):
        (clock := simpy.Environment()).process(process(decide, clock, depth))
        clock.run()

    (env := make(model)).reset()
    with pytest.raises(type(error), match="lathe") as caught:
        env.step(0)
    assert traceback.extract_tb(caught.tb)[-1].line == "raise error"
    with pytest.raises(TolmanError, match="call reset"):
        env.step(0)
    assert env.reset()[0] == 0


def test_any_thread_may_begin_an_episode_but_only_that_one_may_step_it():
    ended = []

    def model(decide, rng, options):
        try:
            return adding(decide, rng, options)
        finally:
            ended.append(options.get("start"))

    (env := make(model)).reset(options={"start": 50})
    with ThreadPoolExecutor(1) as thread:
        with pytest.raises(TolmanError, match="in the thread that began the episode"):
            thread.submit(env.step, 0).result()
        assert env.step(1)[0] == 51
        assert thread.submit(episode, env).result() == episode(env)
    assert 50 in ended


def test_the_model_and_its_caller_may_use_greenlets_themselves():
    def model(decide, rng, options):
        return greenlet.greenlet(adding).switch(decide, rng, options)

    env = make(model)
    greenlet.greenlet(env.reset).switch()
    assert [greenlet.greenlet(env.step).switch(2)[1:3] for _ in range(3)][-1] == (2, True)


def test_a_copy_of_a_running_environment_begins_anew_and_leaves_it_alone():
    (env := make(adding)).reset()
    env.step(2)
    with pytest.raises(TolmanError, match="cannot be copied"):
        (twin := copy.deepcopy(env)).step(0)
    assert episode(twin) == episode(make(adding))
    assert env.step(2)[0] == 4


def generator(decide, rng, options):
    yield


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (lambda decide, *_: 0, {}, "without calling decide"),
        (lambda decide: 0, {}, r"model\(decide, rng, options\)"),
        (generator, {}, "as a SimPy process does"),
        (adding, {"fees": 1}, "Did you mean 'fee'"),
        (adding, {"action_space": 3}, "gymnasium.spaces"),
        (lambda decide, *_: {"served": decide([0])}, {}, "Figures of your own go in its info"),
        (lambda decide, *_: (decide([0]), 1), {}, "Return the reward since"),
        (lambda decide, *_: {"truncated": decide([0])}, {}, "truncated without obs"),
        (lambda decide, *_: decide([0]) + decide([0], mask=[1] * 3), {}, "first decision"),
        (lambda decide, *_: decide([0], info=3), {}, "Give a dictionary"),
    ],
)
def test_a_mistake_is_named(model, arguments, message):
    with pytest.raises(TolmanError, match=message):
        episode(make(model, **arguments))


@pytest.mark.slow
def test_workers_and_a_resume_give_the_same_policy(tmp_path):
    env, agent = partial(make, shop), tolman.PPO(num_envs=4, rollout_steps=16, paired_copies=2)
    train = partial(tolman.train, agent, env, steps=192, track={"tired": "sum"})
    whole = train(out=tmp_path / "whole", workers=2)
    stopped = train(out=tmp_path / "stopped", callback=lambda now: now.stop())
    assert stopped.steps < whole.steps
    assert policy_bytes(tolman.resume(stopped.path, env=env, callback=False)) == policy_bytes(whole)
