import shutil
import warnings
from dataclasses import replace

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from gymnasium.spaces import Box, Dict

import tolman
from benchmarks.plants import Heater, logged_episodes, logged_table
from tests.logs import SMALL, Kiln, habit
from tests.tasks import Counter, curve, policy_bytes
from tolman import TolmanError, TolmanWarning
from tolman.cli import main
from tolman.judging.estimator import LogJudge, reason_for_doubt, reason_for_thinness
from tolman.judging.players import PolicyPlayer
from tolman.training.storage.folder import Folder
from tolman.training.validation import metrics_of

pytestmark = pytest.mark.filterwarnings("ignore:No action_space")

DQN = {"hidden": (8,), "replay_size": 1000, "warmup_steps": 0, "num_envs": 2}


@pytest.fixture(scope="module")
def log():
    return tolman.record(habit, Kiln, episodes=600, noise=0.5)


@pytest.fixture(scope="module")
def learned(log, tmp_path_factory):
    out = tmp_path_factory.mktemp("learned")
    return tolman.train(tolman.IQL(**SMALL), data=log, steps=1000, out=out, progress=False)


def shop(rows=400):
    """Its owner sells ice when it is sunny, and orders 500 or, if it is cheap, 2000."""
    rng = np.random.default_rng(0)
    sky, price = rng.choice(["sun", "rain"], rows), rng.choice([40.0, 80.0], rows)
    actions = {
        "sell": np.where(sky == "sun", "ice", "tea"),
        "order": np.where(price < 60, 2000, 500),
    }
    return pd.DataFrame({"sky": sky, "price": price, **actions, "profit": rng.random(rows)})


def test_iql_beats_its_log_and_the_estimate_is_near_the_truth(learned, log):
    last, played = learned.metrics[-1], learned.evaluate(env=Kiln, against=habit)
    assert played.mean_return > 1.7
    assert played.against.mean_return == pytest.approx(1, abs=0.15)
    assert last["eval_return"] == pytest.approx(played.mean_return, abs=0.15)
    assert last["eval_logged_return"] == pytest.approx(log.returns.mean(), abs=0.15)
    assert last["eval_uncovered"] < 0.1
    assert 0 < last["eval_disagreement"] < 0.15
    assert (last["steps"], last["recorded_steps"]) == (1000, 960)
    with pytest.raises(TolmanError, match="from data alone"):
        learned.evaluate()


def test_a_policy_that_leaves_the_data_gets_no_estimate(learned):
    narrow = tolman.record(habit, Kiln, episodes=120)
    judge = LogJudge(narrow, 0.99, 0)
    result = judge.play(PolicyPlayer(learned.actor().policy))
    assert "acts outside what the data covers" in judge.doubt(result)
    assert {"eval_return", "eval_dropped_episodes"}.isdisjoint(metrics_of(result))


def test_a_loop_with_few_moves_or_with_a_memory_supports_no_estimate(log):
    assert "too little exploration" in reason_for_thinness(logged_episodes(Heater, 2000))
    dithered = logged_table(Heater, 2000)
    dithered["op"] += np.random.default_rng(0).normal(size=2000)
    options = {"observation": "pv,sp", "action": "op", "action_space": Heater().action_space}
    episodes = tolman.read_episodes(dithered, reward=Heater.reward, **options)
    assert "depend on the past" in reason_for_thinness(episodes)
    assert reason_for_thinness(log) is None


@pytest.mark.parametrize(("apart", "is_doubted"), [(2, False), (40, True)])
def test_an_estimate_is_doubted_if_its_critics_differ_by_more_than_the_episodes(apart, is_doubted):
    tracked = {"logged_return": [90, 110], "uncovered": [0, 0], "disagreement": [apart] * 2}
    doubt = reason_for_doubt(tolman.Evaluation([95, 115], [9, 9], tracked))
    assert ("differ by 40." in doubt) if is_doubted else doubt is None


def test_a_moved_run_resumes_exactly_without_its_data(learned, log, tmp_path):
    def stop(progress):
        if progress.steps == 300:
            raise KeyboardInterrupt

    options = {"data": log, "steps": 1000, "progress": False}
    with pytest.raises(KeyboardInterrupt):
        tolman.train(tolman.IQL(**SMALL), out=tmp_path / "a", callback=stop, **options)
    moved = shutil.move(tmp_path / "a", tmp_path / "b")
    resumed = tolman.resume(moved, callback=lambda _: None, progress=False)
    assert policy_bytes(resumed) == policy_bytes(learned)
    assert curve(resumed) == curve(learned)


def test_a_table_is_cloned_from_the_command_line_and_served_in_its_own_words(tmp_path, capsys):
    shop().to_csv(tmp_path / "shop.csv")
    (tmp_path / "run.toml").write_text(
        f"data = '{tmp_path / 'shop.csv'}'\nhidden = [16]\nlearning_rate = 0.01\n"
        "[data_args]\nobservation = ['sky', 'price']\nreward = 'profit'\n"
    )
    flags = ["--data-arg", "action=sell,order", "--steps", "200", "--eval-every", "0"]
    with pytest.raises(SystemExit, match="0"):
        main(
            ["train", "auto", "--config", f"{tmp_path}/run.toml", "--out", f"{tmp_path}/a", *flags]
        )
    assert "always acts alike" in capsys.readouterr().err
    actor = tolman.load(tmp_path / "a")
    assert actor.act({"sky": "sun", "price": 41}) == {"sell": "ice", "order": 2000}
    assert actor.act({"sky": "rain", "price": 79}) == {"sell": "tea", "order": 500}
    with pytest.raises(TolmanError, match=r"is 'fog'.*one of 'rain', 'sun'"):
        actor.act({"sky": "fog", "price": 79})
    with pytest.warns(TolmanWarning, match=r"index in its list.*\['ice', 'tea'\]"):
        graph = tolman.open_run(tmp_path / "a").export(tmp_path / "a.onnx")
    inputs = {"obs.sky": np.array([1]), "obs.price": np.float32([41])}
    found = onnxruntime.InferenceSession(graph).run(["action.sell", "action.order"], inputs)
    assert np.ravel(found).tolist() == [0, 2000]


