import logging
import os
import shutil
import signal
from dataclasses import dataclass

import jax
import numpy as np
import pandas as pd
import pytest

import tolman
from examples import torsos
from tests.tasks import TINY, Counter, Growing, altered, curve, policy_bytes
from tolman import TolmanError, TolmanWarning
from tolman.agents import AGENTS
from tolman.training.setup.presets import preset_file
from tolman.training.storage.folder import Folder


def test_a_run_is_a_folder_and_reports_its_true_steps(train):
    run = train("CartPole-v1", steps=200, eval_every=100, checkpoint_every=0)
    names = {path.name for path in run.path.iterdir()} - {".lock"}
    assert names == {
        "best.npz",
        "checkpoints",
        "config.toml",
        "curve.png",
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
    with pytest.warns(TolmanWarning, match="had a callback"):
        resumed = tolman.resume((tmp_path / "a").rename(tmp_path / "moved"), progress=False)
    whole = train(env, steps=512, eval_every=200)
    assert policy_bytes(resumed) == policy_bytes(whole)
    assert curve(resumed) == curve(whole)


def test_the_resume_command_suits_cmd_as_well_as_a_posix_shell():
    for name, word in {"runs/a": "runs/a", "Jo's runs": '"Jo\'s runs"', "$a b": "'$a b'"}.items():
        assert Folder(name).resume_command == f"tolman resume {word}"


def test_a_damaged_checkpoint_falls_back_and_no_row_repeats(train):
    run = train("CartPole-v1", checkpoint_every=0)
    before = policy_bytes(run), curve(run)
    max((run.path / "checkpoints").iterdir()).write_bytes(b"torn")
    with pytest.warns(TolmanWarning, match="checkpoint before it"):
        tolman.resume(run.path, progress=False)
    assert (policy_bytes(run), curve(run)) == before


def test_more_steps_extend_a_run_and_revive_its_schedule(train):
    run = train("CartPole-v1")
    with pytest.warns(TolmanWarning, match="already taken 256"):
        tolman.resume(run.path)
    assert tolman.resume(run.path, steps=512, progress=False).steps == run.config["steps"] == 512
    assert run.metrics[4]["learning_rate"] == pytest.approx(5e-4)


def test_a_resume_that_is_not_exact_says_so(train):
    with pytest.warns(TolmanWarning, match="not exact"):
        assert tolman.resume(train(Growing).path, steps=320, progress=False).steps == 320


def test_a_run_is_never_overwritten_or_trained_twice_at_once(train, tmp_path):
    def intrude(_):
        with pytest.raises(TolmanError, match="Another process"):
            tolman.resume(tmp_path / "a")

    run = train(Counter, out=tmp_path / "a", callback=intrude)
    before = policy_bytes(run)
    with pytest.raises(TolmanError, match="tolman resume"):
        train(Counter, out=run.path, seed=1)
    assert policy_bytes(run) == before


def test_without_out_runs_are_numbered_and_a_refused_one_leaves_nothing(
    train, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(TolmanError, match="validation environment"):
        train(Counter, out=None, eval_env="Acrobot-v1", eval_every=10)
    names = [str(train(Counter, out=None).path) for _ in range(2)]
    assert names == ["runs/ppo-Counter-1", "runs/ppo-Counter-2"]


@pytest.mark.parametrize("out", ["runs/ppo-wander-1", None])
def test_an_environment_that_changes_directory_does_not_move_its_run(
    train, tmp_path, monkeypatch, out
):
    def wander():
        os.chdir(tmp_path / "models")
        return Counter()

    (tmp_path / "models").mkdir()
    monkeypatch.chdir(tmp_path)
    run = train(wander, steps=64, out=out)
    assert run.path == tmp_path / "runs/ppo-wander-1"
    os.chdir(tmp_path)
    run = tolman.resume("runs/ppo-wander-1", env=wander, steps=128, progress=False)
    assert tolman.open_run(run.path).steps == 128
    (tmp_path / "models").rmdir()
    assert run.path == tmp_path / "runs/ppo-wander-1"


def test_validation_has_its_own_arguments_and_can_stop_the_run(train):
    options = {"env_args": {"pay": 2.0}, "eval_env_args": {"length": 10}, "eval_every": 128}
    run = train(Counter, steps=10_000, target_return=20, **options)
    last = run.metrics[-1]
    assert (run.steps, last["episode_return"], last["eval_return"]) == (128, 8, 20)
    assert tolman.open_run(run.path).evaluate(2, env_args={"pay": 1}).returns == [10, 10]


def test_best_by_keeps_the_policy_with_the_best_tracked_value(train, tmp_path):
    scores, seen = iter([1.0, 5.0, 2.0, 3.0]), []

    def judge():
        info = {"time": next(scores)}
        return altered(lambda *result: (*result[:4], info))()

    options = {"eval_every": 64, "eval_episodes": 1, "track": {"time": "max"}, "best_by": "time"}
    run = train(Counter, eval_env=judge, callback=seen.append, **options)
    assert [(row["episode_time"], row["eval_time"]) for row in run.metrics] == [
        (4, x) for x in (1, 5, 2, 3)
    ]
    best = tolman.load(run.export(tmp_path / "best.npz", which="best"))
    np.testing.assert_equal(best.policy.params, seen[1].actor.policy.params)


def test_a_tracked_key_that_never_comes_gets_a_warning(train):
    with pytest.warns(TolmanWarning, match="'proft'"):
        train(Counter, track={"proft": "sum"})


@pytest.mark.parametrize("workers", [0, 1])
def test_a_callback_logs_stops_and_sets_a_curriculum_that_survives_a_resume(train, workers):
    def curriculum(progress):
        progress.log(level=progress.steps // 64)
        progress.set_env(pay=3.0)
        progress.stop()

    run = train(Counter, env_args={"length": 20}, callback=curriculum, workers=workers)
    assert (run.steps, run.metrics[0]["level"]) == (64, 1)
    # The episodes under way keep their pay, so each environment has 20, 20, 60 by step 64.
    assert tolman.resume(run.path, progress=False).metrics[1]["episode_return"] == pytest.approx(
        100 / 3
    )


def test_set_env_refuses_an_unknown_attribute(train):
    with pytest.raises(TolmanError, match="Did you mean 'length'"):
        train(Counter, callback=lambda progress: progress.set_env(lenght=3))


def priced(prices, shape, note):
    assert (type(shape), note) == (tuple, None)
    return Counter(pay=prices["price"].sum())


def test_arguments_that_toml_cannot_hold_must_be_given_again(train):
    prices = pd.DataFrame({"price": [1.0, 2.0]})
    run = train(priced, env_args={"prices": prices, "shape": (2, 3), "note": None})
    assert run.evaluate(1).returns == [12]
    with pytest.raises(TolmanError, match=r"env_args\['prices'\] was a DataFrame"):
        tolman.resume(run.path, steps=320)
    assert (
        tolman.resume(run.path, steps=320, env_args={"prices": prices}, progress=False).steps == 320
    )


def test_an_environment_with_no_importable_name_must_be_given_again(train):
    path = train(lambda: Counter()).path
    with pytest.raises(TolmanError, match=r"env=\.\.\."):
        tolman.resume(path, steps=320)
    assert tolman.open_run(path).evaluate(1, env=Counter).returns == [4]


@pytest.mark.parametrize("name", ["FLAX", "EQUINOX", "RUNTIME"])
def test_a_custom_torso_trains_resumes_and_loads_only_with_its_code(train, name):
    torso, seen = getattr(torsos, name), []
    setting = "examples.torsos:FLAX" if name == "FLAX" else torso
    with pytest.warns(TolmanWarning, match="will need your torso"):
        path = train("CartPole-v1", tolman.PPO(**TINY, torso=setting), callback=seen.append).path
    with pytest.warns(TolmanWarning, match="will need your torso"):
        run = tolman.resume(path, steps=320, progress=False)
    with pytest.raises(TolmanError, match="torso="):
        tolman.load(path)
    actor = tolman.load(path, torso=torso)
    first, last = (x.policy.params["weights"]["torso"] for x in (seen[0].actor, actor))
    assert not any(map(np.array_equal, first, last))
    assert run.evaluate(2).returns == tolman.evaluate(actor.act, "CartPole-v1", episodes=2).returns


@pytest.mark.parametrize("env", ["Pendulum-v1", "tolman/Pendulum-v1"])
def test_nothing_compiles_after_the_second_iteration(train, env, caplog):
    counts = []
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        train(env, steps=640, callback=lambda _: counts.append(caplog.text.count("Compiling")))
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


def test_a_run_without_its_checkpoints_is_not_started_again(train):
    run = train(Counter)
    shutil.rmtree(run.path / "checkpoints")
    with pytest.raises(TolmanError, match="lost its checkpoints"):
        tolman.resume(run.path, steps=512)
    assert run.steps == 256


def test_a_resume_records_its_changes_and_the_same_class_keeps_its_arguments(train):
    path = train(Counter, env_args={"length": 9, "pay": 2.0}).path
    tolman.resume(path, steps=320, env_args={"pay": 3.0}, progress=False)
    assert tolman.open_run(path).evaluate(1, env=Counter).returns == [27]
    with pytest.warns(TolmanWarning, match="not given to this other"):
        assert tolman.open_run(path).evaluate(1, env=Growing).lengths == [4]
    namesake = type("Counter", (Counter,), {"__module__": "another"})
    with pytest.warns(TolmanWarning, match="not given to this other"):
        assert tolman.open_run(path).evaluate(1, env=namesake).lengths == [4]
    assert tolman.open_run(path).evaluate(1, env=Counter(5)).returns == [5]
    recorded = (path / "config.toml").read_text()
    for gone in "__main__", "moved_away":
        (path / "config.toml").write_text(recorded.replace("tests.tasks", gone))
        assert tolman.open_run(path).evaluate(1, env="tests.tasks:Counter").returns == [27]


def test_a_large_argument_is_recorded_by_name(train):
    run = train(lambda table: Counter(), env_args={"table": [[0.123456789] * 96] * 900})
    assert run.config["env_args"] == {"table": {"$python": "list"}}
