import logging
import os
import signal
from dataclasses import dataclass

import jax
import numpy as np
import pytest

import tolman
from examples import torsos
from tests.tasks import TINY, Counter, Growing, curve, policy_bytes
from tolman import TolmanError, TolmanWarning
from tolman.agents import AGENTS
from tolman.training.settings.presets import preset_file


def test_a_run_is_a_folder_and_reports_its_true_steps(train):
    run = train("CartPole-v1", steps=200, eval_every=100, checkpoint_every=0)
    names = {path.name for path in run.path.iterdir()} - {".lock"}
    assert names == {
        "best.npz",
        "checkpoints",
        "config.toml",
        "curve.png",
        "verdict.json",
        "metrics.jsonl",
        "policy.npz",
    }
    assert len(list((run.path / "checkpoints").iterdir())) == 2
    assert run.steps == 256
    assert ["eval_return" in row for row in run.metrics] == [False, True, False, True]
    assert run.metrics[-1].keys() >= {"kl", "entropy", "clip_fraction", "explained_variance"}


@pytest.mark.parametrize("env", ["CartPole-v1", "tolman/CartPole-v1"])
def test_the_seed_alone_decides_the_policy(train, env):
    first = policy_bytes(train(env))
    assert first == policy_bytes(train(env, eval_every=64, checkpoint_every=0))
    assert first != policy_bytes(train(env, seed=1))


def test_workers_give_the_same_policy(train):
    assert policy_bytes(train("CartPole-v1", workers=2)) == policy_bytes(train("CartPole-v1"))


@pytest.mark.parametrize("env", ["CartPole-v1", "tolman/CartPole-v1"])
def test_ctrl_c_saves_and_resuming_matches_an_unbroken_run(train, tmp_path, env, capsys):

    def interrupt(progress):
        if progress.steps == 128:
            os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        train(env, steps=512, eval_every=200, callback=interrupt, out=tmp_path / "a")
    assert f"tolman resume {(tmp_path / 'a').as_posix()}" in capsys.readouterr().err
    moved = (tmp_path / "a").rename(tmp_path / "moved")
    with pytest.raises(TolmanError, match=r"had a callback.*--no-callback"):
        tolman.resume(moved)
    resumed = tolman.resume(moved, callback=False, progress=False)
    assert resumed.config["record"]["callback"] is False
    whole = train(env, steps=512, eval_every=200)
    assert policy_bytes(resumed) == policy_bytes(whole)
    assert curve(resumed) == curve(whole)


def test_more_steps_extend_a_run_and_revive_its_schedule(train):
    run = train("CartPole-v1")
    with pytest.warns(TolmanWarning, match="already taken 256"):
        tolman.resume(run.path)
    assert tolman.resume(run.path, steps=512, progress=False).steps == run.config["steps"] == 512
    assert run.metrics[4]["learning_rate"] == pytest.approx(5e-4)


def test_a_resume_can_give_scenarios_to_a_run_that_had_none(train):
    run = train("CartPole-v1", eval_every=None)
    assert run.config["eval_budget"] == 0.2
    resumed = tolman.resume(run, steps=320, scenarios=[{"low": -0.1}, {"low": 0.0}], progress=False)
    assert (resumed.config["eval_episodes"], "eval_budget" in resumed.config) == (2, False)
    assert len(tolman.open_run(run.path).evaluate().returns) == 2


def test_a_resume_refuses_data_that_it_would_not_use(train):
    with pytest.raises(TolmanError, match="can take no other data"):
        tolman.resume(train(Counter), steps=320, data="more.csv")


def test_a_long_run_has_a_curve_while_it_trains_and_when_its_callback_stops_it(train, tmp_path):
    on_disk = []

    def watch(progress):
        on_disk.append([row["steps"] for row in tolman.open_run(tmp_path / "a").metrics])
        if progress.steps == 256:
            progress.stop()

    run = train(Counter, steps=10**9, callback=watch, checkpoint_every=0, out=tmp_path / "a")
    assert on_disk == [[], [64], [64, 128], [64, 128, 192]]
    assert [row["steps"] for row in run.metrics] == [64, 128, 192, 256]


def test_a_resume_that_is_not_exact_says_so(train):
    with pytest.warns(TolmanWarning, match="not exact"):
        assert tolman.resume(train(Growing).path, steps=320, progress=False).steps == 320


@pytest.mark.parametrize(
    "name", ["RUNTIME", *(pytest.param(x, marks=pytest.mark.slow) for x in ("FLAX", "EQUINOX"))]
)
def test_a_custom_torso_trains_resumes_and_loads_only_with_its_code(train, name):
    torso, seen = getattr(torsos, name), []
    setting = "examples.torsos:FLAX" if name == "FLAX" else torso
    with pytest.warns(TolmanWarning, match="will need your torso"):
        path = train("CartPole-v1", tolman.PPO(**TINY, torso=setting), callback=seen.append).path
    with pytest.warns(TolmanWarning, match="will need your torso"):
        run = tolman.resume(path, steps=320, callback=False, progress=False)
    with pytest.raises(TolmanError, match="torso="):
        tolman.load(path)
    actor = tolman.load(path, torso=torso)
    first, last = (x.policy.params["weights"]["torso"] for x in (seen[0].actor, actor))
    assert not any(map(np.array_equal, first, last))
    assert run.evaluate(2).returns == tolman.evaluate(actor.act, "CartPole-v1", episodes=2).returns


@pytest.mark.parametrize("env", ["CartPole-v1", "tolman/CartPole-v1"])
def test_nothing_compiles_after_the_second_iteration(train, env, caplog):
    counts, unshared = [], tolman.PPO(**TINY, gamma=0.9)
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        train(
            env,
            unshared,
            steps=640,
            callback=lambda _: counts.append(caplog.text.count("Compiling")),
        )
    assert 0 < counts[1] == counts[-1]


@dataclass(frozen=True)
class Idle:
    """An agent from outside the package, which only counts rewards."""

    num_envs: int = 2
    rollout_steps: int = 8
    poison: float = 0.0

    def init(self, key, spaces):
        return tolman.PPO().init(key, spaces).model.policy, 0.0

    def policy(self, state, clock):
        return state[0]

    def learn(self, state, rollout, key, clock):
        total = state[1] + rollout.outcome.reward.sum() + self.poison
        return (state[0], total), {"total": total}


def test_an_agent_of_ones_own_trains_and_resumes_from_its_folder(train):
    path = train(Counter, Idle(rollout_steps=4), steps=16).path
    assert [x["total"] for x in tolman.resume(path, steps=24, progress=False).metrics] == [
        8,
        16,
        24,
    ]


def test_nan_from_learning_stops_the_run_unsaved(train, tmp_path):
    with pytest.raises(TolmanError, match=r"total NaN.*learning_rate or max_kl"):
        train(Counter, Idle(poison=np.nan), out=tmp_path / "a")
    assert [path.stem for path in (tmp_path / "a").rglob("*.npz")] == ["step-000000000000"]


def test_every_preset_is_valid_and_reaches_its_environment():
    for name, kind in AGENTS.items():
        for settings in preset_file(name).get("defaults", {}).values():
            kind(**settings)
        for entry in preset_file(name)["tuned"]:
            for env in entry["envs"]:
                agent = tolman.preset(name, "ALE/Pong-v5" if env == "atari" else env)
                assert agent == agent.replace(**entry["settings"])