def test_recorded_steps_enter_the_replay_before_the_collected_ones(train):
    columns = {name: [10.0, 11, 12, 20, 21, 22] for name in "abcd"}
    table = pd.DataFrame(columns).assign(episode=[1] * 3 + [2] * 3, action=1, reward=range(6))
    data = tolman.read_episodes(table, observation="a,b,c,d")
    run = train(Counter, tolman.DQN(**DQN), data=data, steps=64)
    arrays = Folder(run.path).load_checkpoint().content["agent"]
    seen = arrays[".replay.ring.observations.obs"][:5, :, 0]
    assert seen.T.tolist() == [[10, 11, 12, 0, 1], [20, 21, 22, 0, 1]]
    assert arrays[".replay.ring.transitions.reward"][:2].T.tolist() == [[0, 1], [3, 4]]
    assert run.steps == 64
    whole = train(Counter, tolman.DQN(**DQN, learning_rate=1e-3), data=data, steps=128)
    part = train(
        Counter,
        tolman.DQN(**DQN, learning_rate=1e-3),
        data=data,
        steps=128,
        callback=tolman.Progress.stop,
    )
    with warnings.catch_warnings(action="ignore"):
        assert policy_bytes(
            tolman.resume(part.path, callback=False, progress=False)
        ) == policy_bytes(whole)


@pytest.mark.parametrize(
    ("agent", "env", "options", "message"),
    [
        ("auto", None, {"data": None}, "Give an environment"),
        ("bc", Kiln, {"data": None}, "learns from recorded episodes"),
        ("sac", None, {}, "needs an environment"),
        ("ppo", Kiln, {}, "loaded into a replay"),
        ("iql", None, {"against": habit}, "against needs an environment"),
        ("iql", None, {"start_from": habit}, "cannot start from a rule"),
        ("iql", None, {"ignore_keys": ["clue"]}, "Did you mean 'cue'"),
        ("dqn", Counter, {}, r"action \(burner, heat\) has 2 numbers"),
    ],
)
def test_what_cannot_combine_is_refused_before_a_folder_is_made(
    agent, env, options, message, log, tmp_path
):
    with pytest.raises(TolmanError, match=message):
        tolman.train(agent, env, out=tmp_path / "a", **{"data": log} | options)
    assert not (tmp_path / "a").exists()


def test_an_action_outside_the_environments_space_is_named(log, train):
    class Small(Kiln):
        action_space = Dict(burner=Kiln.action_space["burner"], heat=Box(0, 100, (1,)))

    with pytest.raises(TolmanError, match=r"'heat' cannot be used at step \d+ of episode"):
        train(Small, "sac", data=log)


def test_data_without_masks_cannot_join_an_environment_that_has_them(log, train):
    spaces = log.spaces.with_masks(False)
    with pytest.raises(TolmanError, match="has action masks, and the data has none"):
        train(Kiln, tolman.SAC(**SMALL), data=replace(log[:2], spaces=spaces, masks=None))


class Recall(Counter):
    """Only its first observation shows the cue."""

    def show(self):
        return np.full(4, self.np_random.integers(2) * 2 - 1 if self.time == 0 else 0, np.float32)


class Remembering:
    def reset(self):
        self.cue = None

    def __call__(self, obs):
        self.cue = int(obs[0] > 0) if self.cue is None else self.cue
        return self.cue


@pytest.mark.slow
@pytest.mark.parametrize("memory", [{"memory": "gru"}, {"frame_stack": 4}])
def test_a_clone_with_memory_remembers(memory, train):
    data = tolman.record(Remembering(), Recall)
    actor = train(None, tolman.BC(**SMALL, **memory), data=data, steps=500, eval_every=500).actor()
    for cue in (0, 1):
        actor.reset()
        assert [actor.act(np.full(4, x)) for x in (2 * cue - 1, 0, 0, 0)] == [cue] * 4


@pytest.mark.slow
def test_seeds_train_on_data_and_are_judged_in_a_simulator(log, tmp_path):
    options = {"steps": 1000, "eval_every": 1000, "out": tmp_path, "progress": False}
    runs = tolman.train_seeds(
        tolman.IQL(**SMALL), Kiln, seeds=2, data=log, against=habit, **options
    )
    assert all(run.metrics[-1]["difference_low"] > 0 for run in runs)
    assert policy_bytes(runs[0]) != policy_bytes(runs[1])
    assert [x.steps for x in tolman.resume(tmp_path, steps=1100, progress=False)] == [1100] * 2


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"start_from": habit}])
def test_data_teaches_a_run_that_has_hardly_acted(options, log, train):
    agent = tolman.SAC(**SMALL, updates_per_step=8, warmup_steps=0, replay_size=1000)
    run = train(Kiln, agent, data=log, steps=400, **options)
    assert run.evaluate().mean_return > (0.9 if options else 1.7)
